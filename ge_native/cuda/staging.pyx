# cython: cdivision=True
"""The work that only the host can do, on copies of a card's memory."""

from libc.stdlib cimport free, malloc
from libc.string cimport memcmp, memcpy, memmove
from posix.stdlib cimport posix_memalign

from ge_native.cuda.library cimport blame_latest
from ge_native.cuda.runners cimport copy
from ge_native.sim cimport state
from ge_native.sim.branches cimport decide
from ge_native.sim.core cimport last_code, lock, out_of_memory, unlock
from ge_native.sim.memory cimport card_of
from ge_native.sim.reduce cimport reduce
from ge_native.sim.space cimport block_around
from ge_native.sim.tasks cimport run_kernel

cdef extern from "runtime/base.h":
    ctypedef struct rtLabelDevInfo:
        pass

cdef enum:
    ALIGNMENT = 512  # that of an allocation
    ARG_ALIGNMENT = 4  # an AI CPU kernel's addresses follow a head of 20 bytes
    WORD = 8
    STRIDE = 256
    LARGEST_TABLE = 65536  # bytes of an allocation that is searched for further addresses

# The host's copy of an allocation that a kernel can reach from its args.
cdef struct Mirror:
    Mirror *next
    uint64_t start
    uint64_t size
    char *data
    char *before
    bint searched


cdef rtError_t move(void *target, const void *source, uint64_t size) noexcept nogil:
    lock()
    cdef int card = card_of(target) or card_of(source)
    unlock()
    if card:
        return copy(card, target, source, size)
    if size:
        memmove(target, source, size)
    return 0


cdef void *fetch(const void *source, uint64_t size) noexcept nogil:
    """A copy on the host, for the caller to free."""
    cdef void *data = NULL
    if posix_memalign(&data, ALIGNMENT, size + WORD):
        out_of_memory()
        return NULL
    if move(data, source, size):
        free(data)
        return NULL
    return data


cdef rtError_t reduce_on_host(const Transfer *transfer) noexcept nogil:
    cdef Transfer local = transfer[0]
    local.target = fetch(transfer.target, transfer.size)
    local.source = fetch(transfer.source, transfer.size) if local.target else NULL
    if local.source:
        reduce(&local)
    cdef rtError_t code = (
        move(transfer.target, local.target, transfer.size) if local.source else last_code()
    )
    free(local.target)
    free(<void *>local.source)
    return code


cdef rtError_t decide_on_host(
    Model *model, const Task *task, Destination *destination, geTaskFailure *failure
) noexcept nogil:
    cdef Task local = task[0]
    cdef state.Branch *branch = &local.of.branch
    if not branch.left:
        return decide(model, task, destination, failure)
    cdef uint64_t left_size = branch.width
    cdef uint64_t right_size = branch.width if branch.right else 0
    if task.kind == state.SWITCH_N:  # whose rows are the task's own
        left_size, right_size = branch.width * branch.immediate, 0
    elif task.kind == state.GOTO_INDEX:
        right_size = branch.count * sizeof(rtLabelDevInfo)
    cdef void *left = fetch(branch.left, left_size)
    cdef void *right = fetch(branch.right, right_size) if left else NULL
    branch.left = left
    if right_size:
        branch.right = right
    cdef rtError_t code = (
        decide(model, &local, destination, failure) if right else blame_latest(failure)
    )
    free(left)
    free(right)
    return code


cdef rtError_t redirect(uint64_t *address, Mirror **mirrors) noexcept nogil:
    """If a word is an address on a card, make it that of the same byte in a mirror."""
    lock()
    cdef state.Block *block = block_around(<void *>address[0])
    cdef uint64_t start = block.start if block and block.reach == state.CARD_ALONE else 0
    cdef uint64_t size = block.room if start else 0
    unlock()
    if not start:
        return 0
    cdef Mirror *mirror = mirrors[0]
    while mirror and mirror.start != start:
        mirror = mirror.next
    if not mirror:
        mirror = <Mirror *>malloc(sizeof(Mirror) + size)
        if not mirror:
            return out_of_memory()
        mirror[0] = Mirror(
            mirrors[0], start, size, <char *>fetch(<void *>start, size), <char *>(mirror + 1), False
        )
        mirrors[0] = mirror
        if not mirror.data:
            return last_code()
        memcpy(mirror.before, mirror.data, size)
    address[0] += <uint64_t>mirror.data - start
    return 0


cdef rtError_t redirect_args(char *args, uint64_t size, Mirror **mirrors) noexcept nogil:
    cdef uint64_t offset = 0
    cdef uint64_t word
    while offset + WORD <= size:
        memcpy(&word, args + offset, WORD)
        if redirect(&word, mirrors):
            return last_code()
        if memcmp(&word, args + offset, WORD):
            memcpy(args + offset, &word, WORD)
            offset += WORD
        else:
            offset += ARG_ALIGNMENT
    return 0


cdef inline size_t table_length(const Mirror *mirror) noexcept nogil:
    return mirror.size // WORD if mirror.size <= LARGEST_TABLE else 0


cdef rtError_t redirect_tables(Mirror **mirrors) noexcept nogil:
    cdef Mirror *mirror = mirrors[0]
    cdef size_t index
    while mirror:
        if mirror.searched:
            mirror = mirror.next
            continue
        mirror.searched = True
        for index in range(table_length(mirror)):
            if redirect(<uint64_t *>mirror.data + index, mirrors):
                return last_code()
        mirror = mirrors[0]
    return 0


cdef void restore_table(const Mirror *table, const Mirror *mirrors) noexcept nogil:
    """Make the addresses in a mirror the card's again."""
    cdef uint64_t *words = <uint64_t *>table.data
    cdef const Mirror *mirror
    cdef size_t index
    for index in range(table_length(table)):
        mirror = mirrors
        while mirror and words[index] - <uint64_t>mirror.data >= mirror.size:
            mirror = mirror.next
        if mirror:
            words[index] += mirror.start - <uint64_t>mirror.data


cdef rtError_t write_changes(const Mirror *mirror) noexcept nogil:
    """Only what has changed goes back, since other streams may be writing the rest."""
    cdef uint64_t at = 0
    cdef uint64_t start, end
    while at < mirror.size:
        if mirror.size - at >= STRIDE and not memcmp(mirror.data + at, mirror.before + at, STRIDE):
            at += STRIDE
            continue
        while at < mirror.size and mirror.data[at] == mirror.before[at]:
            at += 1
        start = end = at
        while at < mirror.size and at - end < WORD:
            at += 1
            if mirror.data[at - 1] != mirror.before[at - 1]:
                end = at
        if move(<void *>(mirror.start + start), mirror.data + start, end - start):
            return last_code()
    return 0


cdef rtError_t run_on_host(const Function *function, Launch launch, Core *core) noexcept nogil:
    """Run a host kernel. Nothing says which words of its args are addresses, or how far it reaches
    from them, so it gets a copy of every allocation that one of them leads to."""
    cdef Mirror *mirrors = NULL
    cdef Mirror *mirror
    cdef char *args = <char *>fetch(launch.args, launch.args_size)
    cdef rtError_t code
    if not args or redirect_args(args, launch.args_size, &mirrors) or redirect_tables(&mirrors):
        code = blame_latest(&core.failure)
    else:
        launch.args = args
        code = run_kernel(function, &launch, core)
        mirror = mirrors
        while mirror:
            restore_table(mirror, mirrors)
            if write_changes(mirror):
                code = code or blame_latest(&core.failure)
            mirror = mirror.next
    while mirrors:
        mirror = mirrors
        mirrors = mirror.next
        free(mirror.data)
        free(mirror)
    free(args)
    return code
