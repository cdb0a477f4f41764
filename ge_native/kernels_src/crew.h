/* Cooperation within one launch, for steps that depend on each other and are too short for tasks.
 *
 * Blocks need not run at the same time, so none may count on another. Block 0 leads, and can do all
 * the work alone. Any other block that finds it at work helps until it is done. */
#ifndef GE_KERNELS_CREW_H
#define GE_KERNELS_CREW_H

#include "tiling.h"

enum { MAX_CREW = 16 /* blocks */ };

typedef struct Crew Crew;
/* Does one share of a step. There are as many as blocks. */
typedef void CrewTask(const void *subject, uint32_t index, uint32_t shares, void *scratch);

#pragma GCC visibility push(hidden)
/* For block 0. Null if there can be no help, which the next two functions accept. */
Crew *gather_crew(const geLaunchContext *ctx);
/* Returns when every share is done. */
void share_step(Crew *crew, const geLaunchContext *ctx, CrewTask *task, const void *subject);
void dismiss_crew(Crew *crew);
/* All that the other blocks do. */
void help_crew(const geLaunchContext *ctx);
#pragma GCC visibility pop

#endif
