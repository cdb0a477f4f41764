/* Registering and launching kernels, and host callbacks. */
#ifndef GE_RUNTIME_KERNEL_H
#define GE_RUNTIME_KERNEL_H

#include "base.h"

#ifdef __cplusplus
extern "C" {
#endif

#define RT_DEV_BINARY_MAGIC_PLAIN 0xABCEED50U
#define RT_DEV_BINARY_MAGIC_PLAIN_AICPU 0xABCEED51U
#define RT_DEV_BINARY_MAGIC_PLAIN_AIVEC 0xABCEED52U
#define RT_DEV_BINARY_MAGIC_ELF 0x43554245U
#define RT_DEV_BINARY_MAGIC_ELF_AICPU 0x41415243U
#define RT_DEV_BINARY_MAGIC_ELF_AIVEC 0x41415246U
#define RT_DEV_BINARY_MAGIC_ELF_AICUBE 0x41494343U

#define RT_KERNEL_DEFAULT 0U
#define RT_KERNEL_CONVERT 1U
#define RT_KERNEL_DUMPFLAG 2U
#define RT_KERNEL_CUSTOM_AICPU 8U
#define RT_KERNEL_DEVICE_FIRST 0x10U
#define RT_KERNEL_HOST_ONLY 0x20U
#define RT_KERNEL_HOST_FIRST 0x40U
#define RT_FUSION_KERNEL_DUMPFLAG 4U

#define FUNC_MODE_NORMAL 0U

typedef struct rtSmData {
    uint64_t L2_mirror_addr;
    uint32_t L2_data_section_size;
    uint8_t L2_preload;
    uint8_t modified;
    uint8_t priority;
    int8_t prev_L2_page_offset_base;
    uint8_t L2_page_offset_base;
    uint8_t L2_load_to_ddr;
    uint8_t reserved[2];
} rtSmData_t;

/* How a kernel uses on-chip L2 memory. */
typedef struct rtSmDesc {
    rtSmData_t data[8];
    uint64_t size;
    uint8_t remap[64];
    uint8_t l2_in_main;
    uint8_t reserved[3];
} rtSmDesc_t;
typedef rtSmDesc_t rtL2Ctrl_t;

typedef struct rtDevBinary {
    uint32_t magic;
    uint32_t version;
    const void *data;
    uint64_t length;
} rtDevBinary_t;

typedef struct rtKernelLaunchNames {
    const char *soName;
    const char *kernelName;
    const char *opName;
} rtKernelLaunchNames_t;

typedef void (*rtCallback_t)(void *userData);

RTS_API rtError_t rtDevBinaryRegister(const rtDevBinary_t *binary, void **image);
RTS_API rtError_t rtRegisterAllKernel(const rtDevBinary_t *binary, void **image);
RTS_API rtError_t rtDevBinaryUnRegister(void *image);
RTS_API rtError_t rtMetadataRegister(void *image, const char *metadata);

/* Makes the image's `symbol` launchable by `stub`, an opaque address that is never called. */
RTS_API rtError_t rtFunctionRegister(void *image, const void *stub, const char *name,
                                     const void *symbol, uint32_t mode);
RTS_API rtError_t rtGetFunctionByName(const char *name, void **stub);

/* 0 if the name is known. */
RTS_API rtError_t rtQueryFunctionRegistered(const char *name);
RTS_API rtError_t rtGetAddrByFun(const void *stub, void **address);

/* Args in device memory are read when the task runs, and a stream that is bound to a model takes
 * no others. Args in host memory are copied during the call. */
RTS_API rtError_t rtKernelLaunch(const void *stub, uint32_t blocks, void *args, uint32_t argsSize,
                                 rtSmDesc_t *smDesc, rtStream_t stream);
RTS_API rtError_t rtKernelLaunchWithFlag(const void *stub, uint32_t blocks, void *args,
                                         uint32_t argsSize, rtSmDesc_t *smDesc, rtStream_t stream,
                                         uint32_t flags);
RTS_API rtError_t rtKernelLaunchWithHandle(void *image, const void *symbol, uint32_t blocks,
                                           void *args, uint32_t argsSize, rtSmDesc_t *smDesc,
                                           rtStream_t stream, const void *debugText);

/* Args are a STR_FWK_OP_KERNEL. */
RTS_API rtError_t rtKernelLaunchEx(void *args, uint32_t argsSize, uint32_t flags,
                                   rtStream_t stream);
RTS_API rtError_t rtKernelLaunchFwk(const char *opName, void *args, uint32_t argsSize,
                                    uint32_t flags, rtStream_t stream);

/* AI CPU kernels, named by two C strings; the library's may be null. */
RTS_API rtError_t rtCpuKernelLaunch(const void *library, const void *name, uint32_t blocks,
                                    const void *args, uint32_t argsSize, rtSmDesc_t *smDesc,
                                    rtStream_t stream);
RTS_API rtError_t rtCpuKernelLaunchWithFlag(const void *library, const void *name, uint32_t blocks,
                                            const void *args, uint32_t argsSize,
                                            rtSmDesc_t *smDesc, rtStream_t stream, uint32_t flags);
RTS_API rtError_t rtAicpuKernelLaunch(const rtKernelLaunchNames_t *names, uint32_t blocks,
                                      const void *args, uint32_t argsSize, rtSmDesc_t *smDesc,
                                      rtStream_t stream);
RTS_API rtError_t rtAicpuKernelLaunchWithFlag(const rtKernelLaunchNames_t *names, uint32_t blocks,
                                              const void *args, uint32_t argsSize,
                                              rtSmDesc_t *smDesc, rtStream_t stream,
                                              uint32_t flags);

/* A launch in three steps, all on one thread. */
#ifdef __cplusplus
RTS_API rtError_t rtConfigureCall(uint32_t blocks, rtSmDesc_t *smDesc = NULL,
                                  rtStream_t stream = NULL);
#else
RTS_API rtError_t rtConfigureCall(uint32_t blocks, rtSmDesc_t *smDesc, rtStream_t stream);
#endif
RTS_API rtError_t rtSetupArgument(const void *data, uint32_t size, uint32_t offset);
RTS_API rtError_t rtLaunch(const void *stub);

/* Copies host data to the device, where it lasts until this thread's next kernel has run. */
RTS_API rtError_t rtKernelConfigTransArg(const void *data, uint64_t size, uint32_t flags,
                                         void **address);
RTS_API rtError_t rtKernelFusionStart(rtStream_t stream);
RTS_API rtError_t rtKernelFusionEnd(rtStream_t stream);

/* A stream's callbacks run inside rtProcessReport, on the thread that is subscribed to it. A
 * thread's id is its pthread_t. A timeout of -1 means none. */
RTS_API rtError_t rtSubscribeReport(uint64_t thread, rtStream_t stream);
RTS_API rtError_t rtUnSubscribeReport(uint64_t thread, rtStream_t stream);
RTS_API rtError_t rtCallbackLaunch(rtCallback_t callback, void *userData, rtStream_t stream,
                                   bool block);
RTS_API rtError_t rtProcessReport(int32_t milliseconds);

#ifdef __cplusplus
}
#endif

#endif
