/* Copies, fills and reductions: their direction, and their place in the order of accesses. */
#include "strict.h"

/* The target and the source. A size of 0 leaves one out. */
typedef struct {
    Access sides[2];
} Transfer;

static Transfer transfer(const char *function, void *target, const void *source, uint64_t size) {
    const char *call = call_name(function);
    Access written = {target, target ? size : 0, true, call};
    Access read = {source, source ? size : 0, false, call};
    return (Transfer){{written, read}};
}

static rtError_t check_memory(const Access *access) {
    const Allocation *found = access->size ? allocation_at(access->start) : NULL;
    if (found && found->freer) {
        return mistake("use after free: %s %s %s, which %s has freed", access->call, verb(access),
                       describe(access->start).text, found->freer);
    }
    if (found && runs_past(found, access->start, access->size)) {
        return mistake("out of range: %s %s %zu bytes at %s", access->call, verb(access),
                       access->size, describe(access->start).text);
    }
    return RT_ERROR_NONE;
}

static bool is_on_side(const void *address, bool device) {
    const Allocation *found = allocation_at(address);
    if (found) {
        return found->kind != (device ? PINNED_MEMORY : DEVICE_MEMORY);
    }
    return device ? reveal(address) != address : !is_in_view(address);
}

static rtError_t check_direction(const Transfer *work, rtMemcpyKind_t kind) {
    static const char *const places[] = {"host", "device"};
    if ((unsigned)kind >= RT_MEMCPY_RESERVED || kind == RT_MEMCPY_MANAGED) {
        return RT_ERROR_NONE;
    }
    bool both = kind == RT_MEMCPY_DEVICE_TO_DEVICE || kind == RT_MEMCPY_ADDR_DEVICE_TO_DEVICE;
    bool on_device[] = {
        both || kind == RT_MEMCPY_HOST_TO_DEVICE || kind == RT_MEMCPY_HOST_TO_DEVICE_EX,
        both || kind == RT_MEMCPY_DEVICE_TO_HOST || kind == RT_MEMCPY_DEVICE_TO_HOST_EX,
    };
    for (int i = 0; i < 2; i++) {
        const Access *side = &work->sides[i];
        TRY(check_memory(side)); /* since freed memory is on neither side */
        if (side->size && !is_on_side(side->start, on_device[i])) {
            return mistake("wrong copy direction: %s copies from %s to %s, but its %s is %s",
                           side->call, places[on_device[1]], places[on_device[0]],
                           i ? "source" : "destination", describe(side->start).text);
        }
    }
    return RT_ERROR_NONE;
}

static rtError_t check(const Transfer *work, rtStream_t *queue) {
    const Timeline *timeline = queue ? tracked(*queue) : NULL;
    for (int i = 0; i < 2; i++) {
        TRY(check_memory(&work->sides[i]));
        if (queue ? timeline != NULL : !is_own_work) {
            TRY(check_access(&work->sides[i], timeline));
        }
    }
    return RT_ERROR_NONE;
}

static rtError_t note_queued(const Transfer *work, rtStream_t stream) {
    Timeline *timeline = tracked(stream);
    for (int i = 0; timeline && i < 2; i++) {
        if (work->sides[i].size) {
            queue_access(&work->sides[i], timeline);
        }
    }
    return RT_ERROR_NONE;
}

rtError_t declare(const void *address, size_t size, bool writes, rtStream_t *queue) {
    Transfer work = {{{address, size, writes, call_name("a call")}}};
    LOCKED();
    if (size && !is_on_side(address, true)) {
        return mistake("host memory as a buffer: %s %s %s, where it needs device memory",
                       work.sides[0].call, verb(work.sides), describe(address).text);
    }
    TRY(check(&work, queue));
    return queue ? note_queued(&work, *queue) : RT_ERROR_NONE;
}

static rtError_t copy(void *target, uint64_t capacity, const void *source, uint64_t size,
                      rtMemcpyKind_t kind) {
    Transfer work = transfer("rtMemcpy", target, source, size);
    {
        LOCKED();
        TRY(check_direction(&work, kind));
        TRY(check(&work, NULL));
    }
    return inner->rtMemcpy(reveal(target), capacity, reveal(source), size, kind);
}

static rtError_t copy_async(void *target, uint64_t capacity, const void *source, uint64_t size,
                            rtMemcpyKind_t kind, rtStream_t stream) {
    bool through_cells = kind == RT_MEMCPY_ADDR_DEVICE_TO_DEVICE;
    uint64_t touched = through_cells ? sizeof(void *) : size;
    Transfer work = transfer("rtMemcpyAsync", target, source, touched);
    LOCKED();
    TRY(check_direction(&work, kind));
    work.sides[0].writes = !through_cells;
    if (kind == RT_MEMCPY_HOST_TO_DEVICE_EX) { /* whose source is read during the call */
        TRY(check(&(Transfer){{work.sides[1]}}, NULL));
        work.sides[1].size = 0;
    }
    TRY(check(&work, &stream));
    TRY(inner->rtMemcpyAsync(reveal(target), capacity, reveal(source), size, kind, stream));
    return note_queued(&work, stream);
}

static rtError_t fill(void *target, uint64_t capacity, uint32_t value, uint64_t size) {
    Transfer work = transfer("rtMemset", target, NULL, size);
    {
        LOCKED();
        TRY(check(&work, NULL));
    }
    return inner->rtMemset(reveal(target), capacity, value, size);
}

static rtError_t fill_async(void *target, uint64_t capacity, uint32_t value, uint64_t size,
                            rtStream_t stream) {
    Transfer work = transfer("rtMemsetAsync", target, NULL, size);
    LOCKED();
    TRY(check(&work, &stream));
    TRY(inner->rtMemsetAsync(reveal(target), capacity, value, size, stream));
    return note_queued(&work, stream);
}

static rtError_t reduce_async(void *target, uint64_t capacity, const void *source, uint64_t size,
                              rtRecudeKind_t kind, rtDataType_t type, rtStream_t stream) {
    Transfer work = transfer("rtReduceAsync", target, source, size);
    LOCKED();
    TRY(check_direction(&work, RT_MEMCPY_DEVICE_TO_DEVICE));
    TRY(check(&work, &stream));
    TRY(inner->rtReduceAsync(reveal(target), capacity, reveal(source), size, kind, type, stream));
    return note_queued(&work, stream);
}

void install_copies(geDriverTable *table) {
    table->rtMemcpy = copy;
    table->rtMemcpyAsync = copy_async;
    table->rtMemset = fill;
    table->rtMemsetAsync = fill_async;
    table->rtReduceAsync = reduce_async;
}
