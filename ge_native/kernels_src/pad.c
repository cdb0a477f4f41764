/* pad: x, value -> y, of any one dtype. value has one element.
 * Params: the leading pad of each dim, which may be negative. The trailing one follows from y. */
#include "bytes.h"
#include "tiling.h"

typedef struct {
    int64_t x_size, y_size, pad;
} PadAxis;

typedef struct {
    int64_t count, item_size;
    uint32_t rank;
    PadAxis axes[MAX_RANK]; /* from the innermost out; an unpadded one is merged into the next */
} PadPlan;

static bool is_unpadded(const PadAxis *axis) { return !axis->pad && axis->x_size == axis->y_size; }

int32_t tile_pad(geTiling *t) {
    REQUIRE(t, t->input_count == 2 && t->output_count == 1, "expected 2 inputs and 1 output");
    const geOperand *x = &t->operands[0], *value = &t->operands[1], *y = output_of(t);
    REQUIRE(t, y->rank <= MAX_RANK, "y has more than %d dims", MAX_RANK);
    TRY(begin_tiling(t, 2, y->rank, sizeof(PadPlan)));
    REQUIRE(t, x->rank == y->rank, "x has rank %u, but y has rank %u", x->rank, y->rank);
    REQUIRE(t, x->dtype == y->dtype && value->dtype == y->dtype, "the dtypes differ");
    REQUIRE(t, element_count(value) == 1, "value must have one element");
    PadPlan *plan = t->flowtable;
    plan->axes[0] = (PadAxis){1, 1, 0};
    plan->rank = 1;
    for (uint32_t axis = y->rank; axis--;) {
        /* Beyond these bounds, y holds nothing of x either way. */
        int64_t pad = clamp64(t->params[axis], -x->dims[axis], y->dims[axis]);
        int64_t inner = 1;
        if (is_unpadded(&plan->axes[plan->rank - 1])) inner = plan->axes[--plan->rank].x_size;
        plan->axes[plan->rank++] =
            (PadAxis){x->dims[axis] * inner, y->dims[axis] * inner, pad * inner};
    }
    plan->count = element_count(y);
    plan->item_size = dtype_size(y->dtype);
    t->block_dim = count_blocks(t, (double)(plan->count * plan->item_size) / BYTES_PER_NANOSECOND,
                                plan->count);
    return 0;
}

/* The row of x that a row of y shows, or -1. */
static int64_t source_row(const PadPlan *plan, int64_t row) {
    int64_t source = 0, stride = 1;
    for (const PadAxis *axis = plan->axes + 1; axis < plan->axes + plan->rank; axis++) {
        int64_t index = row % axis->y_size - axis->pad;
        if (index < 0 || index >= axis->x_size) return -1;
        source += index * stride;
        stride *= axis->x_size;
        row /= axis->y_size;
    }
    return source;
}

int32_t run_pad(const geLaunchContext *ctx) {
    const PadPlan *plan = geFlowtable(ctx);
    const PadAxis *inner = plan->axes;
    const char *x = geArg(ctx, 0), *value = geArg(ctx, 1);
    int64_t size = plan->item_size;
    Span span = block_share(ctx, plan->count, CACHE_LINE);
    for (int64_t position = span.begin; position < span.end;) {
        int64_t row = position / inner->y_size, first = position % inner->y_size;
        int64_t last = min64(inner->y_size, first + span.end - position);
        int64_t source = source_row(plan, row), begin = clamp64(inner->pad, first, last);
        int64_t end = source < 0 ? begin : clamp64(inner->pad + inner->x_size, begin, last);
        char *y = (char *)geArg(ctx, 2) + row * inner->y_size * size;
        copy_items(y + first * size, value, 0, begin - first, size);
        if (begin < end)
            copy_bytes(y + begin * size, x + (source * inner->x_size + begin - inner->pad) * size,
                       (end - begin) * size);
        copy_items(y + end * size, value, 0, last - end, size);
        position += last - first;
    }
    return 0;
}
