"""A model's life: binding streams, completing the load, running, and watching its runs."""

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free

from ge_native.driver cimport geTaskFailure
from ge_native.sim cimport codes, state
from ge_native.sim.branches cimport check_targets
from ge_native.sim.core cimport (
    create_here, destroy, enter_core, fail, find, last_code, leave_core, lock, missing, next_live,
    out_of_memory, report, require, sim, this_thread, unlock,
)
from ge_native.sim.dumps cimport forget_dumps
from ge_native.sim.hooks cimport announce_failure
from ge_native.sim.port cimport MICROSECOND, fence, load, load64, store, store64, swap_if
from ge_native.sim.queues cimport await_news, drain, synchronize
from ge_native.sim.replay cimport replay
from ge_native.sim.state cimport Core, Model, Stream, Task, TaskKind, c_bool, geDumpFn, geTaskTime
from ge_native.sim.streams cimport open_stream, submit
from ge_native.sim.tasks cimport drop_task, new_task

cdef extern from "runtime/rt.h":
    enum:
        RT_STREAM_FORBIDDEN_DEFAULT
        EXECUTOR_TS
        EXECUTOR_AICPU


cdef void drain_one_run(Model *model) noexcept nogil:
    """Wait for one of a model's queued runs, on whichever stream it is."""
    cdef uint32_t cursor = 0
    cdef Stream *stream = <Stream *>next_live(state.STREAM, &cursor)
    cdef state.QueuedTask *node
    cdef uint64_t position
    while stream:
        node = stream.first
        position = stream.completed + 1
        while node and node.task.subject != &model.base:
            node = node.next
            position += 1
        if node:
            drain(stream.base.handle, position)
            return
        stream = <Stream *>next_live(state.STREAM, &cursor)


cdef Model *begin_edit(const void *handle) noexcept nogil:
    """Take a model for a change once its runs, queued ones included, are over."""
    cdef Model *model = <Model *>require(handle, state.MODEL)
    while model:
        if not model.queued_runs and swap_if(&model.state, state.AT_REST, state.IN_EDIT):
            break
        if this_thread().core:
            fail(codes.MODEL_EXECUTE, "a kernel cannot change a model that is running")
            return NULL
        if model.queued_runs:
            drain_one_run(model)
        else:
            await_news(100 * MICROSECOND)
        model = <Model *>require(handle, state.MODEL)
    return model


cdef inline void end_edit(Model *model) noexcept nogil:
    store(&model.state, state.AT_REST)


cdef void detach(Model *model, Stream *stream) noexcept nogil:
    """Drop a stream's tasks, which leaves the model to be loaded anew."""
    cdef Stream **link = &model.streams
    cdef Stream *previous = NULL
    cdef uint32_t index
    while link[0] != stream:
        previous = link[0]
        link = &previous.sibling
    link[0] = stream.sibling
    if model.last_stream == stream:
        model.last_stream = previous
    model.stream_count -= 1
    store(&model.loaded, False)
    forget_dumps(stream)
    if model.runner:
        sim.cards.forget(model)
    for index in range(stream.count):
        drop_task(&stream.tasks[index])
    free(stream.tasks)
    free(stream.times)
    stream.model = NULL
    stream.tasks = NULL
    stream.times = NULL
    stream.count = stream.capacity = 0
    stream.state = state.IDLE


cdef rtError_t destroy_model(const void *handle) noexcept nogil:
    cdef Model *model = begin_edit(handle)
    if not model:
        return last_code()
    while model.streams:
        detach(model, model.streams)
    if model.runner:
        sim.cards.forget(model)
    destroy(&model.base)
    end_edit(model)
    return 0


cdef Stream *bound_stream(Model *model, const void *handle) noexcept nogil:
    cdef Stream *stream = <Stream *>require(handle, state.STREAM) if model else NULL
    if stream and stream.model != model:
        fail(codes.STREAM_MODEL, "stream %u is not bound to the model", stream.base.id)
        return NULL
    return stream


cdef rtError_t unbind_stream(const void *handle, const void *stream_handle) noexcept nogil:
    cdef Model *model = begin_edit(handle)
    cdef Stream *stream = bound_stream(model, stream_handle)
    if stream:
        detach(model, stream)
    if model:
        end_edit(model)
    return 0 if stream else last_code()


cdef rtError_t prepare_profile(Model *model) noexcept nogil:
    cdef Stream *stream = model.streams
    while stream:
        free(stream.times)
        stream.times = <geTaskTime *>calloc(stream.count + 1, sizeof(geTaskTime))
        if not stream.times:
            model.profiled = False
            return out_of_memory()
        stream = stream.sibling
    return 0


cdef rtError_t check_branches(Model *model) noexcept nogil:
    cdef Stream *stream = model.streams
    cdef geTaskFailure failure
    cdef uint32_t index
    while stream:
        for index in range(stream.count):
            if check_targets(model, &stream.tasks[index], &failure):
                failure.stream_id = stream.base.id
                failure.task_id = index
                return report(&failure)
        stream = stream.sibling
    return 0


cdef api rtError_t rtModelCreate(uint64_t *result, uint32_t _flags) noexcept nogil:
    if not result:
        return missing("the result")
    lock()
    cdef Model *model = <Model *>create_here(state.MODEL)
    if model:
        model.checked_epoch = sim.memory_epoch
        result[0] = model.base.handle
    unlock()
    return 0 if model else last_code()


cdef api rtError_t rtModelDestroy(void *model) noexcept nogil:
    lock()
    cdef rtError_t code = destroy_model(model)
    unlock()
    return code


cdef api rtError_t rtModelGetId(void *handle, uint32_t *id) noexcept nogil:
    cdef state.Object *model = require(handle, state.MODEL)
    if not model:
        return last_code()
    if not id:
        return missing("the result")
    id[0] = model.id
    return 0


cdef api rtError_t rtModelBindStream(
    void *handle, void *stream_handle, uint32_t flag
) noexcept nogil:
    cdef Model *model
    cdef Stream *stream
    lock()
    try:
        model = <Model *>require(handle, state.MODEL)
        stream = <Stream *>require(stream_handle, state.STREAM) if model else NULL
        if not stream:
            return last_code()
        if model.loaded:
            return fail(codes.STREAM_MODEL, "the model's load is complete")
        if stream.model or stream.first:
            return fail(codes.STREAM_MODEL, "stream %u is bound or has tasks", stream.base.id)
        if stream.base.device != model.base.device:
            return fail(codes.MODEL_CONTEXT, "the stream and the model are on different devices")
        stream.model = model
        stream.is_head = flag == 0
        stream.sibling = NULL
        if model.streams:
            model.last_stream.sibling = stream
        else:
            model.streams = stream
        model.last_stream = stream
        model.stream_count += 1
        return 0
    finally:
        unlock()


cdef api rtError_t rtModelUnbindStream(void *model, void *stream) noexcept nogil:
    lock()
    cdef rtError_t code = unbind_stream(model, stream)
    unlock()
    return code


cdef api rtError_t rtModelLoadComplete(void *handle) noexcept nogil:
    lock()
    cdef Model *model = begin_edit(handle)
    cdef rtError_t code = check_branches(model) if model else last_code()
    if not code and model.profiled:
        code = prepare_profile(model)
    if model:
        store(&model.loaded, not code)
        end_edit(model)
    unlock()
    return code


cdef rtError_t queue_run(void *handle, void *stream_handle) noexcept nogil:
    cdef Task task = new_task(state.RUN_MODEL)
    cdef Model *model = <Model *>require(handle, state.MODEL)
    cdef Stream *stream = open_stream(stream_handle) if model else NULL
    if not stream:
        return last_code()
    if not model.loaded:
        return fail(codes.MODEL_EXECUTE, "the model is not loaded; call rtModelLoadComplete")
    task.subject = &model.base
    task.of.run = state.Run(replay, model.tickets + 1)
    if submit(stream, &task):
        return last_code()
    model.tickets += 1
    model.queued_runs += 1
    model.queue = stream.base.handle
    model.queue_position = stream.issued
    if stream.flags & RT_STREAM_FORBIDDEN_DEFAULT:
        return synchronize(stream.base.handle, stream.issued)
    return 0


cdef inline bint runs_in_place(Model *model, Stream *stream) noexcept nogil:
    """Whether the caller is going to wait for a run that has nothing in front of it."""
    return (
        model != NULL and load(&model.loaded) and stream != NULL and not stream.model
        and stream.flags & RT_STREAM_FORBIDDEN_DEFAULT != 0
        and load64(&stream.completed) == load64(&stream.issued)
        and not load64(&stream.failed_position) and stream.base.device == model.base.device
    )


cdef api rtError_t rtModelExecute(void *handle, void *stream, uint32_t _flags) noexcept nogil:
    cdef Model *model = <Model *>find(<uint64_t>handle, state.MODEL)
    cdef rtError_t code
    if not runs_in_place(model, <Stream *>find(<uint64_t>stream, state.STREAM)):
        lock()
        code = queue_run(handle, stream)
        unlock()
        return code
    cdef Core *core = enter_core()
    if not core:
        return last_code()
    code = replay(&model.base, <uint64_t>handle, 0, core)
    if code:
        announce_failure(&core.failure, model.base.device)
        report(&core.failure)
    leave_core(core)
    return code


cdef api rtError_t rtModelAbort(void *handle) noexcept nogil:
    """Queued runs end too, since the caller cannot know whether one has started yet."""
    lock()
    cdef Model *model = <Model *>require(handle, state.MODEL)
    if model:
        store64(&model.aborted_tickets, model.tickets)
        fence()  # a swap that fails orders nothing, and a run that starts now must see the store
        swap_if(&model.state, state.IN_RUN, state.ABORTING)
    unlock()
    return 0 if model else last_code()


cdef api rtError_t rtModelGetTaskId(
    void *handle, uint32_t *task_id, uint32_t *stream_id
) noexcept nogil:
    cdef Model *model = <Model *>require(handle, state.MODEL)
    if not model:
        return last_code()
    if not task_id or not stream_id:
        return missing("a result")
    if not model.has_tasks:
        return fail(codes.STREAM_TASK_EMPTY, "the model has captured no task")
    task_id[0] = model.last_task_id
    stream_id[0] = model.last_stream_id
    return 0


cdef rtError_t issue_ending(TaskKind kind, void *model, void *stream_handle) noexcept nogil:
    cdef Task task = new_task(kind)
    lock()
    cdef Stream *stream = bound_stream(<Model *>require(model, state.MODEL), stream_handle)
    cdef rtError_t code = submit(stream, &task) if stream else last_code()
    unlock()
    return code


cdef api rtError_t rtEndGraph(void *model, void *stream) noexcept nogil:
    return issue_ending(state.END_GRAPH, model, stream)


cdef api rtError_t rtEndGraphEx(void *model, void *stream, uint32_t _flags) noexcept nogil:
    return issue_ending(state.END_GRAPH, model, stream)


cdef api rtError_t rtModelExit(void *model, void *stream) noexcept nogil:
    return issue_ending(state.EXIT, model, stream)


cdef api rtError_t rtModelExecutorSet(void *model, uint8_t executor) noexcept nogil:
    """One scheduler stands for both of a chip's."""
    if not require(model, state.MODEL):
        return last_code()
    if executor > EXECUTOR_TS | EXECUTOR_AICPU:
        return fail(codes.PARAM_INVALID, "there is no executor %d", executor)
    return 0


cdef api rtError_t geSetBlockDim(void *handle, uint32_t task_id, uint32_t blocks) noexcept nogil:
    cdef Stream *stream = <Stream *>require(handle, state.STREAM)
    if not stream:
        return last_code()
    if task_id >= stream.count or stream.tasks[task_id].kind > state.SUPER_KERNEL:
        return fail(
            codes.PARAM_INVALID, "stream %u has captured no launch %u", stream.base.id, task_id
        )
    if blocks == 0:
        return fail(codes.PARAM_INVALID, "a launch needs at least one block")
    stream.tasks[task_id].of.launch.blocks = blocks
    return 0


cdef api rtError_t geModelSetCores(void *handle, uint32_t cores) noexcept nogil:
    cdef Model *model = <Model *>require(handle, state.MODEL)
    if not model:
        return last_code()
    model.cores = cores
    return 0


cdef api rtError_t geModelSetDumpHandler(void *handle, geDumpFn dump, void *data) noexcept nogil:
    lock()
    cdef Model *model = begin_edit(handle)
    if model:
        model.dump = dump
        model.dump_data = data
        end_edit(model)
    unlock()
    return 0 if model else last_code()


cdef api rtError_t geModelSetInterruptHandler(
    void *handle, state.geInterruptFn interrupt, void *data
) noexcept nogil:
    lock()
    cdef Model *model = begin_edit(handle)
    if model:
        model.interrupt = interrupt
        model.interrupt_data = data
        end_edit(model)
    unlock()
    return 0 if model else last_code()


cdef api rtError_t geModelSetProfiling(void *handle, c_bool enabled) noexcept nogil:
    lock()
    cdef Model *model = begin_edit(handle)
    cdef rtError_t code = 0 if model else last_code()
    if model:
        model.profiled = enabled
        if enabled and model.loaded:
            code = prepare_profile(model)
        end_edit(model)
    unlock()
    return code


cdef uint32_t read_profile(Model *model, geTaskTime *times, uint32_t capacity) noexcept nogil:
    cdef Stream *stream = model.streams if model.loaded else NULL
    cdef uint32_t count = 0
    cdef uint32_t index
    while stream:
        for index in range(stream.count if stream.times else 0):
            if stream.times[index].count:
                if count < capacity:
                    times[count] = stream.times[index]
                    times[count].stream_id = stream.base.id
                    times[count].task_id = index
                count += 1
        stream = stream.sibling
    return count


cdef api rtError_t geModelGetProfile(
    void *handle, geTaskTime *times, uint32_t capacity, uint32_t *count
) noexcept nogil:
    if not count or (capacity and not times):
        return missing("a result")
    lock()
    cdef Model *model = begin_edit(handle)
    if model:
        count[0] = read_profile(model, times, capacity)
        end_edit(model)
    unlock()
    return 0 if model else last_code()
