/* The args of rtKernelLaunchEx and rtKernelLaunchFwk. */
#ifndef GE_CCE_AICPU_ENGINE_STRUCT_H
#define GE_CCE_AICPU_ENGINE_STRUCT_H

#include <stdbool.h>
#include <stdint.h>

#include "fwk_adpt_struct.h"

typedef enum {
    FMK_KERNEL_TYPE_TF = 0,
    FMK_KERNEL_TYPE_CF = 10,
    FMK_KERNEL_TYPE_PT = 20
} FwkkernelType_t;

#pragma pack(push, 1)
typedef struct STR_FWK_OP_KERNEL {
    uint32_t fwkKernelType;
    union {
#ifdef __cplusplus
        ::aicpu::FWKAdapter::FWKOperateParam fwk_kernel;
#else
        FWKOperateParam fwk_kernel;
#endif
    } fwkKernelBase;
} STR_FWK_OP_KERNEL;

typedef struct SessionInfo {
    uint64_t sessionId;
    uint64_t kernelId;
    bool sessFlag;
} SessionInfo;
#pragma pack(pop)

#endif
