"""Creating streams, and the one way by which a task gets onto one."""

from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.stdlib cimport free, realloc

from ge_native.sim cimport codes, state
from ge_native.sim.core cimport (
    create_here, current_context, destroy, fail, find, last_code, lock, missing, noun,
    out_of_memory, require, setting, sim, this_thread, unlock,
)
from ge_native.sim.memory cimport BY_HOST, CAPTURE, READ
from ge_native.sim.queues cimport drain, enqueue, nudge, synchronize
from ge_native.sim.tasks cimport check_task, drop_task, new_task

cdef extern from "runtime/stream.h":
    enum:
        RT_HUGE_STREAM
        RT_STREAM_PRIMARY_DEFAULT

cdef enum:
    LOWEST_PRIORITY = 7
    KNOWN_FLAGS = 0xFF


cdef Stream *new_stream(uint32_t flags) noexcept nogil:
    cdef Stream *stream = <Stream *>create_here(state.STREAM)
    if stream:
        stream.flags = flags
    return stream


cdef Stream *open_stream(const void *handle) noexcept nogil:
    """The stream of a handle, or for null the current context's default stream."""
    if handle:
        return <Stream *>require(handle, state.STREAM)
    cdef state.Context *context = current_context()
    if not context:
        return NULL
    cdef Stream *stream = <Stream *>find(context.default_stream, state.STREAM)
    if not stream:
        stream = new_stream(RT_STREAM_PRIMARY_DEFAULT)
        if stream:
            context.default_stream = stream.base.handle
            sim.default_streams += 1
    return stream


cdef rtError_t capture(Stream *stream, Task *task) noexcept nogil:
    cdef size_t capacity = 2 * stream.capacity + 8
    cdef Task *grown
    if stream.count == stream.capacity:
        grown = <Task *>realloc(stream.tasks, capacity * sizeof(Task))
        if not grown:
            return out_of_memory()
        stream.tasks = grown
        stream.capacity = capacity
    free(stream.times)  # of an earlier load, which had fewer tasks
    stream.times = NULL
    stream.tasks[stream.count] = task[0]
    stream.count += 1
    stream.model.has_tasks = True
    stream.model.last_task_id = task.id
    stream.model.last_stream_id = stream.base.id
    return 0


cdef rtError_t admit(Stream *stream, const Task *task) noexcept nogil:
    cdef uint64_t held = stream.count if stream.model else stream.issued - stream.completed
    cdef uint32_t id = stream.base.id
    cdef state.Object *subject = task.subject
    if stream.model and stream.model.loaded:
        return fail(codes.STREAM_MODEL, "stream %u belongs to a model whose load is complete", id)
    if stream.model and (task.kind == state.RUN_MODEL or task.kind == state.CALLBACK):
        return fail(codes.STREAM_MODEL, "this call needs an unbound stream, and %u is bound", id)
    if not stream.model and task.kind >= state.PLACE_LABEL:
        return fail(codes.STREAM_MODEL, "this call needs a model's stream, and %u is unbound", id)
    if subject and subject.kind != state.FUNCTION and subject.device != stream.base.device:
        return fail(
            codes.STREAM_CONTEXT, "the %s is on device %d, but stream %u is on device %d",
            noun(subject.kind), state.device_number(subject.device), id,
            state.device_number(stream.base.device)
        )
    if held >= setting(state.GE_OPTION_MAX_TASKS):
        return fail(codes.STREAM_TASK_FULL, "stream %u is full: it holds %lu tasks", id, held)
    cdef int use = CAPTURE if stream.model else READ
    return check_task(task, use if state.on_card(&stream.base) else use | BY_HOST)


cdef rtError_t submit(Stream *stream, Task *task) noexcept nogil:
    """Capture or queue a task. What it owns is taken over, whether or not that succeeds."""
    cdef state.Thread *thread = this_thread()
    if task.subject:
        task.subject.references += 1
    task.id = stream.count if stream.model else <uint32_t>stream.issued
    cdef rtError_t code = admit(stream, task)
    if not code:
        code = capture(stream, task) if stream.model else enqueue(stream, task)
    if code:
        drop_task(task)
        return code
    thread.has_issued = True
    thread.last_task_id = task.id
    thread.last_stream_id = stream.base.id
    return 0


cdef rtError_t issue(const void *handle, Task *task) noexcept nogil:
    """`submit`, for a caller that does not hold the lock and whose task has no subject."""
    lock()
    cdef Stream *stream = open_stream(handle)
    cdef rtError_t code = submit(stream, task) if stream else last_code()
    unlock()
    if not stream:
        free(task.owned)
    return code


cdef rtError_t close_stream(Stream *stream) noexcept nogil:
    """Let a stream finish and destroy it. A failure that nobody has asked about goes with it."""
    cdef uint64_t handle = stream.base.handle
    while stream and stream.first:
        if drain(handle, stream.issued):
            return last_code()
        stream = <Stream *>find(handle, state.STREAM)
    if stream and stream.model:
        return fail(
            codes.STREAM_MODEL, "stream %u is bound to a model; unbind it first", stream.base.id
        )
    if stream:
        destroy(&stream.base)
    return 0


cdef api rtError_t rtStreamCreateWithFlags(
    uint64_t *result, int32_t priority, uint32_t flags
) noexcept nogil:
    if not result:
        return missing("the result")
    if not 0 <= priority <= LOWEST_PRIORITY:
        return fail(codes.PARAM_INVALID, "a priority is from 0 to 7, not %d", priority)
    if flags > KNOWN_FLAGS:
        return fail(codes.PARAM_INVALID, "0x%x is not a set of stream flags", flags)
    lock()
    cdef Stream *stream = new_stream(flags)
    if stream:
        result[0] = stream.base.handle
    unlock()
    return 0 if stream else last_code()


cdef api rtError_t rtStreamCreate(uint64_t *result, int32_t priority) noexcept nogil:
    return rtStreamCreateWithFlags(result, priority, 0)


cdef api rtError_t rtStreamDestroy(void *handle) noexcept nogil:
    lock()
    cdef Stream *stream = <Stream *>require(handle, state.STREAM)
    cdef rtError_t code = close_stream(stream) if stream else last_code()
    unlock()
    return code


cdef api rtError_t rtStreamSynchronize(void *handle) noexcept nogil:
    lock()
    cdef Stream *stream = open_stream(handle)
    cdef rtError_t code = synchronize(stream.base.handle, stream.issued) if stream else last_code()
    unlock()
    return code


cdef api rtError_t rtStreamQuery(void *handle) noexcept nogil:
    cdef Stream *stream
    lock()
    try:
        nudge()
        stream = open_stream(handle)
        if not stream:
            return last_code()
        if stream.first:
            return fail(codes.STREAM_NOT_COMPLETE, "the stream has tasks to finish")
        return 0
    finally:
        unlock()


cdef api rtError_t rtGetStreamId(void *handle, int32_t *id) noexcept nogil:
    if not id:
        return missing("the result")
    lock()
    cdef Stream *stream = open_stream(handle)
    if stream:
        id[0] = stream.base.id
    unlock()
    return 0 if stream else last_code()


cdef api rtError_t rtGetMaxStreamAndTask(
    uint32_t stream_type, uint32_t *streams, uint32_t *tasks
) noexcept nogil:
    if not streams or not tasks:
        return missing("a result")
    if stream_type > RT_HUGE_STREAM:
        return fail(codes.PARAM_INVALID, "there is no stream type %u", stream_type)
    streams[0] = setting(state.GE_OPTION_MAX_STREAMS)
    tasks[0] = setting(state.GE_OPTION_MAX_TASKS)
    return 0


cdef api rtError_t rtGetTaskIdAndStreamID(uint32_t *task_id, uint32_t *stream_id) noexcept nogil:
    cdef state.Thread *thread = this_thread()
    if not task_id or not stream_id:
        return missing("a result")
    if not thread.has_issued:
        return fail(codes.STREAM_TASK_EMPTY, "this thread has not issued a task")
    task_id[0] = thread.last_task_id
    stream_id[0] = thread.last_stream_id
    return 0


cdef api rtError_t rtProfilerTraceEx(
    uint64_t id, uint64_t model_id, unsigned short tag, void *stream
) noexcept nogil:
    cdef Task task = new_task(state.TRACE)
    task.of.mark = state.Mark(id, model_id, tag)
    return issue(stream, &task)


cdef api rtError_t rtProfilerTrace(
    uint64_t id, state.c_bool _notify, uint32_t _flags, void *stream
) noexcept nogil:
    return rtProfilerTraceEx(id, 0, 0, stream)
