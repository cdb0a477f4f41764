"""Opening devices, and the contexts that own what is created on them."""

from libc.stdint cimport int32_t

from ge_native.sim cimport codes, state
from ge_native.sim.core cimport (
    check_device, create, current_context, destroy, fail, find, last_code, lock, missing, next_live,
    require, sim, this_thread, unlock,
)
from ge_native.sim.hooks cimport announce_device
from ge_native.sim.memory cimport discard_owned
from ge_native.sim.models cimport destroy_model, unbind_stream
from ge_native.sim.queues cimport synchronize
from ge_native.sim.state cimport Context, Device, Kind, Object, Stream, device_number
from ge_native.sim.streams cimport close_stream

cdef extern from "runtime/context.h":
    enum:
        RT_CTX_GEN_MODE


cdef inline bint is_open(int device) noexcept nogil:
    return sim.devices[device].live[<int>state.CONTEXT] != 0


cdef void destroy_owned(Kind kind, uint64_t context) noexcept nogil:
    cdef uint32_t cursor = 0
    cdef Object *owned = next_live(kind, &cursor)
    cdef uint64_t handle
    while owned:
        handle = owned.handle
        if owned.context == context and kind == state.MODEL:
            destroy_model(<void *>handle)
        elif owned.context == context and kind == state.STREAM:
            if (<Stream *>owned).model:
                unbind_stream(<void *>(<Stream *>owned).model.base.handle, <void *>handle)
            if owned.handle == handle:
                close_stream(<Stream *>owned)
        elif owned.context == context:
            destroy(owned)
        owned = next_live(kind, &cursor)


cdef void close_context(Context *context, bint with_memory) noexcept nogil:
    """Memory outlasts a created context, until the device has no context left."""
    cdef uint64_t handle = context.base.handle
    cdef int device = context.base.device
    if context.default_stream:
        sim.default_streams -= 1
    destroy(&context.base)
    destroy_owned(state.MODEL, handle)
    destroy_owned(state.STREAM, handle)
    destroy_owned(state.LABEL, handle)
    destroy_owned(state.EVENT, handle)
    destroy_owned(state.NOTIFY, handle)
    cdef bint closed = not is_open(device)
    if closed or with_memory:
        discard_owned(device, 0 if closed else handle)


cdef void unlock_and_announce(int device, bint closed_context) noexcept nogil:
    cdef bint closed = closed_context and not is_open(device)
    unlock()
    if closed:
        announce_device(device, False)


cdef rtError_t check_outside_task() noexcept nogil:
    if this_thread().core:
        return fail(codes.TS_ERROR, "a kernel or a failure hook cannot close a context")
    return 0


cdef rtError_t synchronize_all(bint whole_device) noexcept nogil:
    """Wait for every stream, and report the failure of one."""
    cdef uint32_t cursor = 0
    cdef rtError_t code = 0
    cdef Context *context
    cdef Object *stream
    cdef uint64_t handle
    cdef int device
    lock()
    try:
        context = current_context()
        if not context:
            return last_code()
        handle, device = context.base.handle, context.base.device
        stream = next_live(state.STREAM, &cursor)
        while stream:
            if stream.device == device and (whole_device or stream.context == handle):
                code = synchronize(stream.handle, (<Stream *>stream).issued) or code
            stream = next_live(state.STREAM, &cursor)
        return code
    finally:
        unlock()


cdef api rtError_t rtSetDevice(int32_t index) noexcept nogil:
    return check_device(index) or set_device(index)


cdef rtError_t set_device(int index) noexcept nogil:
    cdef Device *device = &sim.devices[index]
    lock()
    cdef bint was_open = is_open(index)
    cdef Object *context = find(device.default_context, state.CONTEXT)
    if not context:
        context = create(state.CONTEXT, index, 0)
    if context:
        this_thread().context = device.default_context = context.handle
        device.sets += 1
    unlock()
    if context and not was_open:
        announce_device(index, True)
    return 0 if context else last_code()


cdef api rtError_t rtDeviceReset(int32_t index) noexcept nogil:
    return check_device(index) or reset_device(index)


cdef rtError_t reset_device(int index) noexcept nogil:
    if check_outside_task():
        return last_code()
    cdef Device *device = &sim.devices[index]
    lock()
    cdef Context *context = <Context *>find(device.default_context, state.CONTEXT)
    if context:
        device.sets -= 1
    cdef bint closes = context != NULL and device.sets == 0
    if closes:
        close_context(context, True)
    unlock_and_announce(index, closes)
    if context:
        return 0
    return fail(codes.CONTEXT_NULL, "device %d has no rtSetDevice to undo", device_number(index))


cdef api rtError_t rtCtxCreate(uint64_t *result, uint32_t mode, int32_t device) noexcept nogil:
    return check_device(device) or create_context(result, mode, device)


cdef rtError_t create_context(uint64_t *result, uint32_t mode, int device) noexcept nogil:
    if not result:
        return missing("the result")
    if mode > RT_CTX_GEN_MODE:
        return fail(codes.PARAM_INVALID, "there is no context mode %u", mode)
    lock()
    cdef bint was_open = is_open(device)
    cdef Object *context = create(state.CONTEXT, device, 0)
    if context:
        this_thread().context = result[0] = context.handle
    unlock()
    if context and not was_open:
        announce_device(device, True)
    return 0 if context else last_code()


cdef api rtError_t rtCtxCreateEx(uint64_t *result, uint32_t mode, int32_t device) noexcept nogil:
    return rtCtxCreate(result, mode, device)


cdef api rtError_t rtCtxDestroy(void *handle) noexcept nogil:
    if check_outside_task():
        return last_code()
    lock()
    cdef Context *context = <Context *>require(handle, state.CONTEXT)
    cdef int device = context.base.device if context else 0
    if context and sim.devices[device].default_context == <uint64_t>handle:
        fail(codes.PARAM_INVALID, "a device's default context is ended by rtDeviceReset")
        context = NULL
    if context:
        close_context(context, False)
    unlock_and_announce(device, context != NULL)
    return 0 if context else last_code()


cdef api rtError_t rtCtxSetCurrent(void *handle) noexcept nogil:
    if not handle:
        return fail(codes.CONTEXT_NULL, "the context is null")
    if not require(handle, state.CONTEXT):
        return last_code()
    this_thread().context = <uint64_t>handle
    return 0


cdef api rtError_t rtCtxGetCurrent(uint64_t *result) noexcept nogil:
    if not result:
        return missing("the result")
    if not current_context():
        return last_code()
    result[0] = this_thread().context
    return 0


cdef api rtError_t rtCtxGetDevice(int32_t *device) noexcept nogil:
    if not device:
        return missing("the result")
    cdef Context *context = current_context()
    if not context:
        return last_code()
    device[0] = device_number(context.base.device)
    return 0


cdef api rtError_t rtGetDevice(int32_t *device) noexcept nogil:
    return rtCtxGetDevice(device)


cdef api rtError_t rtCtxSynchronize() noexcept nogil:
    return synchronize_all(False)


cdef api rtError_t rtDeviceSynchronize() noexcept nogil:
    return synchronize_all(True)


cdef api rtError_t rtSetCtxINFMode(state.c_bool _mode) noexcept nogil:
    """Host kernels overflow to infinity in either mode."""
    return 0 if current_context() else last_code()
