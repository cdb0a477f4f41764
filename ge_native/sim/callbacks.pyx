"""Host functions on streams, which run on the thread that has subscribed to the stream."""

from libc.stdint cimport UINT64_MAX, int32_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc

from ge_native.driver cimport rtError_t
from ge_native.sim cimport codes, state
from ge_native.sim.core cimport (
    fail, find, last_code, lock, missing, next_live, out_of_memory, this_thread, unlock,
)
from ge_native.sim.port cimport MILLISECOND, now, pthread_self, thread_id
from ge_native.sim.queues cimport Report, add_duty, await_news, nudge, queues, review_blocked
from ge_native.sim.state cimport Callback, Stream, Task, c_bool, rtCallback_t
from ge_native.sim.streams cimport open_stream, submit
from ge_native.sim.tasks cimport new_task


cdef bint is_this_thread(uint64_t subscriber) noexcept nogil:
    return subscriber == pthread_self() or subscriber == thread_id()


cdef bint has_subscription() noexcept nogil:
    cdef uint32_t cursor = 0
    cdef Stream *stream = <Stream *>next_live(state.STREAM, &cursor)
    while stream and not (stream.subscribed and is_this_thread(stream.subscriber)):
        stream = <Stream *>next_live(state.STREAM, &cursor)
    return stream != NULL


cdef Report *take_report() noexcept nogil:
    cdef Report **link = &queues.reports
    cdef Report *previous = NULL
    while link[0] and not is_this_thread(link[0].subscriber):
        previous = link[0]
        link = &previous.next
    cdef Report *due = link[0]
    if due:
        link[0] = due.next
        if queues.last_report == due:
            queues.last_report = previous
    return due


cdef void serve(Report *due) noexcept nogil:
    cdef state.Thread *thread = this_thread()
    cdef bint outermost = not thread.in_callback
    add_duty(outermost)
    thread.in_callback = True
    unlock()
    due.callback.function(due.callback.user_data)
    lock()
    thread.in_callback = not outermost
    add_duty(-1 if outermost else 0)
    cdef Stream *stream = <Stream *>find(due.stream, state.STREAM)
    if stream and stream.completed + 1 == due.position:
        stream.first.task.of.callback.finished = True
    free(due)
    review_blocked()


cdef rtError_t subscribe(uint64_t subscriber, void *handle, bint wanted) noexcept nogil:
    cdef Stream *stream
    lock()
    try:
        stream = open_stream(handle)
        if not stream:
            return last_code()
        if wanted and stream.subscribed:
            return fail(codes.STREAM_SUBSCRIBE, "stream %u has a subscriber", stream.base.id)
        if not wanted and (not stream.subscribed or stream.subscriber != subscriber):
            return fail(
                codes.STREAM_SUBSCRIBE, "the thread is not subscribed to stream %u", stream.base.id
            )
        stream.subscribed = wanted
        stream.subscriber = subscriber
        return 0
    finally:
        unlock()


cdef api rtError_t rtSubscribeReport(uint64_t subscriber, void *stream) noexcept nogil:
    return subscribe(subscriber, stream, True)


cdef api rtError_t rtUnSubscribeReport(uint64_t subscriber, void *stream) noexcept nogil:
    return subscribe(subscriber, stream, False)


cdef api rtError_t rtCallbackLaunch(
    rtCallback_t function, void *user_data, void *handle, c_bool blocks
) noexcept nogil:
    cdef Task task = new_task(state.CALLBACK)
    cdef Stream *stream
    if not function:
        return missing("the callback")
    task.of.callback = Callback(function, user_data, blocks, False)
    lock()
    try:
        stream = open_stream(handle)
        if not stream:
            return last_code()
        if not stream.subscribed:
            return fail(
                codes.STREAM_NO_CB_REG, "stream %u has no subscriber; call rtSubscribeReport",
                stream.base.id
            )
        task.owned = malloc(sizeof(Report))
        return submit(stream, &task) if task.owned else out_of_memory()
    finally:
        unlock()


cdef api rtError_t rtProcessReport(int32_t milliseconds) noexcept nogil:
    cdef uint64_t deadline = UINT64_MAX
    cdef uint64_t time
    cdef Report *due
    if milliseconds < -1:
        return fail(codes.PARAM_INVALID, "a timeout cannot be %d ms", milliseconds)
    if milliseconds >= 0:
        deadline = now() + <uint64_t>milliseconds * MILLISECOND
    lock()
    try:
        due = take_report()
        while not due:
            if not has_subscription():
                return fail(codes.THREAD_SUBSCRIBE, "this thread is not subscribed to any stream")
            if not nudge():
                time = now()
                if time >= deadline:
                    return fail(codes.REPORT_TIMEOUT, "no callback was due in %d ms", milliseconds)
                await_news(deadline - time)
            due = take_report()
        while due:
            serve(due)
            due = take_report()
        return 0
    finally:
        unlock()
