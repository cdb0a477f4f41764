"""The stream scheduler: one run of a model, without allocation and without the global lock.

The calling thread takes a stream and runs it until it ends or has to wait. Other streams that are
ready are offered to the caller's team as errands. With one core, one stream or a seed there is no
such offer, and the caller runs the streams in turn without any locking.

So it does for a model on a card, which takes note of the tasks in that order and does them together
when the host needs a result.
"""

from libc.stdint cimport uint32_t
from libc.string cimport memset

from ge_native.driver cimport geTaskFailure
from ge_native.sim cimport codes, state
from ge_native.sim.branches cimport decide
from ge_native.sim.core cimport blame, lock, next_live, setting, sim, this_thread, unlock
from ge_native.sim.dumps cimport write_dumps
from ge_native.sim.memory cimport BY_HOST, CAPTURE
from ge_native.sim.pool cimport Patience, disband, form_team, lend_a_hand, recruit, wait_a_little
from ge_native.sim.port cimport (
    MILLISECOND, SECOND, add, coarse_now, load, load64, now, pthread_atfork, spin_lock, spin_unlock,
    store, swap_if,
)
from ge_native.sim.queues cimport (
    await_news, begin_stall, describe_wait, end_stall, hostile_priority, nudge, queues,
    recorder_of, review_blocked, take_signal,
)
from ge_native.sim.state cimport (
    Destination, Event, Function, Model, Stream, Task, geTaskTime, on_card,
)
from ge_native.sim.tasks cimport append, check_task, perform_on, remove, run_kernel

cdef enum:
    INTERRUPT_PERIOD = 100 * MILLISECOND

# What a stream does after a task.
cdef enum Flow:
    GO_ON
    GIVE_WAY  # under a seed, the next stream is chosen anew after every task
    HALT
    PARKED  # the stream is no longer this thread's


cdef inline void enter(Model *model) noexcept nogil:
    if model.team:
        spin_lock(&model.lock)


cdef inline void leave(Model *model) noexcept nogil:
    if model.team:
        spin_unlock(&model.lock)


cdef inline void call_for_help(Model *model) noexcept nogil:
    if model.team and load(&model.team.offers):
        recruit(model.team, load(&model.active))


cdef inline void queue_stream(Model *model, Stream *stream) noexcept nogil:
    stream.state = state.READY
    append(&model.ready, stream)
    if model.team:
        add(&model.team.offers, 1)


cdef void start_stream(Model *model, Stream *stream, uint32_t position) noexcept nogil:
    """A stream that has not ended yet starts again when it does."""
    if stream.state == state.IDLE:
        stream.position = position
        store(&model.active, model.active + 1)
        queue_stream(model, stream)
    else:
        stream.restarts += 1
        stream.restart_position = position


cdef Flow fail_run(Model *model, Core *core) noexcept nogil:
    """End the run with `core.failure`, unless it is ending already."""
    if swap_if(&model.state, state.IN_RUN, state.FAILING):
        model.failure = core.failure
    return HALT


cdef Flow stop_run(Model *model, Stream *stream, uint32_t task_id, Core *core) noexcept nogil:
    core.failure.stream_id = stream.base.id
    core.failure.task_id = task_id
    return fail_run(model, core)


cdef void heed_interrupt(Model *model, Core *core) noexcept nogil:
    """Only jumps and idle moments come here. A run can last for ever in no other way."""
    if core != model.caller:
        return
    cdef uint64_t time = coarse_now()
    if time < model.next_question:
        return
    if model.next_question and model.interrupt(model.interrupt_data):
        swap_if(&model.state, state.IN_RUN, state.ABORTING)
    model.next_question = time + INTERRUPT_PERIOD


cdef void release_waiters(Model *model, Event *event) noexcept nogil:
    """Let the streams that wait for an event go on, or for any event if it is null."""
    cdef Stream *following = model.blocked.first
    cdef Stream *stream
    cdef Event *awaited
    while following:
        stream = following
        following = stream.next
        awaited = <Event *>stream.tasks[stream.position - 1].subject
        if (awaited == event or not event) and take_signal(awaited):
            remove(&model.blocked, stream)
            store(&model.active, model.active + 1)
            queue_stream(model, stream)


cdef void record(Model *model, Event *event) noexcept nogil:
    event.time = now()
    enter(model)
    if event.base.kind == state.NOTIFY:
        add(&event.fired, 1)
    else:
        store(&event.fired, True)
    release_waiters(model, event)
    leave(model)
    call_for_help(model)
    if event.shared:
        lock()
        review_blocked()
        unlock()


cdef Flow wait(Model *model, Stream *stream, Event *event) noexcept nogil:
    if take_signal(event):
        return GO_ON
    enter(model)
    cdef bint passes = take_signal(event)
    if not passes:
        stream.state = state.BLOCKED
        append(&model.blocked, stream)
        store(&model.active, model.active - 1)
    leave(model)
    return GO_ON if passes else PARKED


cdef Flow branch(Model *model, Stream *stream, const Task *task, Core *core) noexcept nogil:
    cdef Destination destination
    if model.runner:
        if sim.cards.decide(model, task, &destination, &core.failure):
            return stop_run(model, stream, task.id, core)
    elif decide(model, task, &destination, &core.failure):
        return stop_run(model, stream, task.id, core)
    if not destination.stream:
        return GO_ON
    heed_interrupt(model, core)
    if destination.stream == stream and task.kind != state.ACTIVATE:
        stream.position = destination.position
        return GO_ON
    enter(model)
    start_stream(model, destination.stream, destination.position)
    leave(model)
    if task.kind != state.ACTIVATE:
        return HALT
    if stream.position < stream.count:
        call_for_help(model)
    return GO_ON


cdef Flow run_task(Model *model, Stream *stream, const Task *task, Core *core) noexcept nogil:
    if task.kind <= state.NOTHING:
        if perform_on(stream, task, core):
            return stop_run(model, stream, task.id, core)
    elif task.kind == state.RECORD:
        record(model, <Event *>task.subject)
    elif task.kind == state.RESET:
        store(&(<Event *>task.subject).fired, False)
    elif task.kind == state.WAIT:
        return wait(model, stream, <Event *>task.subject)
    elif task.kind == state.END_GRAPH:
        return HALT
    elif task.kind == state.EXIT:
        blame(&core.failure, codes.END_OF_SEQUENCE, "the model has reached the end of its data")
        return stop_run(model, stream, task.id, core)
    elif task.kind != state.PLACE_LABEL:
        return branch(model, stream, task, core)
    return GO_ON


cdef Flow dump(
    Model *model, Stream *stream, const Task *task, bint after, Core *core
) noexcept nogil:
    if not task.flags & state.DUMPED:
        return GO_ON
    if load(&model.has_plan) and write_dumps(stream, task, after, &core.failure):
        return stop_run(model, stream, task.id, core)
    if not model.dump:
        return GO_ON
    cdef int result = model.dump(model.dump_data, stream.base.id, task.id, after)
    if result == 0:
        return GO_ON
    blame(&core.failure, codes.AICPU_DATADUMP_RSP_ERR, "the dump handler returned %d", result)
    return stop_run(model, stream, task.id, core)


cdef Flow run_observed(Model *model, Stream *stream, const Task *task, Core *core) noexcept nogil:
    """Run a task of a model that is dumped, profiled or under a seed."""
    if dump(model, stream, task, False, core) != GO_ON:
        return HALT
    cdef geTaskTime *time = &stream.times[task.id] if model.profiled else NULL
    if time:
        time.core = core.seat
        time.count += 1
        time.start = time.end = now()
    cdef Flow flow = run_task(model, stream, task, core)
    if time and flow != PARKED:
        time.end = now()
        time.total += time.end - time.start
    if flow == GO_ON:
        flow = dump(model, stream, task, True, core)
    return GIVE_WAY if flow == GO_ON and model.seed else flow


cdef Flow run_on_card(Model *model, Stream *stream, const Task *task, Core *core) noexcept nogil:
    cdef bint dumped = task.flags & state.DUMPED and (model.dump != NULL or load(&model.has_plan))
    if dumped or not sim.cards.defer(model, stream, task):
        if sim.cards.flush(model, core):
            return fail_run(model, core)
    elif task.kind <= state.NOTHING:
        return GO_ON
    return run_observed(model, stream, task, core)


cdef void run_stream(Model *model, Stream *stream, Core *core) noexcept nogil:
    cdef bint observed = (
        model.profiled or model.dump != NULL or model.seed or load(&model.has_plan)
        or model.runner != NULL
    )
    cdef Flow flow = GO_ON
    cdef const Task *task
    while flow == GO_ON and stream.position < stream.count and load(&model.state) == state.IN_RUN:
        task = &stream.tasks[stream.position]
        stream.position += 1
        if observed:
            if model.runner:
                flow = run_on_card(model, stream, task, core)
            else:
                flow = run_observed(model, stream, task, core)
        elif task.kind != state.KERNEL:
            flow = run_task(model, stream, task, core)
        elif run_kernel(<Function *>task.subject, &task.of.launch, core):
            flow = stop_run(model, stream, task.id, core)
    if flow == PARKED:
        return
    enter(model)
    if flow == GIVE_WAY:
        queue_stream(model, stream)
    elif stream.restarts and load(&model.state) == state.IN_RUN:
        stream.restarts -= 1
        stream.position = stream.restart_position
        queue_stream(model, stream)
    else:
        stream.state = state.IDLE
        store(&model.active, model.active - 1)
    leave(model)


cdef void run_next_stream(void *subject, Core *core) noexcept nogil:
    cdef Model *model = <Model *>subject
    enter(model)
    cdef Stream *chosen = model.ready.first
    cdef Stream *stream = chosen.next if model.seed else NULL
    while stream:
        if stream.priority > chosen.priority:
            chosen = stream
        stream = stream.next
    remove(&model.ready, chosen)
    chosen.state = state.RUNNING
    leave(model)
    run_stream(model, chosen, core)


cdef void run_until_still(Model *model, Core *core) noexcept nogil:
    """Return when no stream is ready or running, and no other thread is inside the model."""
    cdef Patience patience = Patience(0, 0)
    if not model.team:
        while model.active:
            run_next_stream(model, core)
        return
    # The caller starts on the first stream before any worker can.
    cdef uint32_t offers = load(&model.team.offers)
    if offers and swap_if(&model.team.offers, offers, offers - 1):
        call_for_help(model)
        run_next_stream(model, core)
    while load(&model.active):
        if lend_a_hand(core):
            patience = Patience(0, 0)
        else:
            wait_a_little(&patience)
        heed_interrupt(model, core)
    enter(model)
    leave(model)


cdef uint64_t patience_for_stall(Model *model) noexcept nogil:
    """How long to wait for the world outside. It cannot help if the events are the model's own."""
    cdef uint64_t limit = setting(state.GE_OPTION_DEADLOCK_MS) * MILLISECOND
    cdef bint hopeless = True
    cdef Stream *stream = model.blocked.first
    cdef Task *task
    while stream:
        task = &stream.tasks[stream.position - 1]
        if (<Event *>task.subject).shared or not (<Event *>task.subject).recorded_by_model:
            hopeless = False
        if task.of.signal.seconds:
            limit = min(limit, <uint64_t>task.of.signal.seconds * SECOND)
        stream = stream.next
    return 0 if hopeless else limit


cdef bint may_hear_from_outside(Model *model, Core *core) noexcept nogil:
    """Whether a queue is moving, or a model that records an awaited event.

    Inside a kernel no model counts, since it may be the one that the kernel is holding up.
    """
    cdef Stream *stream = NULL if core.outer else model.blocked.first
    cdef Model *other
    while stream:
        other = recorder_of(<Event *>stream.tasks[stream.position - 1].subject)
        if other != NULL and load(&other.state) == state.IN_RUN and load(&other.active):
            return True
        stream = stream.next
    return queues.running > queues.stalled_runs + queues.stalled_callbacks


cdef void outlast_stall(Model *model, Core *core) noexcept nogil:
    """Every stream left is waiting: see one of them released, or fail the run as a deadlock."""
    cdef uint64_t last_sign_of_life = now()
    cdef uint64_t limit
    cdef bint released
    lock()
    cdef uint32_t duties = begin_stall()
    while load(&model.state) == state.IN_RUN:
        unlock()
        heed_interrupt(model, core)
        lock()
        enter(model)
        limit = patience_for_stall(model)
        release_waiters(model, NULL)
        released = model.active != 0
        leave(model)
        if released:
            break
        if limit and nudge():
            last_sign_of_life = now()
        elif limit and may_hear_from_outside(model, core):
            await_news(limit)
            last_sign_of_life = now()
        elif now() - last_sign_of_life < limit:
            await_news(limit)
        else:
            report_deadlock(model, core)
    end_stall(duties)
    unlock()


cdef void report_deadlock(Model *model, Core *core) noexcept nogil:
    cdef Stream *stream = model.blocked.first
    blame(&core.failure, codes.MODEL_EXECUTE, "deadlock: no stream of the model can go on")
    while stream:
        describe_wait(&core.failure, stream, &stream.tasks[stream.position - 1])
        stream = stream.next
    stream = model.blocked.first
    stop_run(model, stream, stream.position - 1, core)


cdef void clear_events(Model *model) noexcept nogil:
    """A run that was cut short has skipped resets, and the next must not find its events fired."""
    cdef Stream *stream = model.streams
    cdef uint32_t index
    while stream:
        for index in range(stream.count):
            if stream.tasks[index].kind == state.RECORD:
                store(&(<Event *>stream.tasks[index].subject).fired, False)
        stream = stream.sibling


cdef rtError_t recheck_memory(Model *model, geTaskFailure *failure) noexcept nogil:
    cdef Stream *stream = model.streams
    cdef uint32_t index
    cdef int use = CAPTURE if on_card(&model.base) else CAPTURE | BY_HOST
    cdef rtError_t code
    lock()
    try:
        while stream:
            for index in range(stream.count):
                code = check_task(&stream.tasks[index], use)
                if code:
                    failure.stream_id = stream.base.id
                    failure.task_id = index
                    return blame(
                        failure, code, "what the task uses has been released since the load: %s",
                        this_thread().message
                    )
            stream = stream.sibling
        model.checked_epoch = sim.memory_epoch
        return 0
    finally:
        unlock()


cdef void begin_run(Model *model, Core *core) noexcept nogil:
    cdef Stream *stream = model.streams
    cdef uint32_t index = 0
    if model.cores:
        core.limit = min(core.limit, model.cores)
    model.seed = setting(state.GE_OPTION_ORDER_SEED)
    model.team = NULL
    model.active = 0
    model.ready.first = model.blocked.first = NULL
    while stream:
        stream.state = state.IDLE
        stream.restarts = 0
        stream.index = index
        if model.seed:
            stream.priority = hostile_priority(model.seed, index)
        if model.profiled and stream.count:
            memset(stream.times, 0, stream.count * sizeof(geTaskTime))
        if stream.is_head:
            start_stream(model, stream, 0)
        stream = stream.sibling
        index += 1
    if model.seed or model.runner:
        return
    if model.stream_count > 1 and core.limit > 1 and form_team(core):
        model.team = core.team
        model.team.errand = run_next_stream
        model.team.errand_subject = model
        store(&model.team.offers, model.active)


cdef rtError_t run(Model *model, Core *core) noexcept nogil:
    if not model.loaded:
        return blame(&core.failure, codes.MODEL_EXECUTE, "the model is no longer loaded")
    if model.checked_epoch != load(&sim.memory_epoch) and recheck_memory(model, &core.failure):
        return core.failure.code
    if on_card(&model.base) and sim.cards.begin(model, core):
        return core.failure.code
    begin_run(model, core)
    run_until_still(model, core)
    while model.blocked.first and load(&model.state) == state.IN_RUN:
        outlast_stall(model, core)
        run_until_still(model, core)
    if core.team:
        disband(core)
    if model.runner and sim.cards.end(model, load(&model.state) == state.IN_RUN, core):
        fail_run(model, core)
    cdef uint32_t outcome = load(&model.state)
    if outcome == state.IN_RUN:
        return 0
    clear_events(model)
    if outcome == state.FAILING:
        core.failure = model.failure
        return core.failure.code
    return blame(&core.failure, codes.MODEL_ABORT_NORMAL, "the run was aborted")


cdef void await_turn(Model *model) noexcept nogil:
    cdef Patience patience = Patience(0, 0)
    lock()
    cdef uint32_t duties = begin_stall()
    unlock()
    while not swap_if(&model.state, state.AT_REST, state.IN_RUN):
        wait_a_little(&patience)
    lock()
    end_stall(duties)
    unlock()


cdef rtError_t replay(Object *subject, uint64_t handle, uint64_t ticket, Core *core) noexcept nogil:
    """Run a model once the run before it is over. A failure is described in `core.failure`.

    Queued runs have tickets, counted from 1. The handle reveals a model destroyed meanwhile.
    """
    cdef Model *model = <Model *>subject
    cdef rtError_t code
    core.failure.stream_id = core.failure.task_id = <uint32_t>state.NO_TASK
    if not swap_if(&model.state, state.AT_REST, state.IN_RUN):
        if core.outer:
            return blame(&core.failure, codes.MODEL_EXECUTE, "a kernel cannot wait for a model")
        await_turn(model)
    if model.base.handle != handle:
        code = blame(&core.failure, codes.INVALID_HANDLE, "the model has been destroyed")
    elif 0 < ticket <= load64(&model.aborted_tickets):
        code = blame(&core.failure, codes.MODEL_ABORT_NORMAL, "rtModelAbort cancelled the run")
    else:
        model.caller = core if model.interrupt and not ticket else NULL
        model.next_question = 0
        code = run(model, core)
    store(&model.state, state.AT_REST)
    return code


cdef void recover_from_fork() noexcept nogil:
    """In a forked child, the threads that were running models are gone."""
    cdef uint32_t cursor = 0
    cdef Model *model = <Model *>next_live(state.MODEL, &cursor)
    while model:
        if model.state != state.AT_REST:
            clear_events(model)
            model.lock = 0
            model.state = state.AT_REST
        model = <Model *>next_live(state.MODEL, &cursor)


pthread_atfork(NULL, NULL, recover_from_fork)
