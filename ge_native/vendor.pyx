"""Opens a vendor's libruntime.so, and adapts r1.5 calls to the ABI of its 2025 headers.

An adapter has the name of the function that it stands for, and calls the library that was last
given to `adapt`.
"""

from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_release_lock,
    PyThread_type_lock,
)
from libc cimport errno
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport strtoull
from libc.string cimport memset, strrchr, strspn
from posix.dlfcn cimport RTLD_LOCAL, RTLD_NOW, dlerror, dlopen, dlsym

from ge_native.driver cimport rtError_t
from ge_native.sim.codes cimport FEATURE_NOT_SUPPORT, PARAM_INVALID

ctypedef int (*Order)(const void *, const void *) noexcept nogil

cdef extern from "<search.h>" nogil:
    void *tsearch(const void *key, void **root, Order order)
    void *tfind(const void *key, void **root, Order order)
    void *tdelete(const void *key, void **root, Order order)

cdef extern from "<dlfcn.h>":
    enum:
        RTLD_DEEPBIND

cdef extern from "runtime/rt.h":
    const uint32_t RT_INVALID_FLAG

    enum:
        RT_EVENT_WITH_FLAG
        RT_MEMCPY_RESERVED
        RT_MEMORY_TS
        RT_MEMORY_TYPE_DEVICE
        RT_MEMORY_TYPE_SVM

    ctypedef struct rtPointerAttributes_t:
        uint32_t memoryType

cdef enum:
    INVALID_FLAG_2025 = 0x7FFFFFFF
    EVENT_WITH_FLAG_2025 = 1
    MEMORY_TS_2025 = 0x40
    MEMCPY_RESERVED_2025 = 9
    MEMORY_TYPE_BITS = 0x3FF
    NO_MODULE = 0

# rtArgsEx_t
cdef struct Args:
    const void *args
    void *host_inputs
    uint32_t size
    uint16_t tiling_address_offset
    uint16_t tiling_data_offset
    uint16_t host_input_count
    uint8_t has_tiling
    uint8_t on_device
    uint8_t reserved[4]

cdef struct Library:
    rtError_t (*malloc)(void **, uint64_t, uint32_t, uint16_t) noexcept nogil
    rtError_t (*malloc_cached)(void **, uint64_t, uint32_t, uint16_t) noexcept nogil
    rtError_t (*malloc_managed)(void **, uint64_t, uint32_t, uint16_t) noexcept nogil
    rtError_t (*malloc_host)(void **, uint64_t, uint16_t) noexcept nogil
    rtError_t (*copy)(void *, uint64_t, const void *, uint64_t, int32_t) noexcept nogil
    rtError_t (*copy_async)(
        void *, uint64_t, const void *, uint64_t, int32_t, void *
    ) noexcept nogil
    rtError_t (*create_event)(void **, uint32_t) noexcept nogil
    rtError_t (*bind_stream)(void *, void *, uint32_t) noexcept nogil
    rtError_t (*unbind_stream)(void *, void *) noexcept nogil
    rtError_t (*destroy_stream)(void *) noexcept nogil
    rtError_t (*attributes)(rtPointerAttributes_t *, const void *) noexcept nogil
    rtError_t (*launch)(const void *, uint32_t, Args *, void *, void *, uint32_t) noexcept nogil
    rtError_t (*launch_handle)(
        void *, uint64_t, uint32_t, Args *, void *, void *, const void *
    ) noexcept nogil
    rtError_t (*launch_cpu)(
        const void *, const void *, uint32_t, Args *, void *, void *, uint32_t
    ) noexcept nogil
    rtError_t (*launch_aicpu)(
        const void *, uint32_t, Args *, void *, void *, uint32_t
    ) noexcept nogil

cdef Library library
cdef void *bound_streams = NULL
cdef PyThread_type_lock bound_streams_lock = PyThread_allocate_lock()


def open_library(bytes path):
    """The library's own rt* calls stay inside it, even if the process has GE's of those names."""
    cdef void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND)
    if not handle:
        raise OSError(dlerror().decode(errors="replace"))
    return <uintptr_t>handle


def find_symbol(uintptr_t handle, str name):
    """A function's address, or 0."""
    return <uintptr_t>dlsym(<void *>handle, name.encode())


def adapt(uintptr_t handle):
    for slot, name in [
        (<uintptr_t>&library.malloc, "rtMalloc"),
        (<uintptr_t>&library.malloc_cached, "rtMallocCached"),
        (<uintptr_t>&library.malloc_managed, "rtMemAllocManaged"),
        (<uintptr_t>&library.malloc_host, "rtMallocHost"),
        (<uintptr_t>&library.copy, "rtMemcpy"),
        (<uintptr_t>&library.copy_async, "rtMemcpyAsync"),
        (<uintptr_t>&library.create_event, "rtEventCreateWithFlag"),
        (<uintptr_t>&library.bind_stream, "rtModelBindStream"),
        (<uintptr_t>&library.unbind_stream, "rtModelUnbindStream"),
        (<uintptr_t>&library.destroy_stream, "rtStreamDestroy"),
        (<uintptr_t>&library.attributes, "rtPointerGetAttributes"),
        (<uintptr_t>&library.launch, "rtKernelLaunchWithFlag"),
        (<uintptr_t>&library.launch_handle, "rtKernelLaunchWithHandle"),
        (<uintptr_t>&library.launch_cpu, "rtCpuKernelLaunchWithFlag"),
        (<uintptr_t>&library.launch_aicpu, "rtAicpuKernelLaunchWithFlag"),
    ]:
        (<uintptr_t *><uintptr_t>slot)[0] = find_symbol(handle, name)


cdef api rtError_t unsupported() noexcept nogil:
    """Stands in for any function that the library lacks. C lets it ignore the arguments."""
    return FEATURE_NOT_SUPPORT


cdef api const char *geGetLastError() noexcept nogil:
    return "the vendor's runtime refused the call, or lacks it; its own log may have the cause"


cdef uint32_t memory_type(uint32_t old) noexcept nogil:
    return old ^ RT_MEMORY_TS | MEMORY_TS_2025 if old & MEMORY_TYPE_BITS == RT_MEMORY_TS else old


cdef int32_t copy_kind(int32_t old) noexcept nogil:
    return <int32_t>MEMCPY_RESERVED_2025 if old == RT_MEMCPY_RESERVED else old


cdef int order_streams(const void *a, const void *b) noexcept nogil:
    return (<uintptr_t>a > <uintptr_t>b) - (<uintptr_t>a < <uintptr_t>b)


cdef rtError_t note_binding(rtError_t code, void *stream, bint bound) noexcept nogil:
    if code == 0:
        PyThread_acquire_lock(bound_streams_lock, WAIT_LOCK)
        if bound:
            tsearch(stream, &bound_streams, order_streams)
        else:
            tdelete(stream, &bound_streams, order_streams)
        PyThread_release_lock(bound_streams_lock)
    return code


cdef Args wrap(const void *address, uint32_t size, void *stream) noexcept nogil:
    """Args on the device must be marked, or a model would keep a copy and miss later patches."""
    cdef rtPointerAttributes_t attributes
    cdef Args args
    memset(&args, 0, sizeof(args))
    args.args = address
    args.size = size
    PyThread_acquire_lock(bound_streams_lock, WAIT_LOCK)
    args.on_device = tfind(stream, &bound_streams, order_streams) != NULL
    PyThread_release_lock(bound_streams_lock)
    if args.on_device or size == 0 or not library.attributes:
        return args
    if library.attributes(&attributes, address) == 0:
        args.on_device = attributes.memoryType in (RT_MEMORY_TYPE_DEVICE, RT_MEMORY_TYPE_SVM)
    return args


cdef api rtError_t rtMalloc(void **address, uint64_t size, uint32_t kind) noexcept nogil:
    return library.malloc(address, size, memory_type(kind), NO_MODULE)


cdef api rtError_t rtMallocCached(void **address, uint64_t size, uint32_t kind) noexcept nogil:
    return library.malloc_cached(address, size, memory_type(kind), NO_MODULE)


cdef api rtError_t rtMemAllocManaged(void **address, uint64_t size, uint32_t kind) noexcept nogil:
    return library.malloc_managed(address, size, memory_type(kind), NO_MODULE)


cdef api rtError_t rtMallocHost(void **address, uint64_t size) noexcept nogil:
    return library.malloc_host(address, size, NO_MODULE)


cdef api rtError_t rtMemcpy(
    void *target, uint64_t capacity, const void *source, uint64_t size, int32_t kind
) noexcept nogil:
    return library.copy(target, capacity, source, size, copy_kind(kind))


cdef api rtError_t rtMemcpyAsync(
    void *target, uint64_t capacity, const void *source, uint64_t size, int32_t kind, void *stream
) noexcept nogil:
    return library.copy_async(target, capacity, source, size, copy_kind(kind), stream)


cdef api rtError_t rtEventCreateWithFlag(void **event, uint32_t flags) noexcept nogil:
    if flags == RT_EVENT_WITH_FLAG:
        flags = EVENT_WITH_FLAG_2025
    return library.create_event(event, flags)


cdef api rtError_t rtModelBindStream(void *model, void *stream, uint32_t flag) noexcept nogil:
    if flag == RT_INVALID_FLAG:
        flag = INVALID_FLAG_2025
    return note_binding(library.bind_stream(model, stream, flag), stream, True)


cdef api rtError_t rtModelUnbindStream(void *model, void *stream) noexcept nogil:
    return note_binding(library.unbind_stream(model, stream), stream, False)


cdef api rtError_t rtStreamDestroy(void *stream) noexcept nogil:
    return note_binding(library.destroy_stream(stream), stream, False)


cdef api rtError_t rtKernelLaunchWithFlag(
    const void *stub, uint32_t blocks, void *args, uint32_t size, void *sm_desc, void *stream,
    uint32_t flags
) noexcept nogil:
    cdef Args wrapped = wrap(args, size, stream)
    return library.launch(stub, blocks, &wrapped, sm_desc, stream, flags)


cdef api rtError_t rtKernelLaunchWithHandle(
    void *image, const char *symbol, uint32_t blocks, void *args, uint32_t size, void *sm_desc,
    void *stream, const void *debug_text
) noexcept nogil:
    """The symbol is `<kernel>_<tiling key>`, and the newer call takes the key alone."""
    cdef const char *digits = strrchr(symbol, c"_") if symbol else NULL
    if not digits or not digits[1] or digits[1 + strspn(digits + 1, "0123456789")]:
        return PARAM_INVALID
    errno.errno = 0
    cdef uint64_t key = strtoull(digits + 1, NULL, 10)
    if errno.errno:
        return PARAM_INVALID
    cdef Args wrapped = wrap(args, size, stream)
    return library.launch_handle(image, key, blocks, &wrapped, sm_desc, stream, debug_text)


cdef api rtError_t rtCpuKernelLaunchWithFlag(
    const void *so_name, const void *name, uint32_t blocks, const void *args, uint32_t size,
    void *sm_desc, void *stream, uint32_t flags
) noexcept nogil:
    cdef Args wrapped = wrap(args, size, stream)
    return library.launch_cpu(so_name, name, blocks, &wrapped, sm_desc, stream, flags)


cdef api rtError_t rtAicpuKernelLaunchWithFlag(
    const void *names, uint32_t blocks, const void *args, uint32_t size, void *sm_desc,
    void *stream, uint32_t flags
) noexcept nogil:
    cdef Args wrapped = wrap(args, size, stream)
    return library.launch_aicpu(names, blocks, &wrapped, sm_desc, stream, flags)
