/* Dumps and overflow debugging. */
#ifndef GE_RUNTIME_RT_DFX_H
#define GE_RUNTIME_RT_DFX_H

#include "base.h"

#ifdef __cplusplus
extern "C" {
#endif

#define RT_DEBUG_FLAG_AICORE_OVERFLOW 1U
#define RT_DEBUG_FLAG_ATOMIC_ADD_OVERFLOW 2U

/* `plan` is a serialized OpMappingInfo message, in device memory. */
RTS_API rtError_t rtDatadumpInfoLoad(const void *plan, uint32_t size);
RTS_API rtError_t rtDumpAddrSet(rtModel_t model, void *buffer, uint32_t size, uint32_t flags);

RTS_API rtError_t rtDebugRegister(rtModel_t model, uint32_t mode, const void *buffer,
                                  uint32_t *streamId, uint32_t *taskId);
RTS_API rtError_t rtDebugUnRegister(rtModel_t model);
RTS_API rtError_t rtDebugRegisterForStream(rtStream_t stream, uint32_t mode, const void *buffer,
                                           uint32_t *streamId, uint32_t *taskId);
RTS_API rtError_t rtDebugUnRegisterForStream(rtStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
