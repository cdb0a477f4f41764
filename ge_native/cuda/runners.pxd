from libc.stdint cimport uint32_t, uint64_t

from ge_native.cuda.library cimport CUevent, CUgraphExec, CUstream
from ge_native.driver cimport rtError_t
from ge_native.kernel_abi cimport geFault
from ge_native.sim.state cimport Model, Reach

cdef enum:
    LANES = 16

cdef struct Events:
    CUevent *items
    size_t count

# A piece that has run before.
cdef struct Graph:
    Graph *next  # in the order of use, the latest first
    CUgraphExec launchable  # null until it is captured
    uint32_t patience  # the eager runs between two captures that fail
    uint32_t eager_runs  # since the latest
    bint profiled
    size_t size
    char *steps

cdef struct Copy:
    void *target
    const void *source
    size_t size

# CUDA streams and what goes with them. A model keeps one, and anything else borrows one.
cdef struct Runner:
    Runner *next
    int device
    CUstream lanes[LANES]  # the first always exists, and the others start and end in it
    CUevent fork
    CUevent handover  # recorded and awaited at once
    Events records
    Events stamps
    geFault *fault
    # The piece: the steps that have been deferred
    char *steps
    size_t size
    size_t capacity
    size_t work_count
    bint busy  # the first lane has work that nobody has waited for
    # For a model
    bint keeps_graphs
    Graph *graphs
    bint has_run
    bint profiled
    const Copy *last_copies  # to follow the run, before the host waits for it
    size_t last_copy_count

cdef uint64_t frees

# These need the card's context to be current. Null means that `fail` has been called.
cdef Runner *borrow_runner(int device) noexcept nogil
cdef void return_runner(Runner *runner) noexcept nogil
cdef rtError_t grow_events(Events *events, size_t count, unsigned flags) noexcept nogil
cdef rtError_t hand_over(Runner *runner, CUstream source, CUstream target) noexcept nogil
cdef rtError_t enqueue_copy(
    void *target, const void *source, size_t size, CUstream stream
) noexcept nogil
cdef rtError_t wait_for(CUstream stream) noexcept nogil
cdef void drop_graphs(Graph **link) noexcept nogil

# These do not.
cdef Runner *runner_of(Model *model) noexcept nogil
cdef void forget(Model *model) noexcept nogil
cdef rtError_t allocate(int device, uint64_t size, Reach reach, uint64_t *start) noexcept nogil
cdef void release(int device, uint64_t start, Reach reach) noexcept nogil
cdef rtError_t memory_info(int device, size_t *spare, size_t *total) noexcept nogil
cdef rtError_t copy(int device, void *target, const void *source, uint64_t size) noexcept nogil
cdef rtError_t fill(int device, void *target, uint32_t value, uint64_t size) noexcept nogil
