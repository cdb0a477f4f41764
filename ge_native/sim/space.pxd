from libc.stdint cimport uint64_t

from ge_native.sim.state cimport Block, Reach

cdef enum:
    HUGE_PAGE = 2097152

cdef uint64_t page_size

cdef Block *block_around(const void *address) noexcept nogil
cdef Block *take_block(uint64_t size) noexcept nogil
cdef Block *take_card_block(int device, uint64_t size, Reach reach) noexcept nogil
cdef void recycle_block(Block *block) noexcept nogil
