/* Index arithmetic for drivers and leaves. */
#ifndef GE_KERNELS_COMMON_H
#define GE_KERNELS_COMMON_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* For functions that are specialised by passing constants. */
#define INLINE static inline __attribute__((always_inline))

enum {
    PANEL = 16, /* columns in a panel of packed weights */
    CACHE_LINE = 64,
    MAX_RANK = 8, /* of kernels that keep a stride for each dim */
};

typedef struct {
    int64_t begin, end;
} Span;

INLINE int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t clamp64(int64_t x, int64_t low, int64_t high) { return max64(low, min64(x, high)); }
INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
INLINE int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }
INLINE int64_t span_size(Span span) { return span.end - span.begin; }

INLINE Span step_from(int64_t begin, int64_t step, int64_t total) {
    return (Span){begin, min64(begin + step, total)};
}

/* One of `parts` near-equal shares of [0, total). Shares meet at multiples of `grain`. */
INLINE Span share(int64_t total, int64_t grain, int64_t parts, int64_t index) {
    if (parts == 1) return (Span){0, total};
    int64_t units = ceil_div(total, grain), each = units / parts, extra = units % parts;
    /* Spreading the remainder keeps any run of neighbouring shares fair as well. */
    int64_t begin = each * index + extra * index / parts;
    int64_t end = each * (index + 1) + extra * (index + 1) / parts;
    return (Span){min64(begin * grain, total), min64(end * grain, total)};
}

/* A step of at most about `limit` that covers `total` in near-equal multiples of `grain`. */
INLINE int64_t even_step(int64_t total, int64_t limit, int64_t grain) {
    if (total <= limit) return max64(total, 1);
    return round_up(ceil_div(total, ceil_div(total, limit)), grain);
}

/* The i in [0, count) for which origin + i * step lies in [low, high). */
INLINE Span steps_within(int64_t origin, int64_t step, int64_t count, int64_t low, int64_t high) {
    int64_t begin = max64(low - origin, 0), end = max64(high - origin, 0);
    if (step != 1) {
        begin = ceil_div(begin, step);
        end = ceil_div(end, step);
    }
    begin = min64(begin, count);
    return (Span){begin, clamp64(end, begin, count)};
}

/* An offset into an operand that may be absent. */
INLINE const float *offset_or_null(const float *base, int64_t offset) {
    return base ? base + offset : NULL;
}

#endif
