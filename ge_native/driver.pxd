"""The driver tables, as far as Cython code calls them. include/ge/driver.h has every member."""

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

cdef extern from "ge/driver.h" nogil:
    ctypedef int32_t rtError_t
    ctypedef void *rtContext_t
    ctypedef void *rtStream_t
    ctypedef void *rtEvent_t
    ctypedef void *rtModel_t

    ctypedef enum rtMemcpyKind_t:
        RT_MEMCPY_HOST_TO_HOST
        RT_MEMCPY_HOST_TO_DEVICE
        RT_MEMCPY_DEVICE_TO_HOST
        RT_MEMCPY_DEVICE_TO_DEVICE
        RT_MEMCPY_MANAGED
        RT_MEMCPY_ADDR_DEVICE_TO_DEVICE
        RT_MEMCPY_HOST_TO_DEVICE_EX
        RT_MEMCPY_DEVICE_TO_HOST_EX

    ctypedef struct rtSmDesc_t:
        pass

    enum:
        GE_DRIVER_ZERO_COPY
        GE_DRIVER_HOST_KERNELS
        GE_HOST_READ_ONLY
        GE_HOST_WRITABLE
        GE_ERROR_TEXT_SIZE

    ctypedef struct geTaskFailure:
        uint32_t size
        rtError_t code
        uint32_t stream_id
        uint32_t task_id
        uint32_t member
        int32_t kernel_result
        char cause[GE_ERROR_TEXT_SIZE]

    ctypedef struct geSuperKernelEntry:
        uint64_t function
        uint64_t args

    ctypedef struct geSuperKernelLaunch:
        uint32_t block_dim
        uint32_t args_size
        uint64_t sm_desc

    ctypedef struct geSuperKernelArgs:
        uint64_t table
        uint64_t table_size
        uint64_t launches

    ctypedef struct geDriverExtensions:
        uint32_t size
        uint32_t version
        uint64_t capabilities
        int64_t address_offset
        const char *(*geGetLastError)() noexcept nogil
        rtError_t (*geGetLastFailure)(geTaskFailure *failure) noexcept nogil
        rtError_t (*geHostRegister)(
            const void *host, uint64_t size, uint32_t access, void **address, uint64_t *range
        ) noexcept nogil
        rtError_t (*geHostUnregister)(uint64_t range) noexcept nogil
        rtError_t (*geSetBlockDim)(
            rtStream_t stream, uint32_t task_id, uint32_t blocks
        ) noexcept nogil
        rtError_t (*geModelSetCores)(rtModel_t model, uint32_t cores) noexcept nogil

    ctypedef struct geDriverTable:
        const geDriverExtensions *ext
        rtError_t (*rtCtxGetCurrent)(rtContext_t *context) noexcept nogil
        rtError_t (*rtCtxSetCurrent)(rtContext_t context) noexcept nogil
        rtError_t (*rtMalloc)(void **address, uint64_t size, uint32_t type) noexcept nogil
        rtError_t (*rtFree)(void *address) noexcept nogil
        rtError_t (*rtMemcpy)(
            void *target, uint64_t capacity, const void *source, uint64_t size, rtMemcpyKind_t kind
        ) noexcept nogil
        rtError_t (*rtMemcpyAsync)(
            void *target, uint64_t capacity, const void *source, uint64_t size, rtMemcpyKind_t kind,
            rtStream_t stream
        ) noexcept nogil
        rtError_t (*rtMemset)(
            void *target, uint64_t capacity, uint32_t value, uint64_t size
        ) noexcept nogil
        rtError_t (*rtKernelLaunchWithFlag)(
            const void *stub, uint32_t blocks, void *args, uint32_t args_size, rtSmDesc_t *sm_desc,
            rtStream_t stream, uint32_t flags
        ) noexcept nogil
        rtError_t (*rtGetTaskIdAndStreamID)(uint32_t *task_id, uint32_t *stream_id) noexcept nogil
        rtError_t (*rtModelExecute)(
            rtModel_t model, rtStream_t stream, uint32_t flags
        ) noexcept nogil
        rtError_t (*rtModelAbort)(rtModel_t model) noexcept nogil
        rtError_t (*rtStreamSynchronize)(rtStream_t stream) noexcept nogil
