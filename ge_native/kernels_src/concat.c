/* concat: 1 to 256 inputs -> y, of any one dtype. Params: axis. */
#include "bytes.h"
#include "tiling.h"

enum { MAX_PARTS = 256 };
/* Where parts average at most SHORT_PART bytes, each is copied for a batch of rows at once. */
enum { SHORT_PART = 64, BATCH_SIZE = MAX_PARTS * SHORT_PART };

/* In bytes. A row is everything from the axis inward. */
typedef struct {
    int64_t total, row_size, item_size;
    bool short_parts;
    int64_t part_sizes[];
} ConcatPlan;

int32_t tile_concat(geTiling *t) {
    uint32_t parts = t->input_count;
    REQUIRE(t, parts >= 1 && parts <= MAX_PARTS, "expected 1 to %d inputs, got %u", MAX_PARTS,
            parts);
    TRY(begin_tiling(t, parts, 1, sizeof(ConcatPlan) + parts * sizeof(int64_t)));
    ConcatPlan *plan = t->flowtable;
    const geOperand *y = output_of(t);
    int64_t axis = t->params[0], item_size = dtype_size(y->dtype), length = 0;
    REQUIRE(t, axis >= 0 && axis < y->rank, "axis %" PRId64 " does not fit rank %u", axis, y->rank);
    for (uint32_t i = 0; i < parts; i++) {
        const geOperand *x = &t->operands[i];
        REQUIRE(t, x->dtype == y->dtype && x->rank == y->rank,
                "input %u differs from y in dtype or rank", i);
        for (uint32_t other = 0; other < y->rank; other++)
            REQUIRE(t, other == axis || x->dims[other] == y->dims[other],
                    "input %u has size %" PRId64 " on axis %u, but y has %" PRId64, i,
                    x->dims[other], other, y->dims[other]);
        length += x->dims[axis];
        plan->part_sizes[i] = dims_product(x, axis, x->rank) * item_size;
    }
    REQUIRE(t, length == y->dims[axis], "the inputs add up to %" PRId64 ", but y has %" PRId64,
            length, y->dims[axis]);
    plan->row_size = dims_product(y, axis, y->rank) * item_size;
    plan->item_size = item_size;
    plan->total = element_count(y) * item_size;
    plan->short_parts = plan->row_size <= parts * SHORT_PART && dims_product(y, 0, axis) >= PANEL;
    t->block_dim = count_blocks(t, (double)plan->total / BYTES_PER_NANOSECOND, plan->total);
    return 0;
}

static void join_short_parts(const geLaunchContext *ctx, const ConcatPlan *plan) {
    int64_t size = plan->item_size, step = BATCH_SIZE / plan->row_size;
    Span rows = block_share(ctx, plan->total / plan->row_size, PANEL);
    for (int64_t row = rows.begin; row < rows.end; row += step) {
        char *y = (char *)output_arg(ctx) + row * plan->row_size, *end = y + plan->row_size;
        for (uint32_t part = 0; y < end; y += plan->part_sizes[part++]) {
            int64_t cols = plan->part_sizes[part] / size;
            Plane plane = {min64(step, rows.end - row), cols, cols, 1, plan->row_size / size};
            if (cols)
                copy_plane(y, (const char *)geArg(ctx, part) + row * cols * size, plane, size);
        }
    }
}

int32_t run_concat(const geLaunchContext *ctx) {
    const ConcatPlan *plan = geFlowtable(ctx);
    if (!plan->total) return 0;
    if (plan->short_parts) {
        join_short_parts(ctx, plan);
        return 0;
    }
    char *y = output_arg(ctx);
    Span span = block_share(ctx, plan->total, CACHE_LINE);
    for (int64_t row = span.begin / plan->row_size; row * plan->row_size < span.end; row++) {
        int64_t start = row * plan->row_size, row_end = min64(start + plan->row_size, span.end);
        for (uint32_t part = 0; start < row_end; start += plan->part_sizes[part++]) {
            int64_t size = plan->part_sizes[part];
            int64_t begin = max64(start, span.begin), end = min64(start + size, span.end);
            if (begin < end)
                copy_bytes(y + begin, (const char *)geArg(ctx, part) + row * size + (begin - start),
                           end - begin);
        }
    }
    return 0;
}
