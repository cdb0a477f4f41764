from libc.stdint cimport uint32_t, uint64_t

from ge_native.driver cimport geTaskFailure, rtError_t
from ge_native.sim.state cimport Callback, Event, Model, Stream, Task

# A callback that its stream has reached.
cdef struct Report:
    Callback callback
    uint64_t subscriber
    uint64_t stream
    uint64_t position
    Report *next

cdef struct Queues:
    uint32_t running  # streams and callbacks that a thread is busy with
    uint32_t stalled_runs  # of those, the ones that wait in a model, or for one
    uint32_t stalled_callbacks  # and the callbacks that wait for a stream
    Report *reports
    Report *last_report

cdef Queues queues

cdef uint64_t hostile_priority(uint64_t seed, uint64_t index) noexcept nogil
cdef bint take_signal(Event *event) noexcept nogil
cdef Model *recorder_of(const Event *event) noexcept nogil
cdef void describe_wait(geTaskFailure *failure, Stream *stream, const Task *task) noexcept nogil
cdef rtError_t enqueue(Stream *stream, const Task *task) noexcept nogil
cdef void add_duty(int change) noexcept nogil
cdef uint32_t begin_stall() noexcept nogil
cdef void end_stall(uint32_t duties) noexcept nogil
cdef bint review_blocked() noexcept nogil
cdef bint nudge() noexcept nogil
cdef void await_news(uint64_t limit) noexcept nogil
cdef bint has_reached(uint64_t stream, uint64_t position) noexcept nogil
cdef rtError_t drain(uint64_t stream, uint64_t position) noexcept nogil
cdef rtError_t synchronize(uint64_t stream, uint64_t position) noexcept nogil
cdef rtError_t synchronize_event(uint64_t stream, uint64_t position) noexcept nogil
