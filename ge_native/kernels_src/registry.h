/* What the Python module sees: the kernels, and the choice of instruction set. */
#ifndef GE_KERNELS_REGISTRY_H
#define GE_KERNELS_REGISTRY_H

#include "ge/kernel.h"

#pragma GCC visibility push(hidden)

extern const geKernelDef kernel_table[];
extern const uint32_t kernel_count;

/* The index-th instruction set that this host runs, fastest first; null past the last. */
const char *available_isa(uint32_t index);
/* Must be called once before any kernel runs. The index is one that available_isa accepts. */
void activate_isa(uint32_t index);
const char *active_isa_name(void);

#pragma GCC visibility pop

#endif
