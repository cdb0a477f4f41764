"""Runs the queues of plain streams, those that are not bound to a model.

Dispatcher threads stand in for the caller who has gone on to other things: each takes a ready
stream and shares its blocks with the pool like any other caller. A thread that synchronizes runs
its stream itself if it gets there first. Every function here is called with the lock held.
"""

from libc.stdint cimport UINT64_MAX
from libc.stdlib cimport free, malloc

from ge_native.sim cimport codes, state
from ge_native.sim.core cimport (
    blame, enter_core, explain, fail, find, leave_core, lock, next_live, noun, out_of_memory,
    report, setting, sim, this_thread, unlock,
)
from ge_native.sim.hooks cimport announce_failure
from ge_native.sim.memory cimport free_discarded
from ge_native.sim.pool cimport disband
from ge_native.sim.port cimport (
    MICROSECOND, MILLISECOND, SECOND, add, load, now, pthread_atfork, sched_yield, sleep_on,
    start_thread, store, store64, swap_if, wake,
)
from ge_native.sim.state cimport Core, QueuedTask, StreamList
from ge_native.sim.tasks cimport append, drop_task, perform_on, remove

cdef enum:
    DISPATCHER_ALLOWANCE = 16  # even on few cores, since a kernel may block
    DISPATCHER_SPIN_TIME = 50 * MICROSECOND
    TICK = 10 * MILLISECOND

cdef StreamList ready
cdef StreamList blocked
cdef uint32_t ready_count = 0
cdef uint32_t dispatchers = 0
cdef uint32_t idle_dispatchers = 0
cdef uint32_t bell = 0  # dispatchers sleep on it
cdef uint32_t news = 0  # host threads sleep on it
cdef uint32_t listeners = 0
cdef uint64_t last_review = 0


cdef uint64_t hostile_priority(uint64_t seed, uint64_t index) noexcept nogil:
    """A stream's rank under a seed. Seeds 2n - 1 and 2n give opposite orders."""
    cdef uint64_t mixed = ((seed + 1) >> 1) * 0x9E3779B97F4A7C15ULL + index
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9ULL
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EBULL
    return mixed if seed & 1 else ~mixed


cdef bint take_signal(Event *event) noexcept nogil:
    """Whether a wait may pass. It uses up a notify's signal, and needs no lock."""
    cdef uint32_t fired = load(&event.fired)
    if event.base.kind == state.NOTIFY:
        while fired and not swap_if(&event.fired, fired, fired - 1):
            fired = load(&event.fired)
    return fired != 0


cdef Model *recorder_of(const Event *event) noexcept nogil:
    return <Model *>find(event.model, state.MODEL) if event.recorded_by_model else NULL


cdef void describe_wait(geTaskFailure *failure, Stream *stream, const Task *task) noexcept nogil:
    explain(failure, "; stream %u waits at task %u for ", stream.base.id, task.id)
    if task.kind == state.CALLBACK:
        explain(failure, "a callback to return from rtProcessReport")
    else:
        explain(failure, "%s %u", noun(task.subject.kind), task.subject.id)


cdef void add_duty(int change) noexcept nogil:
    queues.running += change
    this_thread().duties += change


cdef uint32_t begin_stall() noexcept nogil:
    """Stop what this thread is running from counting as progress that others could wait for."""
    cdef uint32_t duties = this_thread().duties
    this_thread().duties = 0
    queues.stalled_runs += duties
    return duties


cdef void end_stall(uint32_t duties) noexcept nogil:
    this_thread().duties = duties
    queues.stalled_runs -= duties


cdef void spread_news() noexcept nogil:
    if listeners:
        add(&news, 1)
        wake(&news, True)


cdef void await_news(uint64_t limit) noexcept nogil:
    """Sleep without the lock until something has changed, or for a tick at most."""
    global listeners
    cdef uint32_t seen = news
    listeners += 1
    unlock()
    sleep_on(&news, seen, min(limit, <uint64_t>TICK))
    lock()
    listeners -= 1


cdef bint add_dispatcher() noexcept nogil:
    global dispatchers, idle_dispatchers
    cdef bint started = start_thread(dispatch, NULL, "ge-stream")
    dispatchers += started
    idle_dispatchers += started
    return started


cdef void make_ready(Stream *stream) noexcept nogil:
    global ready_count
    stream.state = state.READY
    append(&ready, stream)
    ready_count += 1
    if setting(state.GE_OPTION_ORDER_SEED):
        return
    if idle_dispatchers:
        add(&bell, 1)
        wake(&bell, False)
    cdef uint64_t most = max(setting(state.GE_OPTION_CORES), <uint64_t>DISPATCHER_ALLOWANCE)
    if ready_count > idle_dispatchers and dispatchers < most:
        add_dispatcher()


cdef rtError_t enqueue(Stream *stream, const Task *task) noexcept nogil:
    cdef QueuedTask *node = <QueuedTask *>malloc(sizeof(QueuedTask))
    if not node:
        return out_of_memory()
    node.task = task[0]
    node.next = NULL
    node.era = sim.era
    if stream.first:
        stream.last.next = node
    else:
        stream.first = node
    stream.last = node
    store64(&stream.issued, stream.issued + 1)
    sim.queued_tasks[node.era] += 1
    if stream.state == state.IDLE:
        make_ready(stream)
    return 0


cdef void withdraw_early_wait(state.Signal *wait) noexcept nogil:
    wait.early_link[0] = wait.next_early
    if wait.next_early:
        wait.next_early.of.signal.early_link = wait.early_link


cdef void retire(Stream *stream) noexcept nogil:
    cdef QueuedTask *node = stream.first
    stream.first = node.next
    store64(&stream.completed, stream.completed + 1)
    sim.queued_tasks[node.era] -= 1
    if node.task.kind == state.RUN_MODEL:
        (<Model *>node.task.subject).queued_runs -= 1
    elif node.task.kind == state.WAIT and node.task.of.signal.early_link:
        withdraw_early_wait(&node.task.of.signal)
    drop_task(&node.task)
    free(node)
    free_discarded()


cdef void note_failure(Stream *stream, geTaskFailure *failure) noexcept nogil:
    """Keep the failure of the stream's first task for the next synchronize."""
    if stream.first.task.kind != state.RUN_MODEL:
        failure.stream_id = stream.base.id
        failure.task_id = stream.first.task.id
    if not stream.failed_position or stream.told_event:
        stream.told_event = False
        stream.failure = failure[0]
        store64(&stream.failed_position, stream.completed + 1)


cdef void abandon(Stream *stream, geTaskFailure *failure) noexcept nogil:
    note_failure(stream, failure)
    while stream.first:
        retire(stream)
    stream.state = state.IDLE


cdef bint has_reached(uint64_t handle, uint64_t position) noexcept nogil:
    cdef Stream *stream = <Stream *>find(handle, state.STREAM)
    return not stream or stream.completed >= position


cdef bint may_pass(Stream *stream) noexcept nogil:
    """Whether the stream's first task, a wait or a posted callback, is over."""
    cdef Task *task = &stream.first.task
    cdef Event *event = <Event *>task.subject
    cdef state.Signal *signal = &task.of.signal
    cdef geTaskFailure failure
    if task.kind == state.CALLBACK:
        return task.of.callback.finished or not task.of.callback.blocks
    if signal.tests_flag and not load(&event.fired):
        return False
    if signal.stream:
        return has_reached(signal.stream, signal.position)
    if event.base.kind == state.EVENT:
        return load(&event.fired) and event.recorded_by_model
    if signal.seconds and stream.state == state.BLOCKED:
        if now() - stream.blocked_since >= <uint64_t>signal.seconds * SECOND:
            blame(
                &failure, codes.WAIT_TIMEOUT, "notify %u was not signalled within %u s",
                event.base.id, signal.seconds
            )
            note_failure(stream, &failure)
            return True
    return take_signal(event)


cdef bint review_blocked() noexcept nogil:
    """Release the streams whose wait is over, tell the host threads, and say if there were any."""
    cdef bint released = False
    cdef Stream *following = blocked.first
    cdef Stream *stream
    while following:
        stream = following
        following = stream.next
        if may_pass(stream):
            released = True
            remove(&blocked, stream)
            retire(stream)
            if stream.first:
                make_ready(stream)
            else:
                stream.state = state.IDLE
    spread_news()
    return released


cdef void post_callback(Stream *stream, Task *task) noexcept nogil:
    cdef Report *posted = <Report *>task.owned
    task.owned = NULL
    posted[0] = Report(
        task.of.callback, stream.subscriber, stream.base.handle, stream.completed + 1, NULL
    )
    if queues.reports:
        queues.last_report.next = posted
    else:
        queues.reports = posted
    queues.last_report = posted
    spread_news()


cdef void do_work(Stream *stream, Task *task) noexcept nogil:
    cdef geTaskFailure failure
    cdef rtError_t code
    unlock()
    cdef Core *core = enter_core()
    if not core:
        code = blame(&failure, codes.MEMORY_ALLOCATION, "the host has no memory for another core")
    else:
        if task.kind == state.RUN_MODEL:
            code = task.of.run.replay(task.subject, task.subject.handle, task.of.run.ticket, core)
        else:
            code = perform_on(stream, task, core)
            core.failure.stream_id = stream.base.id
            core.failure.task_id = task.id
        if core.team:
            disband(core)
        if code:
            failure = core.failure
            announce_failure(&failure, stream.base.device)
        leave_core(core)
    lock()
    if code:
        note_failure(stream, &failure)


cdef bint step(Stream *stream) noexcept nogil:
    """Carry out the stream's first task, unless it has to wait."""
    cdef Task *task = &stream.first.task
    cdef Event *event = <Event *>task.subject
    cdef bint records = task.kind == state.RECORD
    if task.kind == state.WAIT or task.kind == state.CALLBACK:
        if task.kind == state.CALLBACK:
            post_callback(stream, task)
        if not may_pass(stream):
            return False
    elif records:
        event.time = now()
        add(&event.fired, event.base.kind == state.NOTIFY or not load(&event.fired))
    elif task.kind == state.RESET:
        store(&event.fired, False)
    else:
        do_work(stream, task)
    retire(stream)
    if records:
        review_blocked()
    return True


cdef void run_stream(Stream *stream, uint64_t until) noexcept nogil:
    global ready_count
    cdef bint moving = True
    remove(&ready, stream)
    ready_count -= 1
    stream.state = state.RUNNING
    add_duty(1)
    while moving and stream.first and stream.completed < until:
        moving = step(stream)
    add_duty(-1)
    if not moving:
        stream.state = state.BLOCKED
        stream.blocked_since = now()
        append(&blocked, stream)
    elif stream.first:
        make_ready(stream)
    else:
        stream.state = state.IDLE
    spread_news()


cdef void *dispatch(void *_argument) noexcept nogil:
    global idle_dispatchers
    cdef uint32_t rung
    cdef uint64_t start
    lock()
    while True:
        idle_dispatchers -= 1
        while ready.first and not setting(state.GE_OPTION_ORDER_SEED):
            run_stream(ready.first, UINT64_MAX)
        idle_dispatchers += 1
        rung = bell
        unlock()
        start = now()
        while load(&bell) == rung and now() - start < DISPATCHER_SPIN_TIME:
            sched_yield()
        sleep_on(&bell, rung, 0)
        lock()


cdef bint nudge() noexcept nogil:
    """Move work that nothing else would: a wait past its time limit, or a task under a seed."""
    global last_review
    if blocked.first and now() - last_review >= TICK:
        last_review = now()
        if review_blocked():
            return True
    cdef uint64_t seed = setting(state.GE_OPTION_ORDER_SEED)
    cdef Stream *chosen = ready.first
    cdef Stream *stream = chosen
    if not chosen:
        return False
    if dispatchers and not seed:
        if not idle_dispatchers and queues.running <= queues.stalled_runs:
            return add_dispatcher()  # all are held by models, which may be waiting for this stream
        add(&bell, 1)
        wake(&bell, False)
        return False
    while stream:
        if hostile_priority(seed, stream.base.id) > hostile_priority(seed, chosen.base.id):
            chosen = stream
        stream = stream.next
    run_stream(chosen, chosen.completed + 1)
    return True


cdef bint may_hear_from_a_model() noexcept nogil:
    """Whether a stream waits for a model that some thread is running without a queue."""
    cdef Stream *stream = blocked.first
    cdef Event *event
    cdef Model *model
    while stream:
        event = <Event *>stream.first.task.subject
        model = recorder_of(event) if event else NULL
        if model != NULL and load(&model.state) == state.IN_RUN:
            return True
        stream = stream.next
    return False


cdef void break_deadlock(int device) noexcept nogil:
    """Fail every stalled stream of the device, and drop its tasks."""
    cdef geTaskFailure failure
    cdef Stream *following = blocked.first
    cdef Stream *stream
    blame(&failure, codes.WAIT_TIMEOUT, "deadlock: no stream can go on")
    while following:
        describe_wait(&failure, following, &following.first.task)
        following = following.next
    following = blocked.first
    while following:
        stream = following
        following = stream.next
        if stream.base.device == device:
            remove(&blocked, stream)
            abandon(stream, &failure)
    review_blocked()


cdef rtError_t drain(uint64_t handle, uint64_t position) noexcept nogil:
    """Wait until a stream has completed so many tasks. Any object may be gone afterwards."""
    if has_reached(handle, position):
        return 0
    cdef state.Thread *thread = this_thread()
    cdef uint64_t last_sign_of_life = now()
    cdef uint64_t grace = setting(state.GE_OPTION_DEADLOCK_MS) * MILLISECOND
    cdef Stream *stream
    if thread.core:
        return fail(codes.TS_ERROR, "a kernel or a failure hook cannot wait for a stream")
    queues.stalled_callbacks += thread.in_callback
    while not has_reached(handle, position):
        stream = <Stream *>find(handle, state.STREAM)
        if stream.state == state.READY and not setting(state.GE_OPTION_ORDER_SEED):
            run_stream(stream, position)
            last_sign_of_life = now()
        elif nudge():
            last_sign_of_life = now()
        else:
            if ready.first or queues.running > queues.stalled_callbacks or may_hear_from_a_model():
                last_sign_of_life = now()
            elif now() - last_sign_of_life >= grace:
                break_deadlock(stream.base.device)
                break
            await_news(TICK)
    queues.stalled_callbacks -= thread.in_callback
    return 0


cdef rtError_t synchronize(uint64_t handle, uint64_t position) noexcept nogil:
    """Drain a stream, and report the first failure up to that position, once."""
    cdef rtError_t code = drain(handle, position)
    cdef Stream *stream = <Stream *>find(handle, state.STREAM)
    if code or not stream:
        return code
    if 0 < stream.failed_position <= position:
        code = report(&stream.failure)
        store64(&stream.failed_position, 0)
    return code


cdef rtError_t synchronize_event(uint64_t handle, uint64_t position) noexcept nogil:
    """The same, but whoever owns the stream is still to hear of the failure."""
    cdef rtError_t code = drain(handle, position)
    cdef Stream *stream = <Stream *>find(handle, state.STREAM)
    if code or not stream or stream.told_event or not 0 < stream.failed_position <= position:
        return code
    stream.told_event = True
    return report(&stream.failure)


cdef void recover_from_fork() noexcept nogil:
    """Queued work stays for the child to run, but a task that was under way cannot be resumed."""
    global dispatchers, idle_dispatchers, listeners
    cdef geTaskFailure failure
    cdef uint32_t cursor = 0
    cdef Stream *stream = <Stream *>next_live(state.STREAM, &cursor)
    dispatchers = idle_dispatchers = listeners = 0
    queues.running = queues.stalled_runs = queues.stalled_callbacks = 0
    while stream:
        if not stream.model and stream.state == state.RUNNING:
            blame(&failure, codes.TS_ERROR, "the process forked while the task was running")
            failure.stream_id = stream.base.id
            failure.task_id = stream.first.task.id
            abandon(stream, &failure)
        stream = <Stream *>next_live(state.STREAM, &cursor)


pthread_atfork(NULL, NULL, recover_from_fork)
