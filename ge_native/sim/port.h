/* What the simulator needs from the compiler and from Linux, and Cython cannot spell. */
#ifndef GE_SIM_PORT_H
#define GE_SIM_PORT_H

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define sim_load(cell) __atomic_load_n(cell, __ATOMIC_ACQUIRE)
#define sim_store(cell, value) __atomic_store_n(cell, value, __ATOMIC_RELEASE)
#define sim_add(cell, value) __atomic_add_fetch(cell, value, __ATOMIC_SEQ_CST)
#define sim_swap_if(cell, expected, value) __sync_bool_compare_and_swap(cell, expected, value)
#define sim_fence() __atomic_thread_fence(__ATOMIC_SEQ_CST)

static inline uint64_t sim_read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * 1000000000U + (uint64_t)time.tv_nsec;
}

static inline uint64_t sim_now(void) { return sim_read_clock(CLOCK_MONOTONIC); }

/* Some milliseconds behind, but several times cheaper. */
static inline uint64_t sim_coarse_now(void) { return sim_read_clock(CLOCK_MONOTONIC_COARSE); }

/* Sleeps while the cell holds `expected`, for at most the given nanoseconds unless they are 0. */
static inline void sim_sleep_on(uint32_t *cell, uint32_t expected, uint64_t limit) {
    struct timespec span = {(time_t)(limit / 1000000000U), (long)(limit % 1000000000U)};
    syscall(SYS_futex, cell, FUTEX_WAIT_PRIVATE, expected, limit ? &span : NULL, NULL, 0);
}

static inline void sim_wake(uint32_t *cell, bool all) {
    syscall(SYS_futex, cell, FUTEX_WAKE_PRIVATE, all ? INT_MAX : 1, NULL, NULL, 0);
}

static inline uint32_t sim_thread_id(void) { return (uint32_t)syscall(SYS_gettid); }

/* Starts a thread that nothing joins and that leaves the process's signals to others. */
static inline bool sim_start_thread(void *(*body)(void *), void *argument, const char *name) {
    sigset_t blocked, previous;
    pthread_t thread;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    sigdelset(&blocked, SIGILL);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    bool started = pthread_create(&thread, NULL, body, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (started) {
        pthread_setname_np(thread, name);
        pthread_detach(thread);
    }
    return started;
}

/* The float mode is 0 when it is IEEE's default: round to nearest, subnormals kept, no traps. */
#if defined(__x86_64__)
#define SIM_MXCSR_DEFAULT 0x1F80U
#define SIM_MXCSR_STATUS 0x3FU
static inline void sim_pause(void) { __builtin_ia32_pause(); }
static inline uint64_t sim_float_mode(void) {
    return (__builtin_ia32_stmxcsr() & ~SIM_MXCSR_STATUS) ^ SIM_MXCSR_DEFAULT;
}
static inline void sim_set_float_mode(uint64_t mode) {
    __builtin_ia32_ldmxcsr((uint32_t)mode ^ SIM_MXCSR_DEFAULT);
}
#elif defined(__aarch64__)
static inline void sim_pause(void) { __asm__ volatile("isb" ::: "memory"); }
static inline uint64_t sim_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void sim_set_float_mode(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}
#else
#error "GE runs on x86-64 and aarch64"
#endif

/* For sections of a few instructions. It yields in case the holder has lost its core. */
static inline void sim_spin_lock(uint32_t *cell) {
    for (unsigned tries = 1; sim_load(cell) || !sim_swap_if(cell, 0, 1); tries++) {
        if (tries % 256) {
            sim_pause();
        } else {
            sched_yield();
        }
    }
}

static inline void sim_spin_unlock(uint32_t *cell) { sim_store(cell, 0); }

#endif
