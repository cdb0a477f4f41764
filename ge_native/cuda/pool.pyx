# cython: cdivision=True
"""The memory of device arrays. CUDA takes longer to allocate and free than a small model to run."""

from libc.stdint cimport uint64_t

from ge_native.cuda.library cimport CAPTURE_UNSUPPORTED, CUresult, CUstream, check, cu, raise_for
from ge_native.cuda.runners cimport allocate, hand_over, release
from ge_native.driver cimport rtError_t
from ge_native.sim cimport codes
from ge_native.sim.port cimport usleep
from ge_native.sim.state cimport CARD_ALONE

cdef enum:
    UNIT = 512
    STEPS = 8  # a block's room is up to this many times a power of two
    MAX_IDLE = 512 * 1024 * 1024  # bytes
    PATIENCE = 10000  # milliseconds

cdef dict idle = {}  # by device and room, lists of an address and its user
cdef size_t idle_size = 0


cdef size_t room_for(size_t size) noexcept:
    cdef size_t unit = UNIT
    while size // STEPS > unit:
        unit *= 2
    return max((size + unit - 1) // unit, <size_t>1) * unit


cdef rtError_t wait_for_card() noexcept nogil:
    """CUDA refuses this for as long as another thread is capturing."""
    cdef CUresult result = cu.CtxSynchronize()
    cdef int waited = 0
    while result == CAPTURE_UNSUPPORTED and waited < PATIENCE:
        usleep(1000)
        waited += 1
        result = cu.CtxSynchronize()
    return check(result, "cuCtxSynchronize")


cdef int follow(Runner *runner, uintptr_t user) except -1:
    """Have the runner's next work wait for a user's. Asking whether there is any is cheaper."""
    cdef rtError_t code = 0
    if user == ANY_STREAM:
        with nogil:
            code = wait_for_card()
    elif user != NOBODY and cu.StreamQuery(<CUstream>user):
        runner.busy = True
        code = hand_over(runner, <CUstream>user, runner.lanes[0])
    return raise_for(code)


cdef char *take(Runner *runner, size_t size) except NULL:
    """Memory for the runner's next work."""
    global idle_size
    cdef size_t room = room_for(size)
    cdef list blocks = idle.get((runner.device, room))
    cdef uint64_t address = 0
    if blocks:
        address, user = blocks.pop()
        idle_size -= room
        follow(runner, user)
        return <char *>address
    cdef rtError_t code = allocate(runner.device, room, CARD_ALONE, &address)
    if code == codes.MEMORY_ALLOCATION and idle_size:
        empty()
        code = allocate(runner.device, room, CARD_ALONE, &address)
    raise_for(code)
    return <char *>address


cdef void give_back(int device, char *address, size_t size, uintptr_t user) noexcept:
    """When the pool is full, what it holds goes, since that may be of sizes that are over."""
    global idle_size
    cdef size_t room = room_for(size)
    if idle_size + room > MAX_IDLE:
        empty()
    if room > MAX_IDLE:
        release(device, <uint64_t>address, CARD_ALONE)
    else:
        idle.setdefault((device, room), []).append((<uint64_t>address, user))
        idle_size += room


cdef int empty() except -1:
    """CUDA waits for the card's work before it frees."""
    global idle_size
    while idle:
        (device, room), blocks = idle.popitem()
        idle_size -= room * len(blocks)
        for address, _ in blocks:
            release(device, address, CARD_ALONE)
    return 0
