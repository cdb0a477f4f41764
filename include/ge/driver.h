/* A driver is two tables of function pointers, each member named like its function. */
#ifndef GE_GE_DRIVER_H
#define GE_GE_DRIVER_H

#include "extensions.h"

#ifdef __cplusplus
extern "C" {
#endif

/* These lists fix the order of the members, so they only ever grow at the end. */
#define GE_RT_FUNCTIONS(X) \
    X(rtSetTaskFailCallback) X(rtRegTaskFailCallbackByModule) X(rtRegDeviceStateCallback) \
    X(rtProfilerTrace) X(rtProfilerTraceEx) X(rtGetTaskIdAndStreamID) X(rtLabelCreate) \
    X(rtLabelCreateV2) X(rtLabelCreateEx) X(rtLabelCreateExV2) X(rtLabelDestroy) X(rtLabelSet) \
    X(rtLabelGoto) X(rtLabelGotoEx) X(rtLabelSwitch) X(rtLabelListCpy) X(rtLabelSwitchByIndex) \
    X(rtGetAiCoreCount) X(rtGetRuntimeVersion) X(rtCtxCreate) X(rtCtxCreateEx) X(rtCtxDestroy) \
    X(rtCtxSetCurrent) X(rtCtxGetCurrent) X(rtCtxGetDevice) X(rtCtxSynchronize) \
    X(rtSetCtxINFMode) X(rtGetDeviceCount) X(rtSetDevice) X(rtGetDevice) X(rtDeviceReset) \
    X(rtDeviceSynchronize) X(rtSetTSDevice) X(rtGetDeviceInfo) X(rtGetDeviceCapability) \
    X(rtGetRtCapability) X(rtGetAicpuDeploy) X(rtGetRunMode) X(rtSetSocVersion) \
    X(rtGetSocVersion) X(rtEventCreate) X(rtEventCreateWithFlag) X(rtEventDestroy) \
    X(rtGetEventID) X(rtEventRecord) X(rtEventReset) X(rtEventSynchronize) X(rtEventQuery) \
    X(rtEventElapsedTime) X(rtEventGetTimeStamp) X(rtNotifyCreate) X(rtNotifyDestroy) \
    X(rtNotifyRecord) X(rtNotifyWait) X(rtNotifyWaitWithTimeOut) X(rtGetNotifyID) \
    X(rtDevBinaryRegister) X(rtRegisterAllKernel) X(rtDevBinaryUnRegister) X(rtMetadataRegister) \
    X(rtFunctionRegister) X(rtGetFunctionByName) X(rtQueryFunctionRegistered) X(rtGetAddrByFun) \
    X(rtKernelLaunch) X(rtKernelLaunchWithFlag) X(rtKernelLaunchWithHandle) X(rtKernelLaunchEx) \
    X(rtKernelLaunchFwk) X(rtCpuKernelLaunch) X(rtCpuKernelLaunchWithFlag) \
    X(rtAicpuKernelLaunch) X(rtAicpuKernelLaunchWithFlag) X(rtConfigureCall) X(rtSetupArgument) \
    X(rtLaunch) X(rtKernelConfigTransArg) X(rtKernelFusionStart) X(rtKernelFusionEnd) \
    X(rtSubscribeReport) X(rtUnSubscribeReport) X(rtCallbackLaunch) X(rtProcessReport) \
    X(rtMalloc) X(rtMallocCached) X(rtFree) X(rtMallocHost) X(rtFreeHost) X(rtMemAllocManaged) \
    X(rtMemFreeManaged) X(rtMallocHostSharedMemory) X(rtFreeHostSharedMemory) X(rtFlushCache) \
    X(rtInvalidCache) X(rtMemcpy) X(rtMemcpyAsync) X(rtMemset) X(rtMemsetAsync) X(rtReduceAsync) \
    X(rtMemGetInfo) X(rtMemGetInfoEx) X(rtPointerGetAttributes) X(rtDatadumpInfoLoad) \
    X(rtDumpAddrSet) X(rtDebugRegister) X(rtDebugUnRegister) X(rtDebugRegisterForStream) \
    X(rtDebugUnRegisterForStream) X(rtFftsTaskLaunch) X(rtModelCreate) X(rtModelDestroy) \
    X(rtModelGetId) X(rtModelBindStream) X(rtModelUnbindStream) X(rtModelLoadComplete) \
    X(rtModelExecute) X(rtModelGetTaskId) X(rtEndGraph) X(rtEndGraphEx) X(rtModelExit) \
    X(rtModelAbort) X(rtModelExecutorSet) X(rtModelBindQueue) X(rtStreamCreate) \
    X(rtStreamCreateWithFlags) X(rtStreamDestroy) X(rtStreamSynchronize) X(rtStreamQuery) \
    X(rtGetStreamId) X(rtGetMaxStreamAndTask) X(rtStreamWaitEvent) X(rtStreamActive) \
    X(rtStreamSwitch) X(rtStreamSwitchEx) X(rtStreamSwitchN)

#define GE_EXTENSION_FUNCTIONS(X) \
    X(geGetLastError) X(geGetLastFailure) X(geHostRegister) X(geHostUnregister) \
    X(geCpuKernelRegister) X(geCpuKernelUnregister) X(geSetBlockDim) X(geModelSetCores) \
    X(geModelSetDumpHandler) X(geModelSetProfiling) X(geModelGetProfile) X(geTakeTracePoints) \
    X(geSetOption) X(geGetOption) X(geGetLiveCounts) X(geModelSetInterruptHandler)

#ifdef __cplusplus
#define GE_TABLE_MEMBER(name) __typeof__(::name) *name;
#else
#define GE_TABLE_MEMBER(name) __typeof__(name) *name;
#endif

#define GE_DRIVER_VERSION 1U

/* The host can use device memory in place, and geHostRegister works. */
#define GE_DRIVER_ZERO_COPY 1U
/* Kernels are geKernelDef functions. */
#define GE_DRIVER_HOST_KERNELS 2U
/* Kernels may have GE_KERNEL_ENQUEUES. Args may lie in memory that geHostRegister has been given. */
#define GE_DRIVER_CUDA 4U

/* In both tables no member is null: what a driver lacks answers FEATURE_NOT_SUPPORT. */
typedef struct geDriverExtensions {
    uint32_t size; /* of this record */
    uint32_t version;
    uint64_t capabilities;
    int64_t address_offset; /* with GE_DRIVER_ZERO_COPY: device address + this = host pointer */
    GE_EXTENSION_FUNCTIONS(GE_TABLE_MEMBER)
} geDriverExtensions;

typedef struct geDriverTable {
    const geDriverExtensions *ext;
    GE_RT_FUNCTIONS(GE_TABLE_MEMBER)
} geDriverTable;

#ifdef __cplusplus
}
#endif

#endif
