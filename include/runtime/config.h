/* Facts about the chip and the runtime. */
#ifndef GE_RUNTIME_CONFIG_H
#define GE_RUNTIME_CONFIG_H

#include "base.h"

#ifdef __cplusplus
extern "C" {
#endif

RTS_API rtError_t rtGetAiCoreCount(uint32_t *count);

/* 1000 x major + 10 x minor. */
RTS_API rtError_t rtGetRuntimeVersion(uint32_t *version);

#ifdef __cplusplus
}
#endif

#endif
