/* The parts of libruntime.so. Its exported functions are generated from include/. */
#ifndef GE_SHIM_H
#define GE_SHIM_H

#include <limits.h>

#include "ge/driver.h"
#include "runtime/rt_error_codes.h"

/* The interpreter that made an in-place build, which lies outside any environment; else empty. */
extern const char ge_build_python[];

typedef struct {
    char packages[PATH_MAX]; /* the folder that holds ge and ge_native */
    char python[PATH_MAX];   /* empty if none was found */
} geEnvironment;

bool ge_find_environment(geEnvironment *environment);
void *ge_open_libpython(const char *python);

extern const geDriverTable *ge_table;

/* The table, or null with the cause in ge_start_error. */
const geDriverTable *ge_start(void);
extern __thread char ge_start_error[];

static inline const geDriverTable *ge_driver(void) {
    const geDriverTable *table = __atomic_load_n(&ge_table, __ATOMIC_ACQUIRE);
    return table ? table : ge_start();
}

#endif
