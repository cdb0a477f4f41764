/* What a library above the driver, such as AscendCL, tells strict mode. */
#ifndef GE_STRICT_HOOKS_H
#define GE_STRICT_HOOKS_H

#include "ge/driver.h"

typedef struct geStrictHooks {
    /* `current` gives the static name of the call that this thread is in, or null. */
    void (*name_calls)(const char *(*current)(void));
    /* A mistake that the library has found itself. */
    void (*report)(const char *text);
    /* The size that the program asked for, where the library has padded it. */
    void (*state_size)(const void *address, size_t size);
    /* The current call uses a buffer of the program's: at once, or on `*queue`. */
    rtError_t (*declare)(const void *address, size_t size, bool writes, rtStream_t *queue);
    /* While this is set, the thread's calls count neither as accesses nor as waits. The
     * program must not be excused by waits that a card's library would not have made. */
    void (*set_own_work)(bool own);
} geStrictHooks;

#endif
