/* Reading int32 or int64 indices, and refusing those out of range. */
#ifndef GE_KERNELS_INDICES_H
#define GE_KERNELS_INDICES_H

#include <stdio.h>

#include "tiling.h"

INLINE int64_t index_at(const void *indices, bool wide, int64_t i) {
    return wide ? ((const int64_t *)indices)[i] : ((const int32_t *)indices)[i];
}

INLINE bool is_outside(int64_t index, int64_t length, bool allow_negative) {
    return index >= length || index < (allow_negative ? -length : 0);
}

static inline int32_t check_index_dtype(geTiling *t, const geOperand *indices) {
    REQUIRE(t, indices->dtype == DT_INT32 || indices->dtype == DT_INT64,
            "indices have dtype %d, not int32 or int64", indices->dtype);
    return 0;
}

/* Checks that y is x with the dims of the indices in place of the axis. */
static inline int32_t check_gathered_shape(geTiling *t, const geOperand *indices, int64_t axis) {
    const geOperand *x = &t->operands[0], *y = output_of(t);
    REQUIRE(t, axis >= 0 && axis < x->rank, "axis %" PRId64 " does not fit rank %u", axis, x->rank);
    REQUIRE(t, y->rank == x->rank - 1 + indices->rank, "y has rank %u, expected %u", y->rank,
            x->rank - 1 + indices->rank);
    for (int64_t i = 0, past = axis + indices->rank; i < y->rank; i++) {
        int64_t dim = i < axis   ? x->dims[i]
                      : i < past ? indices->dims[i - axis]
                                 : x->dims[axis + 1 + i - past];
        REQUIRE(t, y->dims[i] == dim,
                "y has size %" PRId64 " on axis %" PRId64 ", expected %" PRId64, y->dims[i], i,
                dim);
    }
    return 0;
}

static inline __attribute__((cold)) int32_t fail_on_index(const geLaunchContext *ctx, int64_t index,
                                                          int64_t axis, int64_t length) {
    snprintf(ctx->error, ctx->error_size,
             "index %" PRId64 " is out of range for axis %" PRId64 " of size %" PRId64, index, axis,
             length);
    return 1;
}

/* The part of a gather in which each of some lines of x gives the same picks. */
typedef struct {
    Span lines, picks;
} GatherPart;

/* Takes the largest such part off the front of `slices`, which count `picks` for each line. */
INLINE GatherPart take_part(Span *slices, int64_t picks) {
    int64_t line = slices->begin / picks, first = slices->begin % picks, left = span_size(*slices);
    GatherPart part = {{line, line + (first ? 1 : max64(left / picks, 1))},
                       step_from(first, left, picks)};
    slices->begin += span_size(part.lines) * span_size(part.picks);
    return part;
}

#endif
