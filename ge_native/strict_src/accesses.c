/* The accesses of queued work. One stays here until the host has waited for it, however long ago
 * the stream really ran it, so that a finding never depends on timing. Pinned pages are closed to
 * the host for as long. */
#include <sys/mman.h>

#include "strict.h"

static Access *accesses;
static size_t count, capacity;

const char *verb(const Access *access) {
    return access->writes ? "writes" : "reads";
}

static uintptr_t end_of(const Access *access) {
    return (uintptr_t)access->start + access->size;
}

bool conflicts(const Access *a, const Access *b) {
    return (a->writes || b->writes) && a->size && b->size && (uintptr_t)a->start < end_of(b) &&
           (uintptr_t)b->start < end_of(a);
}

static bool has_passed(const Clock *clock, const Access *access) {
    return clock && access->stream < clock->count && clock->ticks[access->stream] >= access->tick;
}

const Access *find_conflict(const Access *access, const Clock *clock) {
    for (size_t i = count; i--;) {
        if (conflicts(access, &accesses[i]) && !has_passed(clock, &accesses[i])) {
            return &accesses[i];
        }
    }
    return NULL;
}

static Allocation *guarded_allocation(const Access *access) {
    Allocation *found = allocation_at(access->start);
    return found && found->kind != DEVICE_MEMORY && !found->freer ? found : NULL;
}

/* Only whole pages: the host may be using the rest of one, even in a system call. */
static void close_pages(const Allocation *allocation, const Access *access) {
    uintptr_t first = whole_pages((uintptr_t)access->start), end = end_of(access);
    bool reaches_end = end == (uintptr_t)allocation->start + allocation->size;
    end = reaches_end ? whole_pages(end) : end - end % whole_pages(1);
    if (first < end) {
        mprotect((void *)first, end - first, access->writes ? PROT_NONE : PROT_READ);
    }
}

/* Writes go last, since they close more. */
void renew_guard(Allocation *allocation) {
    mprotect(allocation->start, whole_pages(allocation->size), PROT_READ | PROT_WRITE);
    for (int writes = 0; writes < 2; writes++) {
        for (const Access *access = accesses; access < accesses + count; access++) {
            size_t offset = (uintptr_t)access->start - (uintptr_t)allocation->start;
            if (offset < allocation->size && access->writes == writes) {
                close_pages(allocation, access);
            }
        }
    }
    allocation->has_stale_guard = false;
}

/* Whatever conflicts with the earlier one then conflicts with the later, so loops add nothing. */
static bool supersedes(const Access *later, const Access *earlier) {
    return later->stream == earlier->stream && later->writes >= earlier->writes &&
           (uintptr_t)later->start <= (uintptr_t)earlier->start && end_of(earlier) <= end_of(later);
}

void add_access(const Access *access) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (!supersedes(access, &accesses[i])) {
            accesses[kept++] = accesses[i];
        }
    }
    if (kept == capacity) {
        accesses = grow(accesses, capacity * sizeof *access, (2 * capacity + 16) * sizeof *access);
        capacity = 2 * capacity + 16;
    }
    accesses[kept] = *access;
    count = kept + 1;
    Allocation *allocation = guarded_allocation(access);
    if (allocation && !access->writes && find_conflict(access, NULL)) {
        renew_guard(allocation);
    } else if (allocation) {
        close_pages(allocation, access);
    }
}

void retire_accesses(const Clock *clock) {
    size_t before = count;
    count = 0;
    for (size_t i = 0; i < before; i++) { /* the retired ones gather at the end */
        Access access = accesses[i];
        if (!has_passed(clock, &access)) {
            accesses[i] = accesses[count];
            accesses[count++] = access;
        } else if (guarded_allocation(&access)) {
            guarded_allocation(&access)->has_stale_guard = true;
        }
    }
    for (size_t i = count; i < before; i++) {
        Allocation *allocation = guarded_allocation(&accesses[i]);
        if (allocation && allocation->has_stale_guard) {
            renew_guard(allocation);
        }
    }
}
