/* crew_stress BLOCKS THREADS LAUNCHERS: several threads launch at once, each with its own workers.
 * Prints the shares that ran, and how many of them helpers took. Fails if one ran out of turn. */
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "crew.c"

enum { LAUNCHES = 20, STEPS = 20, MOST_THREADS = 64 };

/* Only the crew orders the accesses to `step` and `counts`, so a thread sanitizer checks it. */
typedef struct {
    uint32_t step, counts[MAX_CREW + 1];
    _Atomic uint32_t next_block;
} Launch;

static uint32_t blocks, threads;
static _Atomic uint32_t ran, helped;
static _Thread_local bool leads;

static void require(bool condition) {
    if (!condition) abort();
}

static void count_share(const void *subject, uint32_t index, uint32_t shares, void *scratch) {
    Launch *launch = (Launch *)subject;
    require(shares == blocks && scratch == &leads);
    sched_yield(); /* lets the others in, however few the cores */
    require(++launch->counts[index] == launch->step);
    atomic_fetch_add_explicit(&ran, 1, memory_order_relaxed);
    atomic_fetch_add_explicit(&helped, !leads, memory_order_relaxed);
}

static void lead(Launch *launch, const geLaunchContext *ctx) {
    Crew *crew = gather_crew(ctx);
    for (launch->step = 1; launch->step <= STEPS; launch->step++) {
        share_step(crew, ctx, count_share, launch);
        for (uint32_t i = 0; i < blocks; i++) require(launch->counts[i] == launch->step);
    }
    dismiss_crew(crew);
}

static void *work(void *subject) {
    Launch *launch = subject;
    uint64_t args[] = {(uintptr_t)launch, 0};
    geLaunchContext ctx = {
        .block_dim = blocks, .args = args, .args_size = sizeof args, .scratch = &leads};
    while ((ctx.block_idx = launch->next_block++) < blocks) {
        if ((leads = !ctx.block_idx))
            lead(launch, &ctx);
        else
            help_crew(&ctx);
    }
    return NULL;
}

static void run_threads(uint32_t count, void *(*function)(void *), void *subject) {
    pthread_t started[MOST_THREADS];
    for (uint32_t i = 0; i < count; i++)
        require(!pthread_create(&started[i], NULL, function, subject));
    for (uint32_t i = 0; i < count; i++) pthread_join(started[i], NULL);
}

static void *launch_often(void *unused) {
    for (int i = 0; i < LAUNCHES; i++) run_threads(threads, work, &(Launch){0});
    return unused;
}

int main(int argc, char **argv) {
    require(argc == 4);
    blocks = atoi(argv[1]);
    threads = atoi(argv[2]);
    run_threads(atoi(argv[3]), launch_often, NULL);
    printf("%u %u\n", ran, helped);
    return 0;
}
