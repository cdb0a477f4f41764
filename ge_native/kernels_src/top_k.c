/* top_k: x (float32, int32 or int64) -> y (int64), the positions of the k best, best first.
 * Params: axis, k, largest, nan_wins. y may drop the axis if k is 1. Ties keep their order. */
#include "tiling.h"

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

/* The elements along the axis, and the heap of the best positions so far: the worst is its root. */
typedef struct {
    const TopKPlan *plan;
    const void *x;
    int64_t first, stride;
    int64_t *heap;
} Line;

/* A number that is larger for a better element. */
INLINE int64_t merit(const Line *line, int64_t position) {
    int64_t at = line->first + position * line->stride, key;
    if (line->plan->dtype == DT_FLOAT) {
        int32_t bits;
        memcpy(&bits, (const float *)line->x + at, sizeof bits);
        int32_t magnitude = bits & INT32_MAX;
        if (magnitude > 0x7f800000) return line->plan->nan_wins ? INT64_MAX : INT64_MIN;
        key = bits < 0 ? -magnitude : magnitude;
    } else {
        bool wide = line->plan->dtype == DT_INT64;
        key = wide ? ((const int64_t *)line->x)[at] : ((const int32_t *)line->x)[at];
    }
    return line->plan->largest ? key : ~key;
}

INLINE bool is_worse(const Line *line, int64_t a, int64_t b) {
    int64_t merit_a = merit(line, a), merit_b = merit(line, b);
    return merit_a < merit_b || (merit_a == merit_b && a > b);
}

/* Fills the hole at `slot` of a heap of `size` entries with a position. */
static void sift_down(const Line *line, int64_t size, int64_t slot, int64_t position) {
    int64_t *heap = line->heap, stride = line->stride;
    for (int64_t child; (child = 2 * slot + 1) < size; slot = child) {
        if (child + 1 < size && is_worse(line, heap[(child + 1) * stride], heap[child * stride]))
            child++;
        if (!is_worse(line, heap[child * stride], position)) break;
        heap[slot * stride] = heap[child * stride];
    }
    heap[slot * stride] = position;
}

static void rank_line(const Line *line) {
    int64_t k = line->plan->k, length = line->plan->split.length, *heap = line->heap;
    for (int64_t slot = k - 1; slot >= 0; slot--) sift_down(line, k, slot, slot);
    int64_t threshold = merit(line, heap[0]);
    for (int64_t position = k; position < length; position++) {
        if (merit(line, position) <= threshold) continue;
        sift_down(line, k, 0, position);
        threshold = merit(line, heap[0]);
    }
    for (int64_t size = k - 1; size > 0; size--) {
        int64_t worst = heap[0];
        sift_down(line, size, 0, heap[size * line->stride]);
        heap[size * line->stride] = worst;
    }
}

int32_t run_top_k(const geLaunchContext *ctx) {
    const TopKPlan *plan = geFlowtable(ctx);
    int64_t inner = plan->split.inner, *y = geArg(ctx, 1);
    Span lines = block_share(ctx, plan->split.outer * inner, 1);
    for (int64_t i = lines.begin; i < lines.end; i++) {
        int64_t outer = i / inner, col = i % inner;
        rank_line(&(Line){plan, geArg(ctx, 0), outer * plan->split.length * inner + col, inner,
                          y + outer * plan->k * inner + col});
    }
    return 0;
}
