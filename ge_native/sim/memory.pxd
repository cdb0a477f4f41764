from libc.stdint cimport uint64_t

from ge_native.driver cimport rtError_t
from ge_native.sim.state cimport Block, MemoryKind, Reach

cdef enum Use:
    READ = 0
    WRITE = 1
    CAPTURE = 2  # a model is going to refer to the range
    ANY_KIND = 4  # pinned host memory will do
    BY_HOST = 8  # the host is going to use the range in place, so a card's memory will not do

cdef Reach reach_of(const void *address) noexcept nogil
cdef int card_of(const void *address) noexcept nogil
cdef rtError_t move_bytes(void *target, const void *source, uint64_t size) noexcept nogil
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
