"""The functions that callers register to hear of failed tasks and of devices opening."""

from libc.stdint cimport uint32_t
from libc.stdlib cimport calloc, free
from libc.string cimport strcmp, strdup

from ge_native.driver cimport rtError_t
from ge_native.sim cimport codes
from ge_native.sim.core cimport lock, missing, out_of_memory, unlock
from ge_native.sim.port cimport thread_id
from ge_native.sim.state cimport c_bool, device_number

cdef extern from "runtime/base.h":
    ctypedef struct rtExceptionInfo:
        uint32_t taskid
        uint32_t streamid
        uint32_t tid
        uint32_t deviceid
        uint32_t retcode

    ctypedef void (*rtTaskFailCallback)(rtExceptionInfo *info) noexcept nogil
    ctypedef void (*rtDeviceStateCallback)(uint32_t device, c_bool opened) noexcept nogil

# A hook is never unlinked, so a list can be walked while its functions run without the lock.
cdef struct Hook:
    char *name
    void *function
    Hook *next

cdef Hook *failure_hooks = NULL
cdef Hook *device_hooks = NULL


cdef rtError_t set_hook(Hook **link, const char *name, void *function) noexcept nogil:
    cdef Hook *hook
    if not name:
        return missing("the name")
    lock()
    try:
        while link[0] and strcmp(link[0].name, name):
            link = &link[0].next
        if not link[0]:
            hook = <Hook *>calloc(1, sizeof(Hook))
            if hook:
                hook.name = strdup(name)
            if not hook or not hook.name:
                free(hook)
                return out_of_memory()
            link[0] = hook
        link[0].function = function
        return 0
    finally:
        unlock()


cdef void *next_function(Hook ***link) noexcept nogil:
    cdef void *function = NULL
    lock()
    while link[0][0] and not function:
        function = link[0][0].function
        link[0] = &link[0][0].next
    unlock()
    return function


cdef void announce_failure(const geTaskFailure *failure, int device) noexcept nogil:
    cdef Hook **link = &failure_hooks
    cdef rtExceptionInfo info
    cdef void *function
    if failure.code == codes.END_OF_SEQUENCE or failure.code == codes.MODEL_ABORT_NORMAL:
        return
    while True:
        function = next_function(&link)
        if not function:
            return
        info = rtExceptionInfo(
            failure.task_id, failure.stream_id, thread_id(), device_number(device), failure.code
        )
        (<rtTaskFailCallback>function)(&info)


cdef void announce_device(int device, bint opened) noexcept nogil:
    cdef Hook **link = &device_hooks
    cdef void *function = next_function(&link)
    while function:
        (<rtDeviceStateCallback>function)(device_number(device), opened)
        function = next_function(&link)


cdef api rtError_t rtSetTaskFailCallback(rtTaskFailCallback callback) noexcept nogil:
    return set_hook(&failure_hooks, "", <void *>callback)


cdef api rtError_t rtRegTaskFailCallbackByModule(
    const char *name, rtTaskFailCallback callback
) noexcept nogil:
    return set_hook(&failure_hooks, name, <void *>callback)


cdef api rtError_t rtRegDeviceStateCallback(
    const char *name, rtDeviceStateCallback callback
) noexcept nogil:
    return set_hook(&device_hooks, name, <void *>callback)
