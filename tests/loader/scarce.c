/* For LD_PRELOAD: fails one allocation that GE's native modules ask the host for. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <search.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

long countdown; /* the allocation that brings it to 0 fails */

static bool fails(const void *caller) {
    Dl_info module;
    return countdown > 0 && dladdr(caller, &module) && strstr(module.dli_fname, "/ge_native/") &&
           --countdown == 0;
}

#define FAILS fails(__builtin_return_address(0))

void *malloc(size_t size) { return FAILS ? NULL : __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return FAILS ? NULL : __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return FAILS ? NULL : __libc_realloc(old, size); }

int posix_memalign(void **result, size_t alignment, size_t size) {
    *result = FAILS ? NULL : __libc_memalign(alignment, size);
    return *result ? 0 : ENOMEM;
}

char *strdup(const char *text) {
    char *copy = FAILS ? NULL : __libc_malloc(strlen(text) + 1);
    return copy ? strcpy(copy, text) : NULL;
}

void *tsearch(const void *key, void **root, int (*order)(const void *, const void *)) {
    __typeof__(tsearch) *original = dlsym(RTLD_NEXT, "tsearch");
    return FAILS ? NULL : original(key, root, order);
}
