/* Kernels for the runtime's tests and benchmarks. Their args are 64-bit words. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "ge/kernel.h"

static int64_t word(const geLaunchContext *ctx, uint32_t index) {
    int64_t value;
    memcpy(&value, (const char *)ctx->args + 8 * index, 8);
    return value;
}

static int32_t empty(const geLaunchContext *ctx) {
    (void)ctx;
    return 0;
}

/* cells[block] += amount */
static int32_t add(const geLaunchContext *ctx) {
    __atomic_add_fetch((int64_t *)geArg(ctx, 0) + ctx->block_idx, word(ctx, 1), __ATOMIC_RELAXED);
    return 0;
}

/* target[block] = 10 * source[last - block] + digit, so the result spells the order of tasks. */
static int32_t append(const geLaunchContext *ctx) {
    const int64_t *source = geArg(ctx, 1);
    uint64_t value = (uint64_t)source[ctx->block_dim - 1 - ctx->block_idx];
    ((uint64_t *)geArg(ctx, 0))[ctx->block_idx] = 10 * value + (uint64_t)word(ctx, 2);
    return 0;
}

/* Fails in the block whose index is in the cell. */
static int32_t fail(const geLaunchContext *ctx) {
    if (*(const int64_t *)geArg(ctx, 0) != ctx->block_idx) {
        return 0;
    }
    snprintf(ctx->error, ctx->error_size, "block %u objects", ctx->block_idx);
    return 42;
}

/* Counts itself in, and waits until the cell has reached the given number. */
static int32_t meet(const geLaunchContext *ctx) {
    int64_t *arrived = geArg(ctx, 0);
    __atomic_add_fetch(arrived, 1, __ATOMIC_SEQ_CST);
    for (int tries = 0; tries < 100000; tries++) {
        if (__atomic_load_n(arrived, __ATOMIC_SEQ_CST) >= word(ctx, 1)) {
            return 0;
        }
        usleep(100);
    }
    return 1;
}

/* For each block: its thread, its scratch, its sm_desc, and whether subnormals survive. */
static int32_t observe(const geLaunchContext *ctx) {
    uint64_t *row = (uint64_t *)geArg(ctx, 0) + 4 * ctx->block_idx;
    volatile float tiny = 1e-38f;
    ((char *)ctx->scratch)[ctx->scratch_size - 1] = 1;
    row[0] = (uint64_t)pthread_self();
    row[1] = (uint64_t)ctx->scratch;
    row[2] = (uint64_t)ctx->sm_desc;
    row[3] = tiny / 64 != 0;
    return ctx->args_size > 8 ? usleep((unsigned)word(ctx, 1)) : 0;
}

/* Keeps its core busy for some nanoseconds. */
static int32_t busy(const geLaunchContext *ctx) {
    struct timespec start, now;
    clock_gettime(CLOCK_MONOTONIC, &start);
    do {
        clock_gettime(CLOCK_MONOTONIC, &now);
    } while ((now.tv_sec - start.tv_sec) * 1000000000 + now.tv_nsec - start.tv_nsec < word(ctx, 0));
    return 0;
}

#define KERNEL(name) {sizeof(geKernelDef), 0, #name, name, NULL, NULL}
const geKernelDef kernels[] = {KERNEL(empty), KERNEL(add),     KERNEL(append), KERNEL(fail),
                               KERNEL(meet),  KERNEL(observe), KERNEL(busy)};
const uint64_t kernels_size = sizeof kernels;
