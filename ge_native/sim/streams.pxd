from ge_native.driver cimport rtError_t
from ge_native.sim.state cimport Stream, Task

cdef Stream *open_stream(const void *handle) noexcept nogil
cdef rtError_t submit(Stream *stream, Task *task) noexcept nogil
cdef rtError_t issue(const void *stream, Task *task) noexcept nogil
cdef rtError_t close_stream(Stream *stream) noexcept nogil
