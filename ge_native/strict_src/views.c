/* One reservation in two halves. The simulator keeps its memory in the lower. Callers get the same
 * place in the upper, which stays inaccessible except where pinned or managed pages are mapped
 * into both. */
#define _GNU_SOURCE
#include <sys/mman.h>
#include <unistd.h>

#include "strict.h"

#define LARGEST_VIEW ((size_t)1 << 40)
#define SMALLEST_VIEW ((size_t)1 << 28)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

static char *lower;
static size_t span, used;

int64_t reserve_views(void) {
    for (span = LARGEST_VIEW; span >= SMALLEST_VIEW; span /= 2) {
        lower = mmap(NULL, 2 * span, PROT_NONE, ANONYMOUS, -1, 0);
        if (lower != MAP_FAILED) {
            return -(int64_t)span;
        }
    }
    return 0;
}

size_t whole_pages(size_t size) {
    size_t page = getpagesize();
    return (size + page - 1) / page * page;
}

/* The simulator calls this under its lock, and reuses what it has been given. */
void *map_device_pages(size_t size) {
    char *pages = lower + used;
    if (size > span - used || mprotect(pages, size, PROT_READ | PROT_WRITE)) {
        return MAP_FAILED;
    }
    used += whole_pages(size);
    return pages;
}

bool is_in_view(const void *address) {
    return (uintptr_t)address - ((uintptr_t)lower + span) < span;
}

void *address_for(const void *pointer) {
    return pointer ? (void *)((uintptr_t)pointer + span) : NULL;
}

void *reveal(const void *address) {
    void *pointer = (void *)((uintptr_t)address - span);
    bool is_ours = is_in_view(address) || (address && !inner->rtFlushCache(pointer, 1));
    return is_ours ? pointer : (void *)address;
}

/* Streams use the lower view, so the upper can be closed to the host while they do. */
bool share_pages(char *address, size_t size) {
    const int access = PROT_READ | PROT_WRITE, flags = MAP_SHARED | MAP_FIXED;
    int file = memfd_create("ge-strict", MFD_CLOEXEC);
    if (file < 0) {
        return false;
    }
    bool shared = !ftruncate(file, size) &&
                  mmap(address - span, size, access, flags, file, 0) != MAP_FAILED &&
                  mmap(address, size, access, flags, file, 0) != MAP_FAILED;
    close(file);
    if (!shared) {
        hide_pages(address, size);
    }
    return shared;
}

void hide_pages(char *address, size_t size) {
    mmap(address - span, size, PROT_READ | PROT_WRITE, ANONYMOUS | MAP_FIXED, -1, 0);
    mmap(address, size, PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0);
}
