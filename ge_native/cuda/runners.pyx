"""A card's streams, events and memory. Nothing here takes the simulator's lock.

Streams and events are pooled and never destroyed. They do not block on CUDA's default stream.
"""

from libc.stdlib cimport calloc, free, malloc, realloc

from ge_native.cuda cimport library
from ge_native.cuda.library cimport check, cu, enter, leave
from ge_native.sim cimport codes, state
from ge_native.sim.core cimport fail, last_code, out_of_memory
from ge_native.sim.port cimport spin_lock, spin_unlock

cdef enum:
    ADDRESS_BITS = 48

cdef Runner *idle[state.DEVICE_SLOTS]
cdef uint32_t idle_lock = 0


cdef rtError_t new_event(CUevent *event, unsigned flags) noexcept nogil:
    return 0 if event[0] else check(cu.EventCreate(event, flags), "cuEventCreate")


cdef rtError_t equip(Runner *runner) noexcept nogil:
    """Create what a runner still lacks. One that fails halfway is pooled, for another try."""
    cdef void *fault = NULL
    if not runner.lanes[0] and check(
        cu.StreamCreate(&runner.lanes[0], library.STREAM_NON_BLOCKING), "cuStreamCreate"
    ):
        return last_code()
    if (
        new_event(&runner.fork, library.EVENT_DISABLE_TIMING)
        or new_event(&runner.handover, library.EVENT_DISABLE_TIMING)
        or check(
            cu.MemHostAlloc(&fault, sizeof(geFault), library.PORTABLE_AND_MAPPED), "cuMemHostAlloc"
        )
    ):
        return last_code()
    runner.fault = <geFault *>fault
    runner.fault.tag = 0
    return 0


cdef Runner *borrow_runner(int device) noexcept nogil:
    spin_lock(&idle_lock)
    cdef Runner *runner = idle[device]
    if runner:
        idle[device] = runner.next
    spin_unlock(&idle_lock)
    if not runner:
        runner = <Runner *>calloc(1, sizeof(Runner))
    if not runner:
        out_of_memory()
        return NULL
    runner.device = device
    if not runner.fault and equip(runner):
        return_runner(runner)
        return NULL
    return runner


cdef void return_runner(Runner *runner) noexcept nogil:
    runner.size = runner.work_count = runner.last_copy_count = 0
    runner.keeps_graphs = runner.has_run = runner.profiled = runner.busy = False
    spin_lock(&idle_lock)
    runner.next = idle[runner.device]
    idle[runner.device] = runner
    spin_unlock(&idle_lock)


cdef rtError_t grow_events(Events *events, size_t count, unsigned flags) noexcept nogil:
    if count <= events.count:
        return 0
    cdef CUevent *grown = <CUevent *>realloc(events.items, count * sizeof(CUevent))
    if not grown:
        return out_of_memory()
    events.items = grown
    while events.count < count:
        grown[events.count] = NULL
        if new_event(&grown[events.count], flags):
            return last_code()
        events.count += 1
    return 0


cdef rtError_t hand_over(Runner *runner, CUstream source, CUstream target) noexcept nogil:
    """Have one stream wait for all that another has been given so far."""
    return (
        check(cu.EventRecord(runner.handover, source), "cuEventRecord")
        or check(cu.StreamWaitEvent(target, runner.handover, 0), "cuStreamWaitEvent")
    )


cdef rtError_t enqueue_copy(
    void *target, const void *source, size_t size, CUstream stream
) noexcept nogil:
    if not size or target == source:
        return 0
    return check(cu.MemcpyAsync(target, source, size, stream), "cuMemcpyAsync")


cdef rtError_t wait_for(CUstream stream) noexcept nogil:
    return check(cu.StreamSynchronize(stream), "cuStreamSynchronize")


cdef void drop_graphs(Graph **link) noexcept nogil:
    """End a list of graphs at this link."""
    cdef Graph *graph
    while link[0]:
        graph = link[0]
        link[0] = graph.next
        if graph.launchable:
            cu.GraphExecDestroy(graph.launchable)
        free(graph)


cdef Runner *runner_of(Model *model) noexcept nogil:
    if not model.runner and not enter(model.base.device):
        model.runner = borrow_runner(model.base.device)
        leave()
    return <Runner *>model.runner


cdef void forget(Model *model) noexcept nogil:
    cdef Runner *runner = <Runner *>model.runner
    model.runner = NULL
    if not enter(runner.device):
        drop_graphs(&runner.graphs)
        return_runner(runner)
        leave()


cdef rtError_t allocate(int device, uint64_t size, Reach reach, uint64_t *start) noexcept nogil:
    cdef library.CUresult result = library.OUT_OF_MEMORY
    cdef void *address = NULL
    cdef size_t spare = 0
    cdef size_t total = 0
    if enter(device):
        return last_code()
    if not size >> ADDRESS_BITS and reach == state.CARD_ALONE:
        result = cu.MemAlloc(&address, size)
    elif not size >> ADDRESS_BITS:
        result = cu.MemHostAlloc(&address, size, library.PORTABLE_AND_MAPPED)
    if result == library.OUT_OF_MEMORY:
        cu.MemGetInfo(&spare, &total)
    leave()
    start[0] = <uint64_t>address
    if result != library.OUT_OF_MEMORY:
        return check(result, "cuMemAlloc" if reach == state.CARD_ALONE else "cuMemHostAlloc")
    if reach != state.CARD_ALONE:
        return fail(codes.MEMORY_ALLOCATION, "the host cannot pin %lu bytes", size)
    return fail(
        codes.MEMORY_ALLOCATION, "%lu bytes were asked for, but card %d has %lu free",
        size, state.device_number(device), spare
    )


cdef void release(int device, uint64_t start, Reach reach) noexcept nogil:
    """CUDA refuses only if the context is lost, and then so is the memory."""
    global frees
    if enter(device):
        return
    frees += 1
    if reach == state.CARD_ALONE:
        cu.MemFree(<void *>start)
    else:
        cu.MemFreeHost(<void *>start)
    leave()


cdef rtError_t memory_info(int device, size_t *spare, size_t *total) noexcept nogil:
    if enter(device):
        return last_code()
    cdef rtError_t code = check(cu.MemGetInfo(spare, total), "cuMemGetInfo")
    leave()
    return code


cdef rtError_t copy_or_fill(
    int device, void *target, const void *source, uint32_t value, uint64_t size
) noexcept nogil:
    if not size or enter(device):
        return last_code() if size else 0
    cdef Runner *runner = borrow_runner(device)
    cdef rtError_t code = 0 if runner else last_code()
    if runner:
        if source:
            code = enqueue_copy(target, source, size, runner.lanes[0])
        else:
            code = check(cu.MemsetD8Async(target, value, size, runner.lanes[0]), "cuMemsetD8Async")
        code = code or wait_for(runner.lanes[0])
        return_runner(runner)
    leave()
    return code


cdef rtError_t copy(int device, void *target, const void *source, uint64_t size) noexcept nogil:
    """Ranges that overlap go by way of the host, since CUDA leaves such a copy undefined."""
    cdef uint64_t first = <uint64_t>target
    cdef uint64_t second = <uint64_t>source
    if not 0 < max(first, second) - min(first, second) < size:
        return copy_or_fill(device, target, source, 0, size)
    cdef void *between = malloc(size)
    if not between:
        return out_of_memory()
    cdef rtError_t code = copy(device, between, source, size) or copy(device, target, between, size)
    free(between)
    return code


cdef rtError_t fill(int device, void *target, uint32_t value, uint64_t size) noexcept nogil:
    return copy_or_fill(device, target, NULL, value, size)
