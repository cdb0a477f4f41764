"""Atomics, futexes, threads and the parts of libc that Cython does not declare."""

from libc.stdint cimport int64_t, uint32_t, uint64_t

cdef extern from "../sim/port.h" nogil:
    # Loads acquire, stores release, and the rest are sequentially consistent.
    uint32_t load "sim_load"(const uint32_t *cell)
    uint64_t load64 "sim_load"(const uint64_t *cell)
    void store "sim_store"(uint32_t *cell, uint32_t value)
    void store64 "sim_store"(uint64_t *cell, uint64_t value)
    uint32_t add "sim_add"(uint32_t *cell, int64_t value)
    bint swap_if "sim_swap_if"(uint32_t *cell, uint32_t expected, uint32_t value)
    bint swap64_if "sim_swap_if"(uint64_t *cell, uint64_t expected, uint64_t value)
    void fence "sim_fence"()
    void pause "sim_pause"()
    void spin_lock "sim_spin_lock"(uint32_t *cell)
    void spin_unlock "sim_spin_unlock"(uint32_t *cell)

    uint64_t now "sim_now"()
    uint64_t coarse_now "sim_coarse_now"()
    void sleep_on "sim_sleep_on"(uint32_t *cell, uint32_t expected, uint64_t limit)
    void wake "sim_wake"(uint32_t *cell, bint all)
    uint32_t thread_id "sim_thread_id"()
    bint start_thread "sim_start_thread"(
        void *(*body)(void *) noexcept nogil, void *argument, const char *name
    )
    uint64_t float_mode "sim_float_mode"()
    void set_float_mode "sim_set_float_mode"(uint64_t mode)

    int sched_yield()
    int usleep(unsigned int microseconds)
    uint64_t pthread_self()
    int pthread_atfork(
        void (*prepare)() noexcept nogil,
        void (*parent)() noexcept nogil,
        void (*child)() noexcept nogil,
    )

ctypedef int (*Order)(const void *, const void *) noexcept nogil

cdef extern from "<search.h>" nogil:
    void *tsearch(const void *key, void **root, Order order)
    void *tfind(const void *key, void **root, Order order)
    void *tdelete(const void *key, void **root, Order order)

cdef enum:
    MICROSECOND = 1000
    MILLISECOND = 1000000
    SECOND = 1000000000
