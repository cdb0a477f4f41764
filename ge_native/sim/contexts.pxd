from libc.stdint cimport uint32_t, uint64_t

from ge_native.driver cimport rtError_t

# Each takes a device that has been checked.
cdef rtError_t set_device(int index) noexcept nogil
cdef rtError_t reset_device(int index) noexcept nogil
cdef rtError_t create_context(uint64_t *result, uint32_t mode, int device) noexcept nogil
