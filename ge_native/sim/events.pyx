# cython: cdivision=True
"""Events and notifies.

In a model, a wait tests the event's flag when it runs. On a plain stream, the order of the host's
calls decides what a wait means, so that the timing of the streams cannot: the latest record if no
reset has been issued since, and otherwise the next record. The flag still decides where the calls
cannot tell: if a model records the event, and if waits and resets are issued several records
ahead.
"""

from libc.stdint cimport int32_t, uint32_t

from ge_native.sim cimport codes, state
from ge_native.sim.core cimport (
    check_device, create, create_here, destroy, fail, find, last_code, lock, missing, require,
    this_thread, unlock,
)
from ge_native.sim.port cimport MILLISECOND, load
from ge_native.sim.queues cimport has_reached, nudge, recorder_of, synchronize_event
from ge_native.sim.state cimport Event, Kind, Model, Object, Stream, Task, TaskKind
from ge_native.sim.streams cimport open_stream, submit
from ge_native.sim.tasks cimport new_task

cdef extern from "runtime/event.h":
    enum:
        RT_EVENT_DEFAULT

cdef enum:
    KNOWN_FLAGS = 0xF


cdef void note_capture(Event *event, TaskKind kind, Model *model) noexcept nogil:
    if not find(event.model, state.MODEL):
        event.model = model.base.handle
        if not event.shared:  # whatever used it is gone
            event.recorded_by_model = event.awaited_by_model = False
    event.shared |= event.model != model.base.handle
    if kind == state.RECORD and not event.recorded_by_model:
        event.model = model.base.handle
    event.recorded_by_model |= kind == state.RECORD
    event.awaited_by_model |= kind == state.WAIT


cdef void answer_early_waits(Event *event) noexcept nogil:
    cdef state.Signal *wait
    while event.early_waits:
        wait = &event.early_waits.of.signal
        event.early_waits = wait.next_early
        wait.early_link = NULL
        wait.stream = event.stream
        wait.position = event.position


cdef void note_early_wait(Event *event, Stream *stream) noexcept nogil:
    cdef Task *wait = &stream.last.task
    event.awaited = True
    event.lead |= 1
    if event.recorded_by_model:
        return
    wait.of.signal.tests_flag = event.lead > 1
    wait.of.signal.next_early = event.early_waits
    wait.of.signal.early_link = &event.early_waits
    if event.early_waits:
        event.early_waits.of.signal.early_link = &wait.of.signal.next_early
    event.early_waits = wait


cdef void note_issue(Event *event, TaskKind kind, Stream *stream) noexcept nogil:
    event.shared = True
    if kind == state.RECORD:
        event.stream = stream.base.handle
        event.position = stream.issued
        event.armed = event.base.kind == state.EVENT and not event.consumed
        event.awaited = event.consumed = False
        event.lead = event.lead - 2 if event.lead > 2 else 0
        answer_early_waits(event)
    elif kind == state.RESET:
        event.armed = False
        event.consumed = event.awaited
        event.lead += event.lead & 1
    elif event.base.kind == state.EVENT and not event.armed:
        note_early_wait(event, stream)


cdef rtError_t signal(
    TaskKind kind, void *handle, Kind object_kind, void *stream_handle, uint32_t seconds
) noexcept nogil:
    cdef Task task = new_task(kind)
    cdef Event *event
    cdef Stream *stream
    lock()
    try:
        event = <Event *>require(handle, object_kind)
        stream = open_stream(stream_handle) if event else NULL
        if not stream:
            return last_code()
        task.subject = &event.base
        task.of.signal.seconds = seconds
        if kind == state.WAIT and event.armed:
            task.of.signal.stream = event.stream
            task.of.signal.position = event.position
        if submit(stream, &task):
            return last_code()
        if stream.model:
            note_capture(event, kind, stream.model)
        else:
            note_issue(event, kind, stream)
        return 0
    finally:
        unlock()


cdef rtError_t destroy_signal(void *handle, Kind kind) noexcept nogil:
    lock()
    cdef Object *found = require(handle, kind)
    if found:
        destroy(found)
    unlock()
    return 0 if found else last_code()


cdef rtError_t get_id(void *handle, Kind kind, uint32_t *id) noexcept nogil:
    if not id:
        return missing("the result")
    cdef Object *found = require(handle, kind)
    if not found:
        return last_code()
    id[0] = found.id
    return 0


cdef rtError_t read_time(void *handle, uint64_t *time) noexcept nogil:
    cdef Event *event
    lock()
    try:
        event = <Event *>require(handle, state.EVENT)
        if not event:
            return last_code()
        if not event.time or not has_reached(event.stream, event.position):
            return fail(
                codes.EVENT_TIMESTAMP_INVALID, "no stream has reached a record of event %u yet",
                event.base.id
            )
        time[0] = event.time
        return 0
    finally:
        unlock()


cdef api rtError_t rtEventCreateWithFlag(uint64_t *result, uint32_t flags) noexcept nogil:
    if not result:
        return missing("the result")
    if flags > KNOWN_FLAGS:
        return fail(codes.PARAM_INVALID, "0x%x is not a set of event flags", flags)
    lock()
    cdef Object *event = create_here(state.EVENT)
    if event:
        result[0] = event.handle
    unlock()
    return 0 if event else last_code()


cdef api rtError_t rtEventCreate(uint64_t *result) noexcept nogil:
    return rtEventCreateWithFlag(result, RT_EVENT_DEFAULT)


cdef api rtError_t rtEventDestroy(void *event) noexcept nogil:
    return destroy_signal(event, state.EVENT)


cdef api rtError_t rtGetEventID(void *event, uint32_t *id) noexcept nogil:
    return get_id(event, state.EVENT, id)


cdef api rtError_t rtEventRecord(void *event, void *stream) noexcept nogil:
    return signal(state.RECORD, event, state.EVENT, stream, 0)


cdef api rtError_t rtEventReset(void *event, void *stream) noexcept nogil:
    return signal(state.RESET, event, state.EVENT, stream, 0)


cdef api rtError_t rtStreamWaitEvent(void *stream, void *event) noexcept nogil:
    return signal(state.WAIT, event, state.EVENT, stream, 0)


cdef api rtError_t rtEventSynchronize(void *handle) noexcept nogil:
    cdef Event *event
    cdef Model *model
    cdef uint64_t stream, position
    lock()
    try:
        event = <Event *>require(handle, state.EVENT)
        if not event:
            return last_code()
        stream, position = event.stream, event.position
        model = recorder_of(event)
        if model and model.queued_runs and synchronize_event(model.queue, model.queue_position):
            return last_code()
        return synchronize_event(stream, position)
    finally:
        unlock()


cdef api rtError_t rtEventQuery(void *handle) noexcept nogil:
    cdef Event *event
    lock()
    try:
        nudge()
        event = <Event *>require(handle, state.EVENT)
        if not event:
            return last_code()
        if load(&event.fired) and has_reached(event.stream, event.position):
            return 0
        return fail(codes.EVENT_NOT_COMPLETE, "the event has not fired")
    finally:
        unlock()


cdef api rtError_t rtEventGetTimeStamp(uint64_t *time, void *event) noexcept nogil:
    return read_time(event, time) if time else missing("the result")


cdef api rtError_t rtEventElapsedTime(float *milliseconds, void *start, void *end) noexcept nogil:
    cdef uint64_t first = 0
    cdef uint64_t second = 0
    if not milliseconds:
        return missing("the result")
    if read_time(start, &first) or read_time(end, &second):
        return last_code()
    if second < first:
        return fail(codes.EVENT_TIMESTAMP_REVERSAL, "the end event fired before the start event")
    milliseconds[0] = <double>(second - first) / <double>MILLISECOND
    return 0


cdef api rtError_t rtNotifyCreate(int32_t device, uint64_t *result) noexcept nogil:
    return check_device(device) or create_notify(device, result)


cdef rtError_t create_notify(int device, uint64_t *result) noexcept nogil:
    if not result:
        return missing("the result")
    lock()
    cdef Object *context = find(this_thread().context, state.CONTEXT)
    cdef bint in_context = context != NULL and context.device == device
    cdef Object *notify = create(state.NOTIFY, device, context.handle if in_context else 0)
    if notify:
        result[0] = notify.handle
    unlock()
    return 0 if notify else last_code()


cdef api rtError_t rtNotifyDestroy(void *notify) noexcept nogil:
    return destroy_signal(notify, state.NOTIFY)


cdef api rtError_t rtGetNotifyID(void *notify, uint32_t *id) noexcept nogil:
    return get_id(notify, state.NOTIFY, id)


cdef api rtError_t rtNotifyRecord(void *notify, void *stream) noexcept nogil:
    return signal(state.RECORD, notify, state.NOTIFY, stream, 0)


cdef api rtError_t rtNotifyWait(void *notify, void *stream) noexcept nogil:
    return signal(state.WAIT, notify, state.NOTIFY, stream, 0)


cdef api rtError_t rtNotifyWaitWithTimeOut(
    void *notify, void *stream, uint32_t seconds
) noexcept nogil:
    return signal(state.WAIT, notify, state.NOTIFY, stream, seconds)
