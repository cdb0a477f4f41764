# cython: cdivision=True
"""Allocations and registered host ranges, and the checks of addresses against them."""

from libc.stdint cimport UINT64_MAX, uint32_t
from libc.stdlib cimport realloc
from libc.string cimport memmove
from posix.mman cimport MS_ASYNC, msync

from ge_native.driver cimport GE_HOST_WRITABLE
from ge_native.sim cimport codes, state
from ge_native.sim.core cimport (
    current_context, fail, find, last_code, lock, missing, out_of_memory, setting, sim, this_thread,
    unlock,
)
from ge_native.sim.port cimport add
from ge_native.sim.space cimport (
    HUGE_PAGE, block_around, page_size, recycle_block, take_block, take_card_block,
)

cdef extern from "runtime/mem.h":
    enum:
        RT_MEMORY_TYPE_HOST
        RT_MEMORY_TYPE_DEVICE
        RT_MEMORY_TYPE_SVM
        RT_MEMORYINFO_HBM
        RT_MEMORYINFO_HBM_P2P_NORMAL

    ctypedef struct rtPointerAttributes_t:
        uint32_t memoryType
        uint32_t locationType
        uint32_t deviceID
        uint32_t pageSize

cdef struct HostRange:
    uint64_t start
    uint64_t size
    uint32_t generation  # odd while it is registered
    uint32_t next_free  # an index plus one
    bint writable
    bint captured

cdef Block *live = NULL
cdef Block *discarded[2]  # by era: freed while queued tasks might still use them
cdef HostRange *ranges = NULL
cdef uint32_t range_count = 0
cdef uint32_t range_capacity = 0
cdef uint32_t first_free_range = 0


cdef Block *block_at(const void *address) noexcept nogil:
    cdef Block *block = block_around(address)
    return block if block and <uint64_t>address - block.start < block.size else NULL


cdef Reach reach_of(const void *address) noexcept nogil:
    """A freed block counts too, since the tasks that were queued before may still use it."""
    cdef Block *block = block_around(address) if sim.cards else NULL
    return block.reach if block else state.HOST_ALONE


cdef int card_of(const void *address) noexcept nogil:
    """The card that alone can read an address, or 0."""
    return block_around(address).device if reach_of(address) == state.CARD_ALONE else 0


cdef rtError_t move_bytes(void *target, const void *source, uint64_t size) noexcept nogil:
    """Copy between two ranges that have been checked, wherever they are."""
    cdef int card = card_of(target) or card_of(source)
    if card:
        return sim.cards.copy(card, target, source, size)
    memmove(target, source, size)
    return 0


cdef uint64_t available(int device) noexcept nogil:
    cdef uint64_t limit = setting(state.GE_OPTION_MAX_MEMORY)
    return limit - min(limit, sim.devices[device].bytes)


cdef Block *provide(int device, uint64_t size, MemoryKind kind) noexcept nogil:
    if device >= state.FIRST_CARD:
        return take_card_block(
            device, size, state.CARD_ALONE if kind == state.DEVICE_MEMORY else state.HOST_AND_CARD
        )
    if kind != state.PINNED_MEMORY and size > available(device):
        fail(
            codes.MEMORY_ALLOCATION, "%lu bytes were asked for, but device %d has %lu free",
            size, device, available(device)
        )
        return NULL
    cdef Block *block = take_block(size)
    if not block:
        fail(codes.MEMORY_ALLOCATION, "the host cannot provide %lu bytes", size)
    return block


cdef Block *allocate(uint64_t size, MemoryKind kind) noexcept nogil:
    global live
    cdef state.Context *context = current_context()
    if not context:
        return NULL
    cdef int device = context.base.device
    if size == 0:
        fail(codes.PARAM_INVALID, "an allocation cannot be of 0 bytes")
        return NULL
    cdef Block *block = provide(device, size, kind)
    if not block:
        return NULL
    block.size = size
    block.kind = kind
    block.captured = False
    block.previous = NULL
    block.device = device
    block.context = context.base.handle
    block.next = live
    if live:
        live.previous = block
    live = block
    if kind != state.PINNED_MEMORY:
        sim.devices[device].bytes += size
    sim.allocations += 1
    sim.bytes += size
    return block


cdef void discard(Block *block) noexcept nogil:
    """Free a block. Its bytes stay as they are until the tasks that are queued now have run."""
    global live
    if block.previous:
        block.previous.next = block.next
    else:
        live = block.next
    if block.next:
        block.next.previous = block.previous
    if block.kind != state.PINNED_MEMORY:
        sim.devices[block.device].bytes -= block.size
    sim.allocations -= 1
    sim.bytes -= block.size
    if block.captured:
        add(&sim.memory_epoch, 1)
    block.size = 0
    block.next = discarded[sim.era]
    discarded[sim.era] = block
    free_discarded()


cdef void free_discarded() noexcept nogil:
    """Ending an era sets the tasks so far apart, so that streams need never be all empty."""
    cdef Block *block
    while sim.queued_tasks[not sim.era] == 0:
        while discarded[not sim.era]:
            block = discarded[not sim.era]
            discarded[not sim.era] = block.next
            recycle_block(block)
        if not discarded[sim.era]:
            return
        sim.era = not sim.era


cdef void discard_staged(Block *first) noexcept nogil:
    cdef Block *block
    while first:
        block = first
        first = block.next_staged
        discard(block)


cdef void discard_owned(int device, uint64_t context) noexcept nogil:
    """Free what was allocated in a context, or on the whole device if the context is 0."""
    cdef Block *following = live
    cdef Block *block
    while following:
        block = following
        following = block.next
        if block.device == device and block.kind != state.STAGED_MEMORY:
            if context == 0 or block.context == context:
                discard(block)


cdef HostRange *range_around(const void *address, uint64_t size, int use) noexcept nogil:
    cdef HostRange *candidate
    cdef uint64_t offset
    cdef uint32_t index
    for index in range(range_count):
        candidate = &ranges[index]
        offset = <uint64_t>address - candidate.start
        if candidate.generation & 1 and offset < candidate.size and size <= candidate.size - offset:
            if candidate.writable or not use & WRITE:
                return candidate
    return NULL


cdef bint is_device_address(const void *address) noexcept nogil:
    cdef Block *block = block_at(address)
    if block and block.kind != state.PINNED_MEMORY:
        return True
    return range_around(address, 1, READ) != NULL


cdef rtError_t check_in_block(
    const char *what, Block *block, const void *address, uint64_t size, int use
) noexcept nogil:
    cdef uint64_t offset = <uint64_t>address - block.start
    if size > block.size - offset:
        return fail(
            codes.PARAM_INVALID,
            "%s: %lu bytes at offset %lu run past the end of the %lu-byte allocation at 0x%lx",
            what, size, offset, block.size, block.start
        )
    if use & BY_HOST and block.reach == state.CARD_ALONE:
        return fail(codes.PARAM_INVALID, "%s: %p is on a card, not on the host", what, address)
    if use & CAPTURE:
        block.captured = True
    return 0


cdef rtError_t check_device_range(
    const char *what, const void *address, uint64_t size, int use
) noexcept nogil:
    if size == 0:
        return 0
    if not address:
        return missing(what)
    cdef Block *block = block_at(address)
    if block != NULL and (block.kind != state.PINNED_MEMORY or use & ANY_KIND):
        return check_in_block(what, block, address, size, use)
    cdef HostRange *registered = range_around(address, size, use)
    if registered:
        if use & CAPTURE:
            registered.captured = True
        return 0
    cdef const char *problem = "are not in live device memory"
    if range_around(address, size, READ):
        problem = "are in host memory that is registered read-only"
    elif range_around(address, 1, READ):
        problem = "run past the end of a registered host range"
    return fail(codes.PARAM_INVALID, "%s: %lu bytes at %p %s", what, size, address, problem)


cdef rtError_t check_host_range(
    const char *what, const void *address, uint64_t size, int use
) noexcept nogil:
    """Of memory that it did not allocate, the simulator can only tell whether it is mapped."""
    if size == 0:
        return 0
    if not address:
        return missing(what)
    cdef Block *block = block_at(address)
    if block:
        return check_in_block(what, block, address, size, use | BY_HOST)
    if block_around(address):
        return fail(codes.PARAM_INVALID, "%s: %p is freed, or past an allocation", what, address)
    cdef uint64_t lead = <uint64_t>address % page_size
    if size > UINT64_MAX - page_size - <uint64_t>address or msync(
        <char *>address - lead, lead + size, MS_ASYNC
    ):
        return fail(codes.PARAM_INVALID, "%s: %lu bytes at %p are not mapped", what, size, address)
    return 0


cdef rtError_t allocate_for_caller(void **address, uint64_t size, MemoryKind kind) noexcept nogil:
    if not address:
        return missing("the result")
    lock()
    cdef Block *block = allocate(size, kind)
    if block:
        address[0] = <void *>block.start
    unlock()
    return 0 if block else last_code()


cdef rtError_t free_for_caller(void *address, MemoryKind kind) noexcept nogil:
    cdef Block *block
    if not address:
        return missing("the address")
    lock()
    try:
        block = block_at(address)
        if not block or block.start != <uint64_t>address:
            return fail(
                codes.MEMORY_FREE,
                "%p is not the start of a live allocation; it may have been freed already", address
            )
        if block.kind != kind:
            return fail(
                codes.INVALID_MEMORY_TYPE,
                "%p is another kind of memory; free it with the call that matches its allocation",
                address
            )
        discard(block)
        return 0
    finally:
        unlock()


cdef api rtError_t rtMalloc(void **address, uint64_t size, uint32_t _type) noexcept nogil:
    return allocate_for_caller(address, size, state.DEVICE_MEMORY)


cdef api rtError_t rtMallocCached(void **address, uint64_t size, uint32_t _type) noexcept nogil:
    return allocate_for_caller(address, size, state.DEVICE_MEMORY)


cdef api rtError_t rtFree(void *address) noexcept nogil:
    return free_for_caller(address, state.DEVICE_MEMORY)


cdef api rtError_t rtMallocHost(void **address, uint64_t size) noexcept nogil:
    return allocate_for_caller(address, size, state.PINNED_MEMORY)


cdef api rtError_t rtFreeHost(void *address) noexcept nogil:
    return free_for_caller(address, state.PINNED_MEMORY)


cdef api rtError_t rtMemAllocManaged(void **address, uint64_t size, uint32_t _type) noexcept nogil:
    return allocate_for_caller(address, size, state.MANAGED_MEMORY)


cdef api rtError_t rtMemFreeManaged(void *address) noexcept nogil:
    return free_for_caller(address, state.MANAGED_MEMORY)


cdef rtError_t check_owner(const void *address) noexcept nogil:
    """Whether the kernels of this thread's device can reach an address."""
    cdef state.Object *context = find(this_thread().context, state.CONTEXT)
    cdef int card = context.device if context and state.on_card(context) else 0
    if context and card_of(address) != card and reach_of(address) != state.HOST_AND_CARD:
        return fail(codes.PARAM_INVALID, "%p is in the memory of another device", address)
    return 0


cdef api rtError_t rtFlushCache(void *address, size_t size) noexcept nogil:
    """The host's caches are coherent, which leaves only the range to check."""
    lock()
    cdef rtError_t code = check_device_range("the range", address, size, ANY_KIND)
    if size and not code:
        code = check_owner(address)
    unlock()
    return code


cdef api rtError_t rtInvalidCache(void *address, size_t size) noexcept nogil:
    return rtFlushCache(address, size)


cdef api rtError_t rtMemGetInfoEx(uint32_t pool, size_t *spare, size_t *total) noexcept nogil:
    if not spare or not total:
        return missing("a result")
    if pool > RT_MEMORYINFO_HBM_P2P_NORMAL:
        return fail(codes.INVALID_MEMORY_TYPE, "there is no memory pool %u", pool)
    lock()
    cdef state.Context *context = current_context()
    cdef rtError_t code = 0 if context else last_code()
    if context and state.on_card(&context.base):
        code = sim.cards.memory_info(context.base.device, spare, total)
    elif context:
        spare[0] = available(context.base.device)
        total[0] = setting(state.GE_OPTION_MAX_MEMORY)
    unlock()
    return code


cdef api rtError_t rtMemGetInfo(size_t *spare, size_t *total) noexcept nogil:
    return rtMemGetInfoEx(RT_MEMORYINFO_HBM, spare, total)


cdef api rtError_t rtPointerGetAttributes(
    rtPointerAttributes_t *attributes, const void *address
) noexcept nogil:
    if not attributes or not address:
        return missing("the result or the address")
    lock()
    cdef Block *block = block_at(address)
    cdef bint on_device = block != NULL and block.kind != state.PINNED_MEMORY
    attributes.locationType = RT_MEMORY_TYPE_DEVICE if on_device else RT_MEMORY_TYPE_HOST
    attributes.memoryType = attributes.locationType
    if block and block.kind == state.MANAGED_MEMORY:
        attributes.memoryType = RT_MEMORY_TYPE_SVM
    attributes.deviceID = state.device_number(block.device) if block else 0
    attributes.pageSize = <uint64_t>HUGE_PAGE if block and block.size >= HUGE_PAGE else page_size
    unlock()
    return 0


cdef HostRange *take_range() noexcept nogil:
    global ranges, range_count, range_capacity, first_free_range
    cdef HostRange *taken
    if first_free_range:
        taken = &ranges[first_free_range - 1]
        first_free_range = taken.next_free
        return taken
    if range_count == range_capacity:
        taken = <HostRange *>realloc(ranges, (2 * range_capacity + 64) * sizeof(HostRange))
        if not taken:
            return NULL
        ranges = taken
        range_capacity = 2 * range_capacity + 64
    taken = &ranges[range_count]
    taken.generation = 0
    range_count += 1
    return taken


cdef api rtError_t geHostRegister(
    const void *host, uint64_t size, uint32_t access, void **address, uint64_t *handle
) noexcept nogil:
    if not address or not handle or (size and not host):
        return missing("the memory or a result")
    if access > GE_HOST_WRITABLE or size > UINT64_MAX - <uint64_t>host:
        return fail(codes.PARAM_INVALID, "%lu bytes with access %u are not a range", size, access)
    lock()
    cdef HostRange *taken = take_range()
    if taken:
        taken.start = <uint64_t>host
        taken.size = size
        taken.generation += 1
        taken.writable = access
        taken.captured = False
        sim.host_ranges += 1
        address[0] = <void *>host
        handle[0] = <uint64_t>taken.generation << 32 | <uint64_t>(taken - ranges)
    unlock()
    return 0 if taken else out_of_memory()


cdef api rtError_t geHostUnregister(uint64_t handle) noexcept nogil:
    global first_free_range
    cdef uint32_t index = <uint32_t>handle
    cdef uint32_t generation = handle >> 32
    lock()
    cdef bint found = (
        generation & 1 and index < range_count and ranges[index].generation == generation
    )
    if found:
        ranges[index].generation += 1
        ranges[index].next_free = first_free_range
        first_free_range = index + 1
        sim.host_ranges -= 1
        if ranges[index].captured:
            add(&sim.memory_epoch, 1)
    unlock()
    return 0 if found else fail(codes.INVALID_HANDLE, "0x%lx is not a registered range", handle)
