"""Copies, fills and reductions, at once or on a stream."""

from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport malloc
from libc.string cimport memcpy

from ge_native.driver cimport (
    RT_MEMCPY_ADDR_DEVICE_TO_DEVICE, RT_MEMCPY_DEVICE_TO_DEVICE, RT_MEMCPY_DEVICE_TO_HOST,
    RT_MEMCPY_DEVICE_TO_HOST_EX, RT_MEMCPY_HOST_TO_DEVICE, RT_MEMCPY_HOST_TO_DEVICE_EX,
    RT_MEMCPY_HOST_TO_HOST, RT_MEMCPY_MANAGED, rtError_t,
)
from ge_native.sim cimport codes, state
from ge_native.sim.core cimport fail, lock, out_of_memory, sim, unlock
from ge_native.sim.memory cimport READ, card_of
from ge_native.sim.reduce cimport check_reduction
from ge_native.sim.state cimport Task, Transfer
from ge_native.sim.streams cimport issue
from ge_native.sim.tasks cimport check_task, new_task, perform


cdef rtError_t check_capacity(uint64_t size, uint64_t capacity) noexcept nogil:
    if size > capacity:
        return fail(codes.PARAM_INVALID, "%lu bytes exceed the destination's %lu", size, capacity)
    return 0


cdef rtError_t plan_copy(
    Task *task, void *target, uint64_t capacity, const void *source, uint64_t size, int kind
) noexcept nogil:
    task[0] = new_task(state.COPY)
    task.of.transfer = Transfer(target, source, size, 0, 0)
    if kind == RT_MEMCPY_HOST_TO_HOST or kind == RT_MEMCPY_MANAGED:
        task.flags = state.HOST_SOURCE | state.HOST_TARGET
    elif kind == RT_MEMCPY_HOST_TO_DEVICE or kind == RT_MEMCPY_HOST_TO_DEVICE_EX:
        task.flags = state.HOST_SOURCE
    elif kind == RT_MEMCPY_DEVICE_TO_HOST or kind == RT_MEMCPY_DEVICE_TO_HOST_EX:
        task.flags = state.HOST_TARGET
    elif kind == RT_MEMCPY_ADDR_DEVICE_TO_DEVICE:
        task.kind = state.INDIRECT_COPY
    elif kind != RT_MEMCPY_DEVICE_TO_DEVICE:
        return fail(codes.PARAM_INVALID, "there is no kind of copy %d", kind)
    return check_capacity(size, capacity)


cdef rtError_t check_now(const Task *task) noexcept nogil:
    lock()
    cdef rtError_t code = check_task(task, READ)
    unlock()
    return code


cdef rtError_t perform_now(const Task *task) noexcept nogil:
    cdef const Transfer *work = &task.of.transfer
    lock()
    cdef rtError_t code = check_task(task, READ)
    cdef int card = (card_of(work.target) or card_of(work.source)) if sim.cards else 0
    unlock()
    if code or not card:
        return code or perform(task, 0, NULL)
    if task.kind == state.FILL:
        return sim.cards.fill(card, work.target, work.operation, work.size)
    return sim.cards.copy(card, work.target, work.source, work.size)


cdef api rtError_t rtMemcpy(
    void *target, uint64_t capacity, const void *source, uint64_t size, int kind
) noexcept nogil:
    cdef Task task
    if kind == RT_MEMCPY_ADDR_DEVICE_TO_DEVICE:
        return fail(codes.PARAM_INVALID, "a copy through address cells needs rtMemcpyAsync")
    cdef rtError_t code = plan_copy(&task, target, capacity, source, size, kind)
    return code or perform_now(&task)


cdef api rtError_t rtMemcpyAsync(
    void *target, uint64_t capacity, const void *source, uint64_t size, int kind, void *stream
) noexcept nogil:
    cdef Task task
    cdef rtError_t code = plan_copy(&task, target, capacity, source, size, kind)
    if not code and size and kind == RT_MEMCPY_HOST_TO_DEVICE_EX:
        code = check_now(&task)
        if not code:
            task.owned = malloc(size)
            if not task.owned:
                return out_of_memory()
            task.of.transfer.source = memcpy(task.owned, source, size)
    return code or issue(stream, &task)


cdef api rtError_t rtMemset(
    void *target, uint64_t capacity, uint32_t value, uint64_t size
) noexcept nogil:
    cdef Task task = new_task(state.FILL)
    task.of.transfer = Transfer(target, NULL, size, value, 0)
    return check_capacity(size, capacity) or perform_now(&task)


cdef api rtError_t rtMemsetAsync(
    void *target, uint64_t capacity, uint32_t value, uint64_t size, void *stream
) noexcept nogil:
    cdef Task task = new_task(state.FILL)
    task.of.transfer = Transfer(target, NULL, size, value, 0)
    return check_capacity(size, capacity) or issue(stream, &task)


cdef api rtError_t rtReduceAsync(
    void *target, uint64_t capacity, const void *source, uint64_t size, uint32_t kind,
    uint32_t data_type, void *stream
) noexcept nogil:
    cdef Task task = new_task(state.REDUCE)
    task.of.transfer = Transfer(target, source, size, kind, data_type)
    cdef rtError_t code = check_capacity(size, capacity) or check_reduction(kind, data_type, size)
    return code or issue(stream, &task)
