from libc.stdint cimport int64_t, uint64_t

from ge_native.driver cimport rtError_t

cdef struct Buffer:  # the caller's array for an input or output
    char *data
    size_t size
    int rank
    const int64_t *shape
    bint on_device
    char *place  # in the feature map, for a courier
    uint64_t host_range  # 0 unless it is registered


cdef class Courier:
    # All of a run lies between these two.
    cdef int begin(self) except -1
    cdef void end(self) noexcept
    # These fill in the buffer, and return what keeps its memory alive. `borrow` returns None for a
    # value that is not on a device, and is given the `shape` that an output needs.
    cdef object borrow(self, value, port, tuple shape, Buffer *buffer)
    cdef object new_output(self, dtype, int rank, const int64_t *dims, Buffer *buffer)
    # Before and after the model's execution.
    cdef rtError_t send(self, const Buffer *buffers, size_t inputs, size_t count) noexcept nogil
    cdef void receive(self, const Buffer *outputs, size_t count) noexcept nogil
