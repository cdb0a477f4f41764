from libc.stdint cimport uint64_t

from ge_native.driver cimport geTaskFailure, rtError_t

ctypedef int CUresult
ctypedef void *CUcontext
ctypedef void *CUstream
ctypedef void *CUevent
ctypedef void *CUgraph
ctypedef void *CUgraphExec

cdef enum:
    OUT_OF_MEMORY = 2
    CAPTURE_UNSUPPORTED = 900
    STREAM_NON_BLOCKING = 1
    EVENT_DISABLE_TIMING = 2
    EVENT_RECORD_EXTERNAL = 1
    CAPTURE_MODE_RELAXED = 2
    PORTABLE_AND_MAPPED = 3

# Named like CUDA's functions. A CUdeviceptr is passed as the pointer that it is.
cdef struct Api:
    CUresult (*Init)(unsigned flags) noexcept nogil
    CUresult (*GetErrorName)(CUresult result, const char **text) noexcept nogil
    CUresult (*GetErrorString)(CUresult result, const char **text) noexcept nogil
    CUresult (*DeviceGetCount)(int *count) noexcept nogil
    CUresult (*DeviceGet)(int *device, int ordinal) noexcept nogil
    CUresult (*DeviceGetName)(char *name, int size, int device) noexcept nogil
    CUresult (*DeviceGetAttribute)(int *value, int attribute, int device) noexcept nogil
    CUresult (*DevicePrimaryCtxRetain)(CUcontext *context, int device) noexcept nogil
    CUresult (*CtxPushCurrent)(CUcontext context) noexcept nogil
    CUresult (*CtxPopCurrent)(CUcontext *context) noexcept nogil
    CUresult (*CtxSynchronize)() noexcept nogil
    CUresult (*MemGetInfo)(size_t *spare, size_t *total) noexcept nogil
    CUresult (*MemAlloc)(void **address, size_t size) noexcept nogil
    CUresult (*MemFree)(void *address) noexcept nogil
    CUresult (*MemHostAlloc)(void **address, size_t size, unsigned flags) noexcept nogil
    CUresult (*MemFreeHost)(void *address) noexcept nogil
    CUresult (*MemcpyAsync)(void *target, const void *source, size_t size, CUstream) noexcept nogil
    CUresult (*MemsetD8Async)(void *target, unsigned char, size_t size, CUstream) noexcept nogil
    CUresult (*StreamCreate)(CUstream *stream, unsigned flags) noexcept nogil
    CUresult (*StreamQuery)(CUstream stream) noexcept nogil
    CUresult (*StreamSynchronize)(CUstream stream) noexcept nogil
    CUresult (*StreamWaitEvent)(CUstream stream, CUevent event, unsigned flags) noexcept nogil
    CUresult (*StreamBeginCapture)(CUstream stream, int mode) noexcept nogil
    CUresult (*StreamEndCapture)(CUstream stream, CUgraph *graph) noexcept nogil
    CUresult (*EventCreate)(CUevent *event, unsigned flags) noexcept nogil
    CUresult (*EventRecord)(CUevent event, CUstream stream) noexcept nogil
    CUresult (*EventRecordWithFlags)(CUevent event, CUstream stream, unsigned flags) noexcept nogil
    CUresult (*EventElapsedTime)(float *milliseconds, CUevent start, CUevent end) noexcept nogil
    CUresult (*GraphInstantiateWithFlags)(CUgraphExec *, CUgraph, uint64_t flags) noexcept nogil
    CUresult (*GraphLaunch)(CUgraphExec graph, CUstream stream) noexcept nogil
    CUresult (*GraphDestroy)(CUgraph graph) noexcept nogil
    CUresult (*GraphExecDestroy)(CUgraphExec graph) noexcept nogil

cdef Api cu
cdef int card_count

# Devices are numbered as in the simulator's records, from FIRST_CARD.
cdef rtError_t check(CUresult result, const char *function) noexcept nogil
cdef rtError_t blame_latest(geTaskFailure *failure) noexcept nogil
cdef int raise_for(rtError_t code) except -1
cdef rtError_t check_process() noexcept nogil
cdef rtError_t enter(int device) noexcept nogil
cdef void leave() noexcept nogil
