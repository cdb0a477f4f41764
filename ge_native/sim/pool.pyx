# cython: cdivision=True
"""The pool of cores.

A thread with parallel work forms a team: it takes seat 0 and recruits idle workers, who keep their
seats until its run ends. A task's blocks are dealt out in contiguous shares, one for each seat, so
that a core meets the same part of a tensor in one task after another. Whoever runs out steals from
the far end of another share. Nobody therefore waits for a worker that is asleep or has lost its
core, unless that worker is in the middle of a block.

Teams are never freed, and a task is only read after one of its blocks has been claimed. That makes
it harmless for a worker to learn late that it was dismissed.
"""

from libc.string cimport memset
from posix.mman cimport MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap

from ge_native.sim.core cimport enter_core, lock, setting, unlock
from ge_native.sim.port cimport (
    MICROSECOND, add, fence, load, load64, now, pause, pthread_atfork, sched_yield, sleep_on,
    start_thread, store, store64, swap64_if, swap_if, usleep, wake,
)
from ge_native.sim.state cimport GE_OPTION_CORES, MAX_CORES, Seat

cdef enum:
    # A waiting thread spins, then offers its core to others between looks, and then sleeps.
    SPIN_TIME = 100 * MICROSECOND
    YIELD_TIME = 1500 * MICROSECOND
    POLLS_PER_CLOCK_READ = 64

cdef struct Worker:
    uint64_t seat  # atomic: a Seat's address, or 0
    char padding_1[120]
    uint32_t asleep  # atomic
    char padding_2[124]

cdef Worker workers[MAX_CORES]
cdef uint32_t worker_count = 0  # atomic
cdef uint32_t busy_cores = 0  # atomic: the members of all teams
cdef Team *teams = NULL


cdef bint keep_polling(Patience *patience) noexcept nogil:
    """Pass a moment. False means that the wait has become long enough to sleep."""
    patience.polls += 1
    if patience.polls % POLLS_PER_CLOCK_READ:
        pause()
        return True
    cdef uint64_t time = now()
    if not patience.since:
        patience.since = time
    if time - patience.since > YIELD_TIME:
        return False
    if time - patience.since > SPIN_TIME:
        sched_yield()
    return True


cdef void wait_a_little(Patience *patience) noexcept nogil:
    if not keep_polling(patience):
        usleep(min(1000U, (now() - patience.since) // (64 * MICROSECOND)))


cdef inline bint has_blocks(Seat *seat) noexcept nogil:
    cdef uint64_t blocks = load64(&seat.blocks)
    return <uint32_t>blocks < blocks >> 32


cdef inline bint claim(Seat *seat, bint steal, uint32_t *block) noexcept nogil:
    cdef uint64_t blocks
    while True:
        blocks = load64(&seat.blocks)
        if <uint32_t>blocks >= blocks >> 32:
            return False
        if swap64_if(&seat.blocks, blocks, blocks - (<uint64_t>1 << 32) if steal else blocks + 1):
            block[0] = <uint32_t>(blocks >> 32) - 1 if steal else <uint32_t>blocks
            return True


cdef inline void run_block(Team *team, Core *core) noexcept nogil:
    if load(&team.failed):
        return
    core.failure.cause[0] = 0
    cdef int32_t result = team.run(&core.launch)
    if result and swap_if(&team.failed, False, True):
        team.failure = core.failure
        team.failure.kernel_result = result


cdef uint32_t run_claims(Team *team, Core *core) noexcept nogil:
    """Run the rest of this core's share and then what others have left, and count the blocks."""
    cdef uint32_t count = 0
    cdef uint32_t step
    while claim(&team.seats[core.seat], False, &core.launch.block_idx):
        run_block(team, core)
        count += 1
    for step in range(1, team.shares + 1):
        while claim(&team.seats[(core.seat + step) % team.shares], True, &core.launch.block_idx):
            run_block(team, core)
            count += 1
    return count


cdef bint lend_a_hand(Core *core) noexcept nogil:
    """Do a piece of the team's work, if there is any. Errands come first: they bring more."""
    cdef Team *team = core.team
    cdef uint32_t offers = load(&team.offers)
    if offers and swap_if(&team.offers, offers, offers - 1):
        core.limit = team.limit
        team.errand(team.errand_subject, core)
        return True
    if not claim(&team.seats[core.seat], False, &core.launch.block_idx):
        return False
    core.launch.block_dim = team.block_dim
    core.launch.args = team.args
    core.launch.args_size = team.args_size
    core.launch.sm_desc = team.sm_desc
    core.launch.user_data = team.user_data
    run_block(team, core)
    add(&team.finished, 1 + run_claims(team, core))
    return True


cdef void sleep_until_needed(Worker *worker, Seat *seat) noexcept nogil:
    store(&worker.asleep, True)
    fence()
    if <Seat *>load64(&worker.seat) == seat:
        if not seat or not (has_blocks(seat) or load(&seat.team.offers)):
            sleep_on(&worker.asleep, True, 0)
    store(&worker.asleep, False)


cdef void *work(void *argument) noexcept nogil:
    cdef Worker *worker = <Worker *>argument
    cdef Core *core = enter_core()
    cdef Patience patience = Patience(0, 0)
    cdef Seat *seat
    while core:
        seat = <Seat *>load64(&worker.seat)
        if seat:
            core.team = seat.team
            core.seat = seat.index
        if seat and lend_a_hand(core):
            patience = Patience(0, 0)
        elif not keep_polling(&patience):
            sleep_until_needed(worker, seat)
            patience = Patience(0, 0)
    return NULL


cdef Team *adopt_team() noexcept nogil:
    global teams
    cdef Team *team = teams
    cdef uint32_t index
    while team and not swap_if(&team.owned, False, True):
        team = team.next
    if team:
        return team
    team = <Team *>mmap(
        NULL, sizeof(Team), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0
    )
    if team == MAP_FAILED:
        return NULL
    for index in range(<uint32_t>MAX_CORES):
        team.seats[index].team = team
        team.seats[index].index = index
    team.owned = True
    team.next = teams
    teams = team
    return team


cdef Team *form_team(Core *core) noexcept nogil:
    """The team that the core is in, or a new one that it leads. Null if memory is short."""
    if core.team:
        return core.team
    if not core.own_team:
        lock()
        core.own_team = adopt_team()
        unlock()
        if not core.own_team:
            return NULL
    core.team = core.own_team
    core.team.limit = core.limit
    store(&core.team.size, 1)
    add(&busy_cores, 1)
    return core.team


cdef void disband(Core *core) noexcept nogil:
    cdef Team *team = core.team
    cdef uint32_t index
    for index in range(1, team.size):
        store64(&workers[team.seats[index].worker].seat, 0)
    add(&busy_cores, -<long>team.size)
    core.team = NULL


cdef bint start_worker(uint32_t index) noexcept nogil:
    lock()
    if index == worker_count and start_thread(work, &workers[index], "ge-core"):
        store(&worker_count, index + 1)
    unlock()
    return index < load(&worker_count)


cdef void fill_seats(Team *team, uint32_t size) noexcept nogil:
    """Cores that other callers already keep busy are not on offer."""
    cdef uint32_t cores = setting(GE_OPTION_CORES)
    cdef Seat *seat
    cdef uint32_t index
    for index in range(cores - 1):
        if team.size >= size or load(&busy_cores) >= cores:
            return
        if index >= load(&worker_count) and not start_worker(index):
            return
        seat = &team.seats[team.size]
        if not load64(&workers[index].seat) and swap64_if(&workers[index].seat, 0, <uint64_t>seat):
            seat.worker = index
            add(&busy_cores, 1)
            store(&team.size, team.size + 1)


cdef inline void grow(Team *team, uint32_t size) noexcept nogil:
    size = min(size, team.limit)
    if load(&team.size) < size and swap_if(&team.recruiting, False, True):
        fill_seats(team, size)
        store(&team.recruiting, False)


cdef inline void rouse(Team *team, uint32_t size) noexcept nogil:
    """A worker that is just falling asleep may be missed, which costs help but never progress."""
    cdef Worker *worker
    cdef uint32_t index
    for index in range(1, size):
        worker = &workers[team.seats[index].worker]
        if load(&worker.asleep) and swap_if(&worker.asleep, True, False):
            wake(&worker.asleep, False)


cdef void recruit(Team *team, uint32_t size) noexcept nogil:
    """Try to have this many members awake."""
    grow(team, size)
    rouse(team, min(size, load(&team.size)))


cdef int32_t deal_blocks(Team *team, Core *core, geKernelFn run, uint32_t first) noexcept nogil:
    cdef uint64_t count = core.launch.block_dim - first
    cdef uint32_t shares = min(count, load(&team.size))
    cdef uint32_t finished = team.finished
    cdef uint64_t start = first
    cdef uint64_t end
    cdef uint32_t index
    team.run = run
    team.user_data = core.launch.user_data
    team.args = core.launch.args
    team.args_size = core.launch.args_size
    team.sm_desc = core.launch.sm_desc
    team.block_dim = core.launch.block_dim
    team.shares = shares
    team.failed = False
    for index in range(shares):
        end = first + (count * (index + 1) + shares - 1) // shares
        store64(&team.seats[index].blocks, end << 32 | start)
        start = end
    rouse(team, shares)

    finished += <uint32_t>count - run_claims(team, core)
    cdef Patience patience = Patience(0, 0)
    while load(&team.finished) != finished:
        wait_a_little(&patience)
    if not load(&team.failed):
        return 0
    core.failure = team.failure
    return team.failure.kernel_result


cdef int32_t share_blocks(Core *core, geKernelFn run) noexcept nogil:
    """Run every block of `core.launch`, with help if there is some, and return the kernel's result.

    A team shares one task at a time. While another stream has its attention, or while no worker is
    free, the core gets on with the blocks by itself and asks again after each.
    """
    cdef Team *team = form_team(core)
    cdef uint32_t blocks = core.launch.block_dim
    cdef int32_t result = 0
    cdef uint32_t block
    for block in range(blocks):
        if team and blocks - block > 1:
            grow(team, blocks - block)
            if load(&team.size) > 1 and not load(&team.posting) and swap_if(&team.posting, 0, 1):
                result = deal_blocks(team, core, run, block)
                store(&team.posting, False)
                return result
        core.launch.block_idx = block
        result = run(&core.launch)
        if result:
            break
    return result


cdef void forget_workers() noexcept nogil:
    """A forked child has none of the threads, and starts its own when it needs them."""
    global worker_count, busy_cores
    memset(workers, 0, worker_count * sizeof(Worker))
    worker_count = 0
    busy_cores = 0


pthread_atfork(NULL, NULL, forget_workers)
