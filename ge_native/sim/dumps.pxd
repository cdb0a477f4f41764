from ge_native.driver cimport geTaskFailure, rtError_t
from ge_native.sim.state cimport Stream, Task

cdef rtError_t write_dumps(
    Stream *stream, const Task *task, bint after, geTaskFailure *failure
) noexcept nogil
cdef void forget_dumps(Stream *stream) noexcept nogil
