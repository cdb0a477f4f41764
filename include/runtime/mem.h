/* Memory and copies. */
#ifndef GE_RUNTIME_MEM_H
#define GE_RUNTIME_MEM_H

#include "base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A memory type OR a page policy. */
typedef uint32_t rtMemType_t;

#define RT_MEMORY_DEFAULT 0U
#define RT_MEMORY_HBM 2U
#define RT_MEMORY_RDMA_HBM 3U
#define RT_MEMORY_DDR 4U
#define RT_MEMORY_SPM 8U
#define RT_MEMORY_P2P_HBM 0x10U
#define RT_MEMORY_P2P_DDR 0x11U
#define RT_MEMORY_DDR_NC 0x20U
#define RT_MEMORY_TS_4G 0x40U
#define RT_MEMORY_TS 0x80U
#define RT_MEMORY_RESERVED 0x100U
#define RT_MEMORY_L1 0x10000U
#define RT_MEMORY_L2 0x20000U

#define RT_MEMORY_POLICY_NONE 0U
#define RT_MEMORY_POLICY_HUGE_PAGE_FIRST 0x400U
#define RT_MEMORY_POLICY_HUGE_PAGE_ONLY 0x800U
#define RT_MEMORY_POLICY_DEFAULT_PAGE_ONLY 0x1000U
#define RT_MEMORY_POLICY_HUGE_PAGE_FIRST_P2P 0x2000U
#define RT_MEMORY_POLICY_HUGE_PAGE_ONLY_P2P 0x4000U
#define RT_MEMORY_POLICY_DEFAULT_PAGE_ONLY_P2P 0x8000U

typedef enum {
    RT_MEMCPY_HOST_TO_HOST = 0,
    RT_MEMCPY_HOST_TO_DEVICE = 1,
    RT_MEMCPY_DEVICE_TO_HOST = 2,
    RT_MEMCPY_DEVICE_TO_DEVICE = 3,
    RT_MEMCPY_MANAGED = 4,
    RT_MEMCPY_ADDR_DEVICE_TO_DEVICE = 5,
    RT_MEMCPY_HOST_TO_DEVICE_EX = 6,
    RT_MEMCPY_DEVICE_TO_HOST_EX = 7,
    RT_MEMCPY_RESERVED = 8
} rtMemcpyKind_t;

typedef enum {
    RT_MEMORYINFO_DDR = 0,
    RT_MEMORYINFO_HBM = 1,
    RT_MEMORYINFO_DDR_HUGE = 2,
    RT_MEMORYINFO_DDR_NORMAL = 3,
    RT_MEMORYINFO_HBM_HUGE = 4,
    RT_MEMORYINFO_HBM_NORMAL = 5,
    RT_MEMORYINFO_DDR_P2P_HUGE = 6,
    RT_MEMORYINFO_DDR_P2P_NORMAL = 7,
    RT_MEMORYINFO_HBM_P2P_HUGE = 8,
    RT_MEMORYINFO_HBM_P2P_NORMAL = 9
} rtMemInfoType_t;

typedef enum {
    RT_MEMORY_TYPE_HOST = 1,
    RT_MEMORY_TYPE_DEVICE = 2,
    RT_MEMORY_TYPE_SVM = 3,
    RT_MEMORY_TYPE_DVPP = 4
} rtMemoryType_t;

typedef enum {
    RT_MEMCPY_SDMA_AUTOMATIC_ADD = 10,
    RT_MEMCPY_SDMA_AUTOMATIC_MAX = 11,
    RT_MEMCPY_SDMA_AUTOMATIC_MIN = 12,
    RT_MEMCPY_SDMA_AUTOMATIC_EQUAL = 13
} rtRecudeKind_t;

typedef enum {
    RT_DATA_TYPE_FP32 = 0,
    RT_DATA_TYPE_FP16 = 1,
    RT_DATA_TYPE_INT16 = 2,
    RT_DATA_TYPE_INT4 = 3,
    RT_DATA_TYPE_INT8 = 4,
    RT_DATA_TYPE_INT32 = 5,
    RT_DATA_TYPE_BFP16 = 6,
    RT_DATA_TYPE_BFP32 = 7,
    RT_DATA_TYPE_UINT8 = 8,
    RT_DATA_TYPE_UINT16 = 9,
    RT_DATA_TYPE_UINT32 = 10,
    RT_DATA_TYPE_END = 11
} rtDataType_t;

typedef struct rtPointerAttributes {
    rtMemoryType_t memoryType;
    rtMemoryType_t locationType;
    uint32_t deviceID;
    uint32_t pageSize;
} rtPointerAttributes_t;

typedef struct rtMallocHostSharedMemoryIn {
    const char *name;
    const uint64_t size;
    uint32_t flag;
} rtMallocHostSharedMemoryIn;

typedef struct rtMallocHostSharedMemoryOut {
    int32_t fd;
    void *ptr;
    void *devPtr;
} rtMallocHostSharedMemoryOut;

typedef struct rtFreeHostSharedMemoryIn {
    const char *name;
    const uint64_t size;
    int32_t fd;
    void *ptr;
    void *devPtr;
} rtFreeHostSharedMemoryIn;

RTS_API rtError_t rtMalloc(void **address, uint64_t size, rtMemType_t type);
RTS_API rtError_t rtMallocCached(void **address, uint64_t size, rtMemType_t type);
RTS_API rtError_t rtFree(void *address);
RTS_API rtError_t rtMallocHost(void **address, uint64_t size);
RTS_API rtError_t rtFreeHost(void *address);

/* Memory that both the host and the device address. */
RTS_API rtError_t rtMemAllocManaged(void **address, uint64_t size, uint32_t type);
RTS_API rtError_t rtMemFreeManaged(void *address);
RTS_API rtError_t rtMallocHostSharedMemory(rtMallocHostSharedMemoryIn *in,
                                           rtMallocHostSharedMemoryOut *out);
RTS_API rtError_t rtFreeHostSharedMemory(rtFreeHostSharedMemoryIn *in);
RTS_API rtError_t rtFlushCache(void *address, size_t size);
RTS_API rtError_t rtInvalidCache(void *address, size_t size);

RTS_API rtError_t rtMemcpy(void *target, uint64_t capacity, const void *source, uint64_t size,
                           rtMemcpyKind_t kind);

/* HOST_TO_DEVICE_EX stages the source during the call. With ADDR_DEVICE_TO_DEVICE, `target` and
 * `source` are device cells that hold the real addresses when the task runs. */
RTS_API rtError_t rtMemcpyAsync(void *target, uint64_t capacity, const void *source, uint64_t size,
                                rtMemcpyKind_t kind, rtStream_t stream);
RTS_API rtError_t rtMemset(void *target, uint64_t capacity, uint32_t value, uint64_t size);
RTS_API rtError_t rtMemsetAsync(void *target, uint64_t capacity, uint32_t value, uint64_t size,
                                rtStream_t stream);

/* Combines `size` bytes of elements into the target. */
RTS_API rtError_t rtReduceAsync(void *target, uint64_t capacity, const void *source, uint64_t size,
                                rtRecudeKind_t kind, rtDataType_t type, rtStream_t stream);

RTS_API rtError_t rtMemGetInfo(size_t *available, size_t *total);
RTS_API rtError_t rtMemGetInfoEx(rtMemInfoType_t pool, size_t *available, size_t *total);
RTS_API rtError_t rtPointerGetAttributes(rtPointerAttributes_t *attributes, const void *address);

#ifdef __cplusplus
}
#endif

#endif
