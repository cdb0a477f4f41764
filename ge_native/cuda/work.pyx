"""Sorts tasks into those that a card can be left to do and those that need the host."""

from libc.stdint cimport uint64_t
from libc.stdlib cimport free

from ge_native.cuda.library cimport blame_latest, check_process, enter, leave
from ge_native.cuda.pieces cimport add_launch, add_signal, add_transfer, run_piece
from ge_native.cuda.runners cimport (
    Runner, allocate, borrow_runner, copy, fill, forget, memory_info, release, return_runner,
    runner_of,
)
from ge_native.cuda.staging cimport decide_on_host, fetch, move, reduce_on_host, run_on_host
from ge_native.driver cimport rtError_t
from ge_native.sim cimport state
from ge_native.sim.core cimport last_code, lock, out_of_memory, sim, unlock
from ge_native.sim.memory cimport READ, card_of, is_device_address, reach_of
from ge_native.sim.state cimport Cards, Core, Event, Function, Launch, Model, Stream, Task, Transfer
from ge_native.sim.tasks cimport check_transfer, perform, run_members

cdef struct Origin:
    const Task *task
    Stream *stream


cdef rtError_t enqueue_and_wait(
    const Function *function, Launch launch, const Origin *origin, Core *core
) noexcept nogil:
    cdef int device = origin.stream.base.device
    if enter(device):
        return blame_latest(&core.failure)
    cdef Runner *runner = borrow_runner(device)
    leave()
    if not runner:
        return blame_latest(&core.failure)
    launch.args = fetch(launch.args, launch.args_size)
    cdef rtError_t code = 0 if launch.args else last_code()
    if not code and not add_launch(runner, origin.stream, origin.task, function, &launch):
        code = out_of_memory()
    code = blame_latest(&core.failure) if code else run_piece(runner, False, core)
    free(<void *>launch.args)
    return_runner(runner)
    return code


cdef rtError_t launch_now(
    const Function *function, const Launch *launch, void *origin, Core *core
) noexcept nogil:
    if function.enqueue:
        return enqueue_and_wait(function, launch[0], <Origin *>origin, core)
    return run_on_host(function, launch[0], core)


cdef rtError_t follow_cells(Transfer *transfer) noexcept nogil:
    """Turn a copy through address cells into a plain one."""
    cdef Transfer cells = transfer[0]
    if move(&transfer.target, cells.target, 8) or move(&transfer.source, cells.source, 8):
        return last_code()
    lock()
    cdef rtError_t code = check_transfer(transfer, 0, READ)
    unlock()
    return code


cdef rtError_t perform_now(const Task *task, Stream *stream, Core *core) noexcept nogil:
    cdef Origin origin = Origin(task, stream)
    cdef Transfer work = task.of.transfer
    cdef rtError_t code
    cdef int card
    if check_process():
        return blame_latest(&core.failure)
    if task.kind == state.KERNEL:
        return launch_now(<Function *>task.subject, &task.of.launch, &origin, core)
    if task.kind == state.SUPER_KERNEL:
        return run_members(&task.of.launch, launch_now, &origin, core)
    if not work.size:
        return 0
    if task.kind == state.REDUCE:
        code = reduce_on_host(&work)
    elif task.kind == state.FILL:
        lock()
        card = card_of(work.target)
        unlock()
        if not card:
            return perform(task, stream.base.id, core)
        code = fill(card, work.target, work.operation, work.size)
    else:
        code = follow_cells(&work) if task.kind == state.INDIRECT_COPY else 0
        code = code or move(work.target, work.source, work.size)
    return blame_latest(&core.failure) if code else 0


cdef bint defer_transfer(Runner *runner, Stream *stream, const Task *task) noexcept nogil:
    """A graph can copy between separate ranges of memory that the card can reach.

    The target must be no place for args or address cells that the host reads ahead of the graph.
    """
    cdef Transfer work = task.of.transfer
    cdef bint possible
    if not work.size:
        return True
    if task.kind == state.INDIRECT_COPY:
        lock()
        possible = not card_of(work.target) and not card_of(work.source)
        unlock()
        if not possible or follow_cells(&work):
            return False
    cdef uint64_t target = <uint64_t>work.target
    cdef uint64_t source = <uint64_t>work.source
    lock()
    if task.kind == state.FILL:
        possible = card_of(work.target) == runner.device
    else:
        possible = (
            reach_of(work.target) != state.HOST_ALONE and reach_of(work.source) != state.HOST_ALONE
            and runner.device in (card_of(work.target), card_of(work.source))
            and (card_of(work.target) or not is_device_address(work.target))
            and max(target, source) - min(target, source) >= work.size
        )
    unlock()
    return possible and add_transfer(runner, stream, task, &work)


cdef inline bint is_private(const Task *task) noexcept nogil:
    """Whether an event only orders the streams of its model, so that no host thread looks at it."""
    cdef const Event *event = <Event *>task.subject
    return event.base.kind == state.EVENT and event.awaited_by_model and not event.shared


cdef bint defer(Model *model, Stream *stream, const Task *task) noexcept nogil:
    """A wait is noted with the task after it, since only then has its record been seen."""
    cdef Runner *runner = <Runner *>model.runner
    cdef const Function *function = <Function *>task.subject
    if task.id and task[-1].kind == state.WAIT and not add_signal(runner, stream, task - 1):
        return False
    if task.kind == state.KERNEL:
        return (
            function.enqueue != NULL and not task.flags & state.CARD_ARGS
            and add_launch(runner, stream, task, function, &task.of.launch)
        )
    if task.kind == state.RECORD:
        return is_private(task) and add_signal(runner, stream, task)
    if task.kind == state.WAIT or task.kind == state.RESET:
        return is_private(task)
    if task.kind in (state.COPY, state.INDIRECT_COPY, state.FILL):
        return defer_transfer(runner, stream, task)
    return task.kind in (state.NOTHING, state.PLACE_LABEL, state.END_GRAPH)


cdef rtError_t begin(Model *model, Core *core) noexcept nogil:
    cdef Runner *runner = NULL if check_process() else runner_of(model)
    if not runner:
        return blame_latest(&core.failure)
    runner.keeps_graphs = True
    runner.profiled = model.profiled
    return 0


cdef rtError_t flush(Model *model, Core *core) noexcept nogil:
    return run_piece(<Runner *>model.runner, False, core)


cdef rtError_t end(Model *model, bint complete, Core *core) noexcept nogil:
    """The steps of a run that has been cut short are dropped."""
    cdef Runner *runner = <Runner *>model.runner
    if not complete:
        runner.size = runner.work_count = 0
    cdef rtError_t code = run_piece(runner, complete, core)
    runner.has_run |= complete and not code
    return code


cdef Cards cards


def attach():
    """Let the simulator's calls reach the cards."""
    cards.allocate = allocate
    cards.free = release
    cards.memory_info = memory_info
    cards.copy = copy
    cards.fill = fill
    cards.forget = forget
    cards.perform = perform_now
    cards.decide = decide_on_host
    cards.begin = begin
    cards.defer = defer
    cards.flush = flush
    cards.end = end
    sim.cards = &cards
