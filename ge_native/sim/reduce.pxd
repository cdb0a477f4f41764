from libc.stdint cimport uint32_t

from ge_native.driver cimport rtError_t
from ge_native.sim.state cimport Transfer

cdef rtError_t check_reduction(uint32_t kind, uint32_t data_type, size_t size) noexcept nogil
cdef void reduce(const Transfer *transfer) noexcept nogil
