from libc.stdint cimport uint64_t

from ge_native.driver cimport rtError_t
from ge_native.sim.state cimport Block, MemoryKind

cdef enum Use:
    READ = 0
    WRITE = 1
    CAPTURE = 2  # a model is going to refer to the range
    ANY_KIND = 4  # pinned host memory will do

cdef Block *allocate(uint64_t size, MemoryKind kind) noexcept nogil
cdef void discard(Block *block) noexcept nogil
cdef void discard_staged(Block *first) noexcept nogil
cdef void discard_owned(int device, uint64_t context) noexcept nogil
cdef void free_discarded() noexcept nogil
cdef bint is_device_address(const void *address) noexcept nogil
cdef rtError_t check_device_range(
    const char *what, const void *address, uint64_t size, int use
) noexcept nogil
cdef rtError_t check_host_range(
    const char *what, const void *address, uint64_t size, int use
) noexcept nogil
