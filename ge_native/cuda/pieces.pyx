# cython: cdivision=True
"""Runs a piece: the tasks that a card can do without the host, which for most models is all.

Its steps are bytes that say everything on which the work depends, so they are also the key of its
graph. A piece runs eagerly when it is first seen, is captured the second time, and is replayed
from then on.
"""

from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport calloc, realloc
from libc.string cimport memcmp, memcpy, strcpy, strlen, strncat

from ge_native.cuda cimport library, runners
from ge_native.cuda.library cimport CUevent, CUstream, blame_latest, check, cu, enter, leave
from ge_native.cuda.runners cimport (
    LANES, Graph, drop_graphs, enqueue_copy, grow_events, hand_over, wait_for,
)
from ge_native.driver cimport GE_ERROR_TEXT_SIZE
from ge_native.kernel_abi cimport geKernelFn
from ge_native.sim cimport codes, state
from ge_native.sim.core cimport blame, last_code
from ge_native.sim.port cimport MILLISECOND, now
from ge_native.sim.tasks cimport kernel_failed

import os

cdef enum:
    MAX_GRAPHS = 128  # of one model

cdef enum Mode:
    CAREFUL  # eager, and each step is waited for, so that a fault is known to be its own
    EAGER
    CAPTURING

# Its payload follows it: a launch's args, or a Move. There is no padding to compare.
cdef struct Step:
    const Task *task
    Stream *stream
    const Function *function  # of a launch
    geKernelFn enqueue
    void *user_data
    uint32_t blocks
    uint32_t size  # of the payload

cdef struct Move:
    Transfer transfer
    uint64_t frees  # a graph's copy may hold on to an allocation, and not only to its address

cdef struct Counts:
    uint64_t eager
    uint64_t captured
    uint64_t replayed
    uint64_t failed_captures

cdef Counts counts
cdef char capture_failure[GE_ERROR_TEXT_SIZE]
cdef bint always_careful = os.environ.get("CUDA_LAUNCH_BLOCKING") == "1"


def statistics():
    """How pieces have run in this process, and why the latest capture failed."""
    return dict(counts, cause=(<bytes>capture_failure).decode(errors="replace"))


cdef inline size_t extent(const Step *step) noexcept nogil:
    return sizeof(Step) + (<size_t>step.size + 7) // 8 * 8


cdef inline const Step *first_step(const Runner *runner) noexcept nogil:
    return <const Step *>runner.steps if runner.size else NULL


cdef inline const Step *next_step(const Runner *runner, const Step *step) noexcept nogil:
    cdef const char *following = <const char *>step + extent(step)
    return <const Step *>following if following < runner.steps + runner.size else NULL


cdef inline bint is_work(const Step *step) noexcept nogil:
    return step.task.kind < state.NOTHING


cdef inline uint64_t tag_of(const Runner *runner, const Step *step) noexcept nogil:
    return <const char *>step - runner.steps + 1


cdef bint add(Runner *runner, Step step, const void *payload) noexcept nogil:
    cdef size_t end = runner.size + extent(&step)
    cdef char *grown
    if end > runner.capacity:
        grown = <char *>realloc(runner.steps, 2 * end)
        if not grown:
            return False
        runner.steps = grown
        runner.capacity = 2 * end
    cdef Step *added = <Step *>(runner.steps + runner.size)
    (<uint64_t *>(runner.steps + end))[-1] = 0
    added[0] = step
    if step.size:
        memcpy(added + 1, payload, step.size)
    runner.size = end
    runner.work_count += is_work(added)
    return True


cdef bint add_launch(
    Runner *runner, Stream *stream, const Task *task, const Function *function, const Launch *launch
) noexcept nogil:
    cdef Step step = Step(
        task, stream, function, function.enqueue, function.user_data, launch.blocks,
        launch.args_size
    )
    return add(runner, step, launch.args)


cdef bint add_transfer(
    Runner *runner, Stream *stream, const Task *task, const Transfer *transfer
) noexcept nogil:
    cdef Move move = Move(transfer[0], runners.frees)
    return add(runner, Step(task, stream, NULL, NULL, NULL, 0, sizeof(Move)), &move)


cdef bint add_signal(Runner *runner, Stream *stream, const Task *task) noexcept nogil:
    return add(runner, Step(task, stream, NULL, NULL, NULL, 0, 0), NULL)


cdef rtError_t at_step(const Step *step, Core *core) noexcept nogil:
    """Say whose failure `core.failure` is. Null is for that of the whole piece."""
    core.failure.stream_id = step.stream.base.id if step else <uint32_t>state.NO_TASK
    core.failure.task_id = step.task.id if step else <uint32_t>state.NO_TASK
    return core.failure.code


cdef rtError_t call_failed(const Step *step, Core *core) noexcept nogil:
    blame_latest(&core.failure)
    return at_step(step, core)


cdef int call_kernel(Runner *runner, const Step *step, CUstream lane, Core *core) noexcept nogil:
    core.launch.block_idx = 0
    core.launch.block_dim = step.blocks
    core.launch.args = step + 1
    core.launch.args_size = step.size
    core.launch.sm_desc = NULL
    core.launch.user_data = step.user_data
    core.launch.stream = lane
    core.launch.fault = runner.fault
    core.launch.fault_tag = tag_of(runner, step)
    core.failure.cause[0] = 0
    cdef int result = step.enqueue(&core.launch)
    core.launch.stream = NULL
    return result


cdef rtError_t enqueue_work(
    Runner *runner, const Step *step, CUstream lane, Core *core
) noexcept nogil:
    cdef const Transfer *work = <const Transfer *>(step + 1)
    cdef int result
    if step.function:
        result = call_kernel(runner, step, lane, core)
        if result:
            kernel_failed(step.function, result, core)
        return at_step(step, core) if result else 0
    if step.task.kind == state.FILL:
        result = check(
            cu.MemsetD8Async(work.target, work.operation, work.size, lane), "cuMemsetD8Async"
        )
    else:
        result = enqueue_copy(work.target, work.source, work.size, lane)
    return call_failed(step, core) if result else 0


cdef rtError_t enqueue_signal(Runner *runner, const Step *step, CUstream lane) noexcept nogil:
    """Each record has a CUDA event of its own. One from an earlier piece needs no waiting for."""
    cdef const Step *other = first_step(runner)
    cdef CUevent awaited = NULL
    cdef size_t records = 0
    while other != step:
        if other.task.kind == state.RECORD:
            if other.task.subject == step.task.subject:
                awaited = runner.records.items[records]
            records += 1
        other = next_step(runner, other)
    if step.task.kind == state.WAIT:
        return check(cu.StreamWaitEvent(lane, awaited, 0), "cuStreamWaitEvent") if awaited else 0
    return (
        grow_events(&runner.records, records + 1, library.EVENT_DISABLE_TIMING)
        or check(cu.EventRecord(runner.records.items[records], lane), "cuEventRecord")
    )


cdef rtError_t stamp(Runner *runner, size_t index, CUstream lane, Mode mode) noexcept nogil:
    """Under capture, a plain record would only become an edge."""
    if not runner.profiled:
        return 0
    cdef CUevent event = runner.stamps.items[index]
    if mode != CAPTURING:
        return check(cu.EventRecord(event, lane), "cuEventRecord")
    cdef unsigned flags = library.EVENT_RECORD_EXTERNAL
    return check(cu.EventRecordWithFlags(event, lane, flags), "cuEventRecordWithFlags")


cdef inline uint32_t lane_of(const Step *step) noexcept nogil:
    """Streams may share a lane, since the steps are in an order in which they could run."""
    return step.stream.index % LANES if step.stream.model else 0


cdef rtError_t fork_lanes(Runner *runner, uint32_t *forked) noexcept nogil:
    """Start each lane that the piece uses from the first, and set its bit."""
    cdef const Step *step = first_step(runner)
    cdef uint32_t index
    while step:
        index = lane_of(step)
        step = next_step(runner, step)
        if index == 0 or forked[0] >> index & 1:
            continue
        if not runner.lanes[index] and check(
            cu.StreamCreate(&runner.lanes[index], library.STREAM_NON_BLOCKING), "cuStreamCreate"
        ):
            return last_code()
        if not forked[0] and check(cu.EventRecord(runner.fork, runner.lanes[0]), "cuEventRecord"):
            return last_code()
        if check(cu.StreamWaitEvent(runner.lanes[index], runner.fork, 0), "cuStreamWaitEvent"):
            return last_code()
        forked[0] |= 1 << index
    return 0


cdef rtError_t enqueue_steps(Runner *runner, Mode mode, Core *core) noexcept nogil:
    cdef const Step *step = first_step(runner)
    cdef size_t stamps = 1
    cdef CUstream lane
    while step:
        lane = runner.lanes[lane_of(step)]
        if not is_work(step):
            if enqueue_signal(runner, step, lane):
                return call_failed(step, core)
        else:
            if stamp(runner, stamps, lane, mode):
                return call_failed(step, core)
            if enqueue_work(runner, step, lane, core):
                return core.failure.code
            if stamp(runner, stamps + 1, lane, mode) or (mode == CAREFUL and wait_for(lane)):
                return call_failed(step, core)
            if mode == CAREFUL and runner.fault.tag:
                return 0
            stamps += 2
        step = next_step(runner, step)
    return 0


cdef rtError_t enqueue_piece(Runner *runner, Mode mode, Core *core) noexcept nogil:
    """The lanes are joined even after a failure, so that waiting for the first is enough."""
    cdef uint32_t forked = 0
    cdef uint32_t index
    cdef rtError_t code
    if fork_lanes(runner, &forked):
        code = call_failed(NULL, core)
    else:
        code = enqueue_steps(runner, mode, core)
    for index in range(1, <uint32_t>LANES):
        if forked >> index & 1 and hand_over(runner, runner.lanes[index], runner.lanes[0]):
            code = code or call_failed(NULL, core)
    return code


cdef rtError_t capture(Runner *runner, Graph *graph, Core *core) noexcept nogil:
    """The capture is relaxed, since a kernel's host code may load a module or free memory."""
    cdef CUstream origin = runner.lanes[0]
    cdef library.CUgraph captured = NULL
    cdef library.CUgraphExec launchable = NULL
    if check(cu.StreamBeginCapture(origin, library.CAPTURE_MODE_RELAXED), "cuStreamBeginCapture"):
        return call_failed(NULL, core)
    cdef rtError_t code = enqueue_piece(runner, CAPTURING, core)
    if check(cu.StreamEndCapture(origin, &captured), "cuStreamEndCapture"):
        return code or call_failed(NULL, core)
    if not code:
        if check(cu.GraphInstantiateWithFlags(&launchable, captured, 0), "cuGraphInstantiate"):
            code = call_failed(NULL, core)
        else:
            graph.launchable = launchable
    cu.GraphDestroy(captured)
    return code


cdef Graph *recall(Runner *runner) noexcept nogil:
    cdef Graph **link = &runner.graphs
    cdef Graph *graph
    while link[0]:
        graph = link[0]
        if graph.size == runner.size and graph.profiled == runner.profiled:
            if memcmp(graph.steps, runner.steps, runner.size) == 0:
                link[0] = graph.next
                graph.next = runner.graphs
                runner.graphs = graph
                return graph
        link = &graph.next
    return NULL


cdef void remember(Runner *runner) noexcept nogil:
    cdef Graph *graph = <Graph *>calloc(1, sizeof(Graph) + runner.size)
    cdef int count = 1
    if not graph:
        return
    graph.steps = <char *>memcpy(graph + 1, runner.steps, runner.size)
    graph.size = runner.size
    graph.profiled = runner.profiled
    graph.next = runner.graphs
    runner.graphs = graph
    while graph.next and count < MAX_GRAPHS:
        graph = graph.next
        count += 1
    drop_graphs(&graph.next)


cdef inline bint is_careful(const Runner *runner) noexcept nogil:
    return always_careful or not runner.has_run


cdef rtError_t nameless_fault(Core *core) noexcept nogil:
    """CUDA reports a fault at whichever call comes next, so that call's task is not the culprit."""
    cdef rtError_t code = call_failed(NULL, core)
    cdef char *cause = core.failure.cause
    strncat(
        cause, "; with CUDA_LAUNCH_BLOCKING=1 the error names the node",
        GE_ERROR_TEXT_SIZE - 1 - strlen(cause)
    )
    return code


cdef rtError_t launch(Runner *runner, Core *core) noexcept nogil:
    """A capture can fail through no fault of the piece, as when another thread waits for the whole
    card. Nothing has run then, so the piece runs eagerly, and is tried again ever more rarely."""
    cdef Graph *graph = recall(runner)
    if graph and not graph.launchable and graph.eager_runs >= graph.patience:
        if capture(runner, graph, core):
            graph.patience = 2 * graph.patience + 1
            graph.eager_runs = 0
            counts.failed_captures += 1
            strcpy(capture_failure, core.failure.cause)
        else:
            counts.captured += 1
    if graph and graph.launchable:
        counts.replayed += 1
        if check(cu.GraphLaunch(graph.launchable, runner.lanes[0]), "cuGraphLaunch"):
            return call_failed(NULL, core)
        return 0
    counts.eager += 1
    if graph:
        graph.eager_runs += 1
    if enqueue_piece(runner, CAREFUL if is_careful(runner) else EAGER, core):
        return core.failure.code
    if runner.keeps_graphs and not graph and not always_careful:
        remember(runner)
    return 0


cdef rtError_t report_fault(Runner *runner, Core *core) noexcept nogil:
    cdef const Step *step = first_step(runner)
    while step and not (step.function and tag_of(runner, step) == runner.fault.tag):
        step = next_step(runner, step)
    if step:
        kernel_failed(step.function, call_kernel(runner, step, NULL, core) or 1, core)
    else:
        blame(&core.failure, codes.AICORE_EXCEPTION, "a kernel reported a fault with a wrong tag")
    return at_step(step, core)


cdef rtError_t read_times(Runner *runner, uint64_t started) noexcept nogil:
    cdef const Step *step = first_step(runner)
    cdef CUevent *stamps = runner.stamps.items
    cdef state.geTaskTime *time
    cdef float start = 0
    cdef float length = 0
    cdef size_t index = 1
    while step:
        if is_work(step):
            if check(
                cu.EventElapsedTime(&start, stamps[0], stamps[index])
                or cu.EventElapsedTime(&length, stamps[index], stamps[index + 1]),
                "cuEventElapsedTime"
            ):
                return last_code()
            time = &step.stream.times[step.task.id]
            time.core = lane_of(step)
            time.count += 1
            time.start = started + <uint64_t>(max(start, 0.0) * <double>MILLISECOND)
            time.end = time.start + <uint64_t>(max(length, 0.0) * <double>MILLISECOND)
            time.total += time.end - time.start
            index += 2
        step = next_step(runner, step)
    return 0


cdef rtError_t run_in_context(Runner *runner, bint is_last, Core *core) noexcept nogil:
    cdef CUstream origin = runner.lanes[0]
    cdef bint timed = runner.profiled and runner.work_count
    cdef const runners.Copy *last
    cdef uint64_t started = 0
    cdef rtError_t code = 0
    cdef size_t index
    if timed:
        if grow_events(&runner.stamps, 2 * runner.work_count + 1, 0):
            return call_failed(NULL, core)
        started = now()
        if stamp(runner, 0, origin, EAGER):
            return call_failed(NULL, core)
    if runner.work_count:
        code = launch(runner, core)
    for index in range(runner.last_copy_count if is_last else 0):
        last = &runner.last_copies[index]
        if not code and enqueue_copy(last.target, last.source, last.size, origin):
            code = call_failed(NULL, core)
    if wait_for(origin):
        if last_code() == codes.AICORE_EXCEPTION and not is_careful(runner):
            code = nameless_fault(core)
        code = code or call_failed(NULL, core)
    if not code and runner.fault.tag:
        code = report_fault(runner, core)
    runner.fault.tag = 0
    if not code and timed and read_times(runner, started):
        code = call_failed(NULL, core)
    return code


cdef rtError_t run_piece(Runner *runner, bint is_last, Core *core) noexcept nogil:
    """Do the steps, wait for them and start a new piece. A failure is in `core.failure`."""
    cdef rtError_t code = 0
    if runner.work_count or runner.busy or (is_last and runner.last_copy_count):
        if enter(runner.device):
            code = call_failed(NULL, core)
        else:
            code = run_in_context(runner, is_last, core)
            leave()
    runner.size = runner.work_count = 0
    runner.busy = False
    return code
