/* top_k: x (float32, int32 or int64) -> y (int64), the positions of the k best, best first.
 * Params: axis, k, largest, nan_wins. y may drop the axis if k is 1. Ties keep their order. */
#include "tiling.h"

enum {
    SHORT_ROW = 32, /* up to this length, rows are transposed into columns */
    STRIP = 96,     /* so many at a time */
};

typedef struct {
    AxisSplit split; /* outer is 0 if y is empty */
    int64_t k;
    int32_t dtype;
    bool largest, nan_wins;
} TopKPlan;

int32_t tile_top_k(geTiling *t) {
    TRY(begin_tiling(t, 1, 4, sizeof(TopKPlan)));
    TopKPlan *plan = t->flowtable;
    const geOperand *x = &t->operands[0], *y = output_of(t);
    const AxisSplit *split = &plan->split;
    int64_t axis = t->params[0], k = t->params[1];
    REQUIRE(t, axis >= 0 && axis < x->rank, "axis %" PRId64 " does not fit rank %u", axis, x->rank);
    TRY(split_axes(t, x, axis, axis + 1, &plan->split));
    TRY(check_flag(t, "largest", t->params[2]));
    TRY(check_flag(t, "nan_wins", t->params[3]));
    REQUIRE(t, x->dtype == DT_FLOAT || x->dtype == DT_INT32 || x->dtype == DT_INT64,
            "x has dtype %d, not float32, int32 or int64", x->dtype);
    REQUIRE(t, k >= 0 && k <= split->length, "k is %" PRId64 ", but the axis has size %" PRId64, k,
            split->length);
    REQUIRE(t, y->dtype == DT_INT64 && element_count(y) == split->outer * k * split->inner,
            "y must hold k int64 positions for each line of x");
    if (!element_count(y)) plan->split.outer = 0;
    plan->k = k;
    plan->dtype = x->dtype;
    plan->largest = t->params[2];
    plan->nan_wins = t->params[3];
    t->block_dim = count_blocks(t, (double)element_count(x), split->outer * split->inner);
    return 0;
}

/* The elements along the axis, and the heap of the best entries so far: the worst is its root.
 *
 * An entry is a position. If it is `packed`, the element's merit is its upper half and the position
 * is inverted in the lower, so that entries compare as numbers. */
typedef struct {
    TopKPlan plan;
    const void *x;
    int64_t first, stride;
    int64_t *heap;
} Line;

/* A number that is larger for a better element, and as wide as the element. */
INLINE int64_t merit(const Line *line, int64_t position) {
    int64_t at = line->first + position * line->stride, key;
    if (line->plan.dtype == DT_FLOAT) {
        int32_t bits;
        memcpy(&bits, (const float *)line->x + at, sizeof bits);
        int32_t magnitude = bits & INT32_MAX, sign = bits >> 31;
        if (magnitude > 0x7f800000) return line->plan.nan_wins ? INT32_MAX : INT32_MIN;
        key = (magnitude ^ sign) - sign;
    } else {
        bool wide = line->plan.dtype == DT_INT64;
        key = wide ? ((const int64_t *)line->x)[at] : ((const int32_t *)line->x)[at];
    }
    return line->plan.largest ? key : ~key;
}

INLINE int64_t entry_at(const Line *line, int64_t position, const bool packed) {
    return packed ? merit(line, position) * ((int64_t)1 << 32) + (UINT32_MAX - position) : position;
}

INLINE bool is_worse(const Line *line, int64_t a, int64_t b, const bool packed) {
    if (packed) return a < b;
    int64_t merit_a = merit(line, a), merit_b = merit(line, b);
    return merit_a < merit_b || (merit_a == merit_b && a > b);
}

/* Fills the hole at `slot` of a heap of `size` entries. */
INLINE void sift_down(const Line *line, int64_t size, int64_t slot, int64_t entry,
                      const bool packed) {
    int64_t *heap = line->heap, stride = line->stride;
    for (int64_t child; (child = 2 * slot + 1) < size; slot = child) {
        if (child + 1 < size)
            child += is_worse(line, heap[(child + 1) * stride], heap[child * stride], packed);
        if (!is_worse(line, heap[child * stride], entry, packed)) break;
        heap[slot * stride] = heap[child * stride];
    }
    heap[slot * stride] = entry;
}

/* The first position from `from` on whose element is better than the worst so far, or the end. */
INLINE int64_t next_better(const Line *line, int64_t from, const bool packed) {
    int64_t length = line->plan.split.length, root = line->heap[0];
    int64_t worst = packed ? UINT32_MAX - (uint32_t)root : root, threshold = merit(line, worst);
    if (line->plan.dtype == DT_FLOAT && line->stride == 1) {
        const float *x = (const float *)line->x + line->first;
        from += current_isa()->count_within(x + from, length - from, x[worst], line->plan.largest);
    }
    while (from < length && merit(line, from) <= threshold) from++;
    return from;
}

INLINE void rank_line(const Line *line, const bool packed) {
    int64_t k = line->plan.k, *heap = line->heap, stride = line->stride;
    for (int64_t slot = k - 1; slot >= 0; slot--)
        sift_down(line, k, slot, entry_at(line, slot, packed), packed);
    for (int64_t at = k; (at = next_better(line, at, packed)) < line->plan.split.length; at++)
        sift_down(line, k, 0, entry_at(line, at, packed), packed);
    for (int64_t size = k - 1; size >= 0; size--) {
        int64_t worst = heap[0];
        sift_down(line, size, 0, heap[size * stride], packed);
        heap[size * stride] = packed ? UINT32_MAX - (uint32_t)worst : worst;
    }
}

static void find_in_short_rows(const float *x, int64_t rows, int64_t length, bool largest,
                               int64_t *y) {
    float columns[SHORT_ROW * STRIP];
    for (int64_t row = 0; row < rows; row += STRIP) {
        int64_t count = min64(STRIP, rows - row);
        current_isa()->transpose(x + row * length, length, count, length, columns, STRIP);
        current_isa()->extremes_of_columns(columns, length, STRIP, count, largest, y + row);
    }
}

/* The single best float of each line, for many lines at a time. */
static void find_extremes(const TopKPlan *plan, const float *x, Span lines, int64_t *y) {
    int64_t length = plan->split.length, inner = plan->split.inner;
    if (inner == 1 && length <= SHORT_ROW) {
        find_in_short_rows(x + lines.begin * length, span_size(lines), length, plan->largest,
                           y + lines.begin);
        return;
    }
    if (inner == 1) {
        current_isa()->extremes_of_rows(x + lines.begin * length, span_size(lines), length,
                                        plan->largest, y + lines.begin);
        return;
    }
    for (int64_t i = lines.begin, cols; i < lines.end; i += cols) {
        int64_t col = i % inner;
        cols = min64(inner - col, lines.end - i);
        current_isa()->extremes_of_columns(x + (i - col) * length + col, length, inner, cols,
                                           plan->largest, y + i);
    }
}

int32_t run_top_k(const geLaunchContext *ctx) {
    const TopKPlan *plan = geFlowtable(ctx);
    int64_t length = plan->split.length, inner = plan->split.inner, *y = geArg(ctx, 1);
    Span lines = block_share(ctx, plan->split.outer * inner, 1);
    bool packed = plan->dtype != DT_INT64 && length <= INT32_MAX;
    if (packed && plan->k == 1 && plan->dtype == DT_FLOAT && plan->nan_wins) {
        find_extremes(plan, geArg(ctx, 0), lines, y);
        return 0;
    }
    for (int64_t i = lines.begin; i < lines.end; i++) {
        int64_t outer = i / inner, col = i % inner;
        Line line = {*plan, geArg(ctx, 0), outer * length * inner + col, inner,
                     y + outer * plan->k * inner + col};
        if (packed)
            rank_line(&line, true);
        else
            rank_line(&line, false);
    }
    return 0;
}
