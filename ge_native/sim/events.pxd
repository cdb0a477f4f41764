from libc.stdint cimport uint64_t

from ge_native.driver cimport rtError_t

cdef rtError_t create_notify(int device, uint64_t *result) noexcept nogil
