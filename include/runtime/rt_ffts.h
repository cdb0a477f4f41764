/* Subgraphs that the hardware schedules. */
#ifndef GE_RUNTIME_RT_FFTS_H
#define GE_RUNTIME_RT_FFTS_H

#include "base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Opaque here: only a vendor's runtime reads it. */
typedef struct tagFftsTaskInfo rtFftsTaskInfo_t;

RTS_API rtError_t rtFftsTaskLaunch(rtFftsTaskInfo_t *info, rtStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
