/* Crews live in a table, where a launch's blocks find theirs by its output's address. So a launch
 * leaves no state behind, and a helper that comes too late reads nothing that has been freed. */
#include "crew.h"

#include <pthread.h>
#include <sched.h>

enum {
    MAX_CREWS = 32,
    LOOKS = 100,            /* for a leader that has started at the same moment */
    SPINS = 2000,           /* before a waiting core is offered to others */
    APART = 2 * CACHE_LINE, /* since cores fetch lines in pairs */
};
enum { FREE, CLOSED }; /* keys that are no address */

typedef struct {
    _Alignas(APART) _Atomic uint64_t claimed; /* the latest step, like `done` */
    _Atomic uint64_t done;
} Share;

struct Crew {
    _Alignas(APART) _Atomic uint64_t step;
    CrewTask *task; /* these two are read only under a claim */
    const void *subject;
    uint32_t size;
    _Atomic uint32_t helpers;
    Share shares[MAX_CREW];
};

static Crew crews[MAX_CREWS];
static _Atomic uintptr_t keys[MAX_CREWS];

/* A forked child has none of the threads. */
static void forget_crews(void) {
    for (int i = 0; i < MAX_CREWS; i++) {
        crews[i].helpers = 0;
        keys[i] = FREE;
    }
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_crews);
}

static void relax(uint32_t *spins) {
    if (++*spins > SPINS) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static bool claim(Share *share, uint64_t step) {
    return atomic_compare_exchange_strong(&share->claimed, &(uint64_t){step - 1}, step);
}

Crew *gather_crew(const geLaunchContext *ctx) {
    for (int i = 0; i < MAX_CREWS && ctx->block_dim > 1 && ctx->block_dim <= MAX_CREW; i++) {
        if (!atomic_compare_exchange_strong(&keys[i], &(uintptr_t){FREE}, CLOSED)) continue;
        Crew *crew = &crews[i];
        crew->size = ctx->block_dim;
        crew->step = 0;
        for (uint32_t j = 0; j < ctx->block_dim; j++)
            crew->shares[j].claimed = crew->shares[j].done = 0;
        keys[i] = (uintptr_t)output_arg(ctx);
        return crew;
    }
    return NULL;
}

void share_step(Crew *crew, const geLaunchContext *ctx, CrewTask *task, const void *subject) {
    uint64_t step = 0;
    if (crew) {
        crew->task = task;
        crew->subject = subject;
        step = ++crew->step;
    }
    for (uint32_t i = 0; i < ctx->block_dim; i++) {
        if (crew && i && !claim(&crew->shares[i], step)) continue;
        task(subject, i, ctx->block_dim, ctx->scratch);
        if (crew) atomic_store_explicit(&crew->shares[i].done, step, memory_order_relaxed);
    }
    for (uint32_t i = 1, spins = 0; crew && i < ctx->block_dim; i++)
        while (crew->shares[i].done != step) relax(&spins);
}

void dismiss_crew(Crew *crew) {
    if (!crew) return;
    keys[crew - crews] = CLOSED;
    for (uint32_t spins = 0; crew->helpers;) relax(&spins);
    keys[crew - crews] = FREE;
}

static void take_share(Crew *crew, uint32_t index, uint64_t step, void *scratch) {
    if (index >= crew->size || !claim(&crew->shares[index], step)) return;
    crew->task(crew->subject, index, crew->size, scratch);
    crew->shares[index].done = step;
}

/* Having been counted, a helper that still sees the key keeps the crew from being used again.
 * After its own share, it meets the leader in those of the blocks that no core has started. */
static void serve(Crew *crew, uintptr_t key, const geLaunchContext *ctx) {
    uint64_t seen = 0;
    crew->helpers++;
    for (uint32_t spins = 0; keys[crew - crews] == key; relax(&spins)) {
        uint64_t step = crew->step;
        if (step == seen) continue;
        seen = step;
        spins = 0;
        take_share(crew, ctx->block_idx, step, ctx->scratch);
        for (uint32_t i = crew->size - 1; i && crew->helpers + 1 < crew->size; i--)
            take_share(crew, i, step, ctx->scratch);
    }
    crew->helpers--;
}

void help_crew(const geLaunchContext *ctx) {
    uintptr_t key = (uintptr_t)output_arg(ctx);
    for (uint32_t looks = 0; looks < LOOKS; relax(&looks)) {
        for (int i = 0; i < MAX_CREWS; i++) {
            if (keys[i] != key) continue;
            serve(&crews[i], key, ctx);
            return;
        }
    }
}
