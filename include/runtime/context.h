/* Contexts. Each thread has its own current one. */
#ifndef GE_RUNTIME_CONTEXT_H
#define GE_RUNTIME_CONTEXT_H

#include "base.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    RT_CTX_NORMAL_MODE = 0,
    RT_CTX_GEN_MODE = 1
} rtCtxMode_t;

/* Both also make the new context current. */
RTS_API rtError_t rtCtxCreate(rtContext_t *context, uint32_t mode, int32_t device);
RTS_API rtError_t rtCtxCreateEx(rtContext_t *context, uint32_t mode, int32_t device);
RTS_API rtError_t rtCtxDestroy(rtContext_t context);
RTS_API rtError_t rtCtxSetCurrent(rtContext_t context);
RTS_API rtError_t rtCtxGetCurrent(rtContext_t *context);
RTS_API rtError_t rtCtxGetDevice(int32_t *device);
RTS_API rtError_t rtCtxSynchronize(void);
RTS_API rtError_t rtSetCtxINFMode(bool mode);

#ifdef __cplusplus
}
#endif

#endif
