/* Strict mode's account of what a program has made and not yet given back. */
#include <pthread.h>
#include <search.h>
#include <stdio.h>

#include "core.h"

enum { MOST_LISTED = 10 };

typedef struct {
    const void *resource;
    const char *maker;
    size_t size;
} Entry;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void *entries;

static int by_resource(const void *left, const void *right) {
    uintptr_t a = (uintptr_t)((const Entry *)left)->resource;
    uintptr_t b = (uintptr_t)((const Entry *)right)->resource;
    return (a > b) - (a < b);
}

void remember(const void *resource, size_t size) {
    Entry *entry = strict ? malloc(sizeof *entry) : NULL;
    if (!entry) {
        return;
    }
    *entry = (Entry){resource, current_call(), size};
    pthread_mutex_lock(&mutex);
    Entry **stored = tsearch(entry, &entries, by_resource);
    if (!stored || *stored != entry) { /* a reset freed the earlier one, which stays a leak */
        free(entry);
    }
    pthread_mutex_unlock(&mutex);
}

static void remove_entry(Entry *entry) {
    tdelete(entry, &entries, by_resource);
    free(entry);
}

void forget(const void *resource) {
    if (strict) {
        pthread_mutex_lock(&mutex);
        Entry **stored = tfind(&(Entry){.resource = resource}, &entries, by_resource);
        if (stored) {
            remove_entry(*stored);
        }
        pthread_mutex_unlock(&mutex);
    }
}

aclError report_leaks(void) {
    char list[128 * MOST_LISTED] = "";
    size_t count = 0, length = 0;
    pthread_mutex_lock(&mutex);
    while (entries) {
        Entry *entry = *(Entry **)entries;
        if (count++ < MOST_LISTED) {
            char *line = list + length;
            length += entry->size ? sprintf(line, "\n  %zu bytes at %p from %.40s", entry->size,
                                            entry->resource, entry->maker)
                                  : sprintf(line, "\n  the result of %.40s", entry->maker);
        }
        remove_entry(entry);
    }
    pthread_mutex_unlock(&mutex);
    if (!count) {
        return ACL_SUCCESS;
    }
    return as_mistake(fail(ACL_ERROR_FAILURE, "%zu leak%s, never freed, destroyed or unloaded:%s%s",
                           count, count == 1 ? "" : "s", list,
                           count > MOST_LISTED ? "\n  ..." : ""));
}
