/* Devices and what they can do. */
#ifndef GE_RUNTIME_DEV_H
#define GE_RUNTIME_DEV_H

#include "base.h"

#ifdef __cplusplus
extern "C" {
#endif

#define MEMCPY_INFO_SUPPORT_ZEROCOPY 0
#define MEMORY_INFO_TS_4G_LIMITED 0
#define RT_CAPABILITY_NOT_SUPPORT 0
#define RT_CAPABILITY_SUPPORT 1

typedef enum {
    RT_RUN_MODE_OFFLINE = 0,
    RT_RUN_MODE_ONLINE = 1,
    RT_RUN_MODE_AICPU_SCHED = 2,
    RT_RUN_MODE_RESERVED = 3
} rtRunMode;

typedef enum {
    AICPU_DEPLOY_CROSS_OS = 0,
    AICPU_DEPLOY_CROSS_PROCESS = 1,
    AICPU_DEPLOY_CROSS_THREAD = 2,
    AICPU_DEPLOY_RESERVED = 3
} rtAicpuDeployType_t;

typedef enum {
    FEATURE_TYPE_MEMCPY = 0,
    FEATURE_TYPE_MEMORY = 1
} rtFeatureType_t;

typedef enum {
    FEATURE_TYPE_SCHE = 0,
    FEATURE_TYPE_BLOCKING_OPERATOR = 1,
    FEATURE_TYPE_FFTS_MODE = 2
} rtDeviceFeatureType_t;

typedef enum {
    RT_SCHEDULE_SOFTWARE = 0,
    RT_SCHEDULE_SOFTWARE_OPT = 1,
    RT_SCHEDULE_HARDWARE = 2,
    RT_AICPU_BLOCKING_OP_NOT_SUPPORT = 3,
    RT_AICPU_BLOCKING_OP_SUPPORT = 4,
    RT_MODE_NO_FFTS = 5,
    RT_MODE_FFTS = 6,
    RT_MODE_FFTS_PLUS = 7
} rtDeviceCapabilityType;

typedef enum {
    RT_MODULE_TYPE_SYSTEM = 0,
    RT_MODULE_TYPE_AICPU = 1,
    RT_MODULE_TYPE_CCPU = 2,
    RT_MODULE_TYPE_DCPU = 3,
    RT_MODULE_TYPE_AICORE = 4,
    RT_MODULE_TYPE_TSCPU = 5,
    RT_MODULE_TYPE_PCIE = 6,
    RT_MODULE_TYPE_VECTOR_CORE = 7
} rtDeviceModuleType_t;

RTS_API rtError_t rtGetDeviceCount(int32_t *count);

/* Makes the device's default context current. Each call is undone by one rtDeviceReset. */
RTS_API rtError_t rtSetDevice(int32_t device);
RTS_API rtError_t rtGetDevice(int32_t *device);
RTS_API rtError_t rtDeviceReset(int32_t device);
RTS_API rtError_t rtDeviceSynchronize(void);

/* 0 for the AI Core scheduler, 1 for the vector core's. */
RTS_API rtError_t rtSetTSDevice(uint32_t scheduler);

/* `info` is 1 for the module's version and 3 for its core count. */
RTS_API rtError_t rtGetDeviceInfo(uint32_t device, int32_t module, int32_t info, int64_t *value);
RTS_API rtError_t rtGetDeviceCapability(int32_t device, int32_t module, int32_t feature,
                                        int32_t *value);
RTS_API rtError_t rtGetRtCapability(rtFeatureType_t feature, int32_t info, int64_t *value);
RTS_API rtError_t rtGetAicpuDeploy(rtAicpuDeployType_t *deploy);
RTS_API rtError_t rtGetRunMode(rtRunMode *mode);
RTS_API rtError_t rtSetSocVersion(const char *name);
RTS_API rtError_t rtGetSocVersion(char *name, uint32_t capacity);

#ifdef __cplusplus
}
#endif

#endif
