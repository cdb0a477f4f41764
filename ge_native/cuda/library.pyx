"""libcuda, opened at run time: its functions, its errors and its contexts."""

from posix.dlfcn cimport RTLD_LOCAL, RTLD_NOW, dlerror, dlopen, dlsym

from ge_native.sim cimport codes
from ge_native.sim.core cimport blame, fail, this_thread
from ge_native.sim.port cimport pthread_atfork
from ge_native.sim.state cimport FIRST_CARD, MAX_DEVICES, device_number

from ge.errors import DeviceError
from ge.rt.records import error_name

cdef enum:  # the results that a kernel's fault causes, with all between the last two
    ILLEGAL_ADDRESS = 700
    LAUNCH_TIMEOUT = 702
    ASSERT = 710
    HARDWARE_STACK_ERROR = 714
    LAUNCH_FAILED = 719

cdef CUcontext contexts[MAX_DEVICES]
cdef bint forked = False


cdef int find(void *library, void *member, const char *symbol) except -1:
    (<void **>member)[0] = dlsym(library, symbol)
    if not (<void **>member)[0]:
        raise OSError(f"it has no {symbol.decode()}, so it is too old or not CUDA's")
    return 0


def open_library(bytes path not None):
    """Raises OSError if the library is missing or lacks a function."""
    cdef void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL)
    if not library:
        raise OSError(dlerror().decode(errors="replace"))
    find(library, &cu.Init, "cuInit")
    find(library, &cu.GetErrorName, "cuGetErrorName")
    find(library, &cu.GetErrorString, "cuGetErrorString")
    find(library, &cu.DeviceGetCount, "cuDeviceGetCount")
    find(library, &cu.DeviceGet, "cuDeviceGet")
    find(library, &cu.DeviceGetName, "cuDeviceGetName")
    find(library, &cu.DeviceGetAttribute, "cuDeviceGetAttribute")
    find(library, &cu.DevicePrimaryCtxRetain, "cuDevicePrimaryCtxRetain")
    find(library, &cu.CtxPushCurrent, "cuCtxPushCurrent_v2")
    find(library, &cu.CtxPopCurrent, "cuCtxPopCurrent_v2")
    find(library, &cu.CtxSynchronize, "cuCtxSynchronize")
    find(library, &cu.MemGetInfo, "cuMemGetInfo_v2")
    find(library, &cu.MemAlloc, "cuMemAlloc_v2")
    find(library, &cu.MemFree, "cuMemFree_v2")
    find(library, &cu.MemHostAlloc, "cuMemHostAlloc")
    find(library, &cu.MemFreeHost, "cuMemFreeHost")
    find(library, &cu.MemcpyAsync, "cuMemcpyAsync")
    find(library, &cu.MemsetD8Async, "cuMemsetD8Async")
    find(library, &cu.StreamCreate, "cuStreamCreate")
    find(library, &cu.StreamQuery, "cuStreamQuery")
    find(library, &cu.StreamSynchronize, "cuStreamSynchronize")
    find(library, &cu.StreamWaitEvent, "cuStreamWaitEvent")
    find(library, &cu.StreamBeginCapture, "cuStreamBeginCapture_v2")
    find(library, &cu.StreamEndCapture, "cuStreamEndCapture")
    find(library, &cu.EventCreate, "cuEventCreate")
    find(library, &cu.EventRecord, "cuEventRecord")
    find(library, &cu.EventRecordWithFlags, "cuEventRecordWithFlags")
    find(library, &cu.EventElapsedTime, "cuEventElapsedTime")
    find(library, &cu.GraphInstantiateWithFlags, "cuGraphInstantiateWithFlags")
    find(library, &cu.GraphLaunch, "cuGraphLaunch")
    find(library, &cu.GraphDestroy, "cuGraphDestroy")
    find(library, &cu.GraphExecDestroy, "cuGraphExecDestroy")


def start():
    """Initialise CUDA, and return how many cards there are."""
    global card_count
    cdef int count = 0
    cdef rtError_t code
    with nogil:
        code = check(cu.Init(0), "cuInit") or check(cu.DeviceGetCount(&count), "cuDeviceGetCount")
    raise_for(code)
    card_count = min(count, <int>MAX_DEVICES)
    return card_count


cdef rtError_t check(CUresult result, const char *function) noexcept nogil:
    """Turn the result of a CUDA function into this thread's failure."""
    if not result:
        return 0
    cdef const char *name = NULL
    cdef const char *text = NULL
    if cu.GetErrorName(result, &name) or cu.GetErrorString(result, &text):
        return fail(codes.DRV_INTERNAL_ERROR, "%s returned %d", function, result)
    if (
        result in (ILLEGAL_ADDRESS, LAUNCH_TIMEOUT, ASSERT)
        or HARDWARE_STACK_ERROR <= result <= LAUNCH_FAILED
    ):
        return fail(
            codes.AICORE_EXCEPTION, "a kernel faulted on the card: %s returned %s (%s)",
            function, name, text
        )
    return fail(
        codes.MEMORY_ALLOCATION if result == OUT_OF_MEMORY else codes.DRV_INTERNAL_ERROR,
        "%s returned %s (%s)", function, name, text
    )


cdef rtError_t blame_latest(geTaskFailure *failure) noexcept nogil:
    """Make this thread's latest failure a task's."""
    return blame(failure, this_thread().code, "%s", this_thread().message)


cdef int raise_for(rtError_t code) except -1:
    if code:
        cause = (<bytes>this_thread().message).decode(errors="replace")
        raise DeviceError(cause, status=code, status_name=error_name(code))
    return 0


cdef rtError_t check_process() noexcept nogil:
    if forked:
        return fail(
            codes.DRV_INTERNAL_ERROR,
            'CUDA cannot be used in a forked child; start the process with the "spawn" method'
        )
    return 0


cdef rtError_t retain(int number) noexcept nogil:
    """The primary context is the one that other libraries use too. It is kept for good."""
    cdef int device
    return (
        check(cu.DeviceGet(&device, number), "cuDeviceGet")
        or check(cu.DevicePrimaryCtxRetain(&contexts[number], device), "cuDevicePrimaryCtxRetain")
    )


cdef rtError_t enter(int device) noexcept nogil:
    """Make a card's context current, until `leave` restores whatever the thread had."""
    cdef int number = device_number(device)
    return (
        check_process()
        or (0 if contexts[number] else retain(number))
        or check(cu.CtxPushCurrent(contexts[number]), "cuCtxPushCurrent")
    )


cdef void leave() noexcept nogil:
    cdef CUcontext context
    cu.CtxPopCurrent(&context)


cdef class CurrentCard:
    """A context manager in which a card's CUDA context is current."""

    cdef int device

    def __init__(self, int number):
        if not 0 <= number < card_count:
            raise IndexError(number)
        self.device = FIRST_CARD + number

    def __enter__(self):
        raise_for(enter(self.device))

    def __exit__(self, *exception):
        leave()


cdef void note_fork() noexcept nogil:
    global forked
    forked = card_count != 0


pthread_atfork(NULL, NULL, note_fork)
