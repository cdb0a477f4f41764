# cython: cdivision=True
"""The address space of device memory. Every function here is called with the lock held.

A freed block keeps its addresses, which only another block can get, and its record lies elsewhere.
So a kernel that follows a stale address spoils device data at worst, as it would on a card, and
never the host's heap. Large blocks give their pages back.
"""

from libc.stdlib cimport calloc, free
from posix.mman cimport (
    MADV_DONTNEED, MADV_HUGEPAGE, MADV_NOHUGEPAGE, MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE,
    PROT_READ, PROT_WRITE, madvise, mmap, munmap,
)

from ge_native.sim cimport state
from ge_native.sim.core cimport out_of_memory, sim
from ge_native.sim.port cimport tdelete, tfind, tsearch

cdef extern from "<unistd.h>" nogil:
    int getpagesize()

cdef enum:
    ALIGNMENT = 512
    LARGE = 131072  # from here on, a block has a mapping of its own
    CHUNK = 1048576  # and the others are cut from one of these
    ADDRESS_BITS = 56
    STEPS = 8  # a block's room is up to this many times a power of two
    SIZE_CLASSES = ADDRESS_BITS * STEPS

page_size = getpagesize()
cdef void *tree = NULL  # all blocks by address
cdef Block *spare[SIZE_CLASSES]
cdef uint64_t chunk_next = 0
cdef uint64_t chunk_end = 0


cdef int order_blocks(const void *a, const void *b) noexcept nogil:
    """Blocks that overlap are equal, so a block of one byte finds the one around it."""
    cdef const Block *left = <const Block *>a
    cdef const Block *right = <const Block *>b
    if left.start < right.start:
        return -1 if right.start - left.start >= left.room else 0
    return 1 if left.start - right.start >= right.room else 0


cdef Block *block_around(const void *address) noexcept nogil:
    """The block, live or not, whose room holds an address."""
    cdef Block key
    key.start = <uint64_t>address
    key.room = 1
    cdef Block **node = <Block **>tfind(&key, &tree, order_blocks)
    return node[0] if node else NULL


cdef int size_class(uint64_t size, uint64_t *room) noexcept nogil:
    cdef uint64_t unit = ALIGNMENT
    cdef int first = 0
    while size > STEPS * unit:
        unit *= 2
        first += STEPS
    room[0] = (size + unit - 1) // unit * unit
    return first + room[0] // unit - 1


cdef inline uint64_t mapped_size(uint64_t room) noexcept nogil:
    """One page more, so that reading a little past the end is as harmless as elsewhere."""
    return (room + page_size - 1) // page_size * page_size + page_size


cdef void *map_pages(uint64_t size) noexcept nogil:
    if sim.map_pages:
        return sim.map_pages(size)
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)


cdef uint64_t map_room(uint64_t room) noexcept nogil:
    cdef uint64_t size = mapped_size(room)
    cdef uint64_t slack = <uint64_t>HUGE_PAGE if room >= HUGE_PAGE else 0
    cdef char *mapping = <char *>map_pages(size + slack)
    if mapping == MAP_FAILED:
        return 0
    cdef uint64_t lead = -<uint64_t>mapping % slack if slack else 0
    if lead:
        munmap(mapping, lead)
    if slack:
        munmap(mapping + lead + size, slack - lead)
    return <uint64_t>mapping + lead


cdef uint64_t cut_room(uint64_t room) noexcept nogil:
    global chunk_next, chunk_end
    if room > chunk_end - chunk_next:
        chunk_next = map_room(CHUNK)
        chunk_end = chunk_next + CHUNK if chunk_next else 0
    if not chunk_next:
        return 0
    chunk_next += room
    return chunk_next - room


cdef Block *new_block(uint64_t room) noexcept nogil:
    cdef Block *block = <Block *>calloc(1, sizeof(Block))
    if not block:
        return NULL
    block.room = room
    block.start = map_room(room) if room >= LARGE else cut_room(room)
    if block.start and tsearch(block, &tree, order_blocks):
        return block
    if block.start and room >= LARGE:
        munmap(<void *>block.start, mapped_size(room))
    free(block)
    return NULL


cdef void unmap_spare_blocks() noexcept nogil:
    """The last resort, when the host limits the address space."""
    cdef Block *block
    cdef int index
    for index in range(<int>SIZE_CLASSES):
        while spare[index] and spare[index].room >= LARGE:
            block = spare[index]
            spare[index] = block.next
            tdelete(block, &tree, order_blocks)
            munmap(<void *>block.start, mapped_size(block.room))
            free(block)


cdef Block *take_block(uint64_t size) noexcept nogil:
    """A block for at least one byte, or null. A tail keeps small pages, which wastes no memory."""
    cdef uint64_t room
    if size >> ADDRESS_BITS:
        return NULL
    cdef int index = size_class(size, &room)
    cdef Block *block = spare[index]
    if block:
        spare[index] = block.next
    else:
        block = new_block(room)
    if not block:
        unmap_spare_blocks()
        block = new_block(room)
    cdef uint64_t head = size // HUGE_PAGE * HUGE_PAGE
    if block and head:
        madvise(<void *>block.start, head, MADV_HUGEPAGE)
        madvise(<void *>(block.start + head), room - head, MADV_NOHUGEPAGE)
    return block


cdef Block *take_card_block(int device, uint64_t size, Reach reach) noexcept nogil:
    """A block of a card's memory, or of host memory pinned for it. Null means `fail` was called.

    CUDA keeps its addresses apart from the host's, so one tree holds both.
    """
    cdef uint64_t start
    if sim.cards.allocate(device, size, reach, &start):
        return NULL
    cdef Block *block = <Block *>calloc(1, sizeof(Block))
    if block:
        block.start = start
        block.room = size
        block.reach = reach
        if tsearch(block, &tree, order_blocks):
            return block
    free(block)
    sim.cards.free(device, start, reach)
    out_of_memory()
    return NULL


cdef void recycle_block(Block *block) noexcept nogil:
    if block.reach != state.HOST_ALONE:
        tdelete(block, &tree, order_blocks)
        sim.cards.free(block.device, block.start, block.reach)
        free(block)
        return
    cdef uint64_t room
    cdef int index = size_class(block.room, &room)
    if room >= LARGE:
        madvise(<void *>block.start, room, MADV_DONTNEED)
    block.next = spare[index]
    spare[index] = block
