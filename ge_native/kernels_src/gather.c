/* gather: x (any dtype), indices (int32 or int64) -> y. Params: axis, allow_negative. */
#include "bytes.h"
#include "indices.h"

enum { PIECE = 1024 }; /* indices that are checked at a time, and then serve every line of x */
enum { MIN_RUN = 12 }; /* the mean length from which runs of indices are copied whole */

typedef struct {
    int64_t slices; /* of y, or 0 if it is empty */
    int64_t slice_size, length, index_count, axis;
    bool wide_indices, allow_negative;
} GatherPlan;

int32_t tile_gather(geTiling *t) {
    TRY(begin_tiling(t, 2, 2, sizeof(GatherPlan)));
    GatherPlan *plan = t->flowtable;
    const geOperand *x = &t->operands[0], *indices = &t->operands[1], *y = output_of(t);
    int64_t axis = t->params[0];
    TRY(check_gathered_shape(t, indices, axis));
    TRY(check_flag(t, "allow_negative", t->params[1]));
    REQUIRE(t, x->dtype == y->dtype, "x has dtype %d, but y has dtype %d", x->dtype, y->dtype);
    TRY(check_index_dtype(t, indices));
    plan->axis = axis;
    plan->length = x->dims[axis];
    plan->index_count = element_count(indices);
    plan->slice_size = dims_product(x, axis + 1, x->rank) * dtype_size(x->dtype);
    plan->slices = plan->slice_size ? dims_product(x, 0, axis) * plan->index_count : 0;
    plan->wide_indices = indices->dtype == DT_INT64;
    plan->allow_negative = t->params[1];
    double slice_time = 2 + (double)plan->slice_size / BYTES_PER_NANOSECOND;
    t->block_dim = count_blocks(t, (double)plan->slices * slice_time, plan->slices);
    return 0;
}

INLINE void copy_slices(char *restrict y, const char *restrict x, const GatherPlan plan,
                        int64_t lines, const int64_t *indices, int64_t count, const int64_t size) {
    for (; lines; lines--, x += plan.length * size, y += plan.index_count * size) {
#pragma GCC unroll 4
        for (int64_t i = 0; i < count; i++) memcpy(y + i * size, x + indices[i] * size, size);
    }
}

/* Padding by reflection, for one, reads mostly consecutive slices. False if these are not so. */
static bool copy_runs(char *y, const char *x, const GatherPlan *plan, int64_t lines,
                      const int64_t *indices, int64_t count) {
    int64_t size = plan->slice_size, ends[PIECE / MIN_RUN], runs = 0;
    for (int64_t i = 1; i <= count; i++) {
        if (i < count && indices[i] == indices[i - 1] + 1) continue;
        if (runs == count / MIN_RUN) return false;
        ends[runs++] = i;
    }
    for (; lines; lines--, x += plan->length * size, y += plan->index_count * size)
        for (int64_t run = 0, i = 0; run < runs; i = ends[run++])
            copy_bytes(y + i * size, x + indices[i] * size, (ends[run] - i) * size);
    return true;
}

static void gather_lines(char *y, const char *x, const GatherPlan *plan, int64_t lines,
                         const int64_t *indices, int64_t count) {
    if (copy_runs(y, x, plan, lines, indices, count)) return;
    switch (plan->slice_size) {
    case 1: copy_slices(y, x, *plan, lines, indices, count, 1); break;
    case 2: copy_slices(y, x, *plan, lines, indices, count, 2); break;
    case 4: copy_slices(y, x, *plan, lines, indices, count, 4); break;
    case 8: copy_slices(y, x, *plan, lines, indices, count, 8); break;
    case 12: copy_slices(y, x, *plan, lines, indices, count, 12); break;
    case 16: copy_slices(y, x, *plan, lines, indices, count, 16); break;
    default: copy_slices(y, x, *plan, lines, indices, count, plan->slice_size);
    }
}

int32_t run_gather(const geLaunchContext *ctx) {
    const GatherPlan *plan = geFlowtable(ctx);
    const char *x = geArg(ctx, 0), *given = geArg(ctx, 1);
    char *y = geArg(ctx, 2);
    int64_t size = plan->slice_size, length = plan->length, indices[PIECE];
    for (Span slices = block_share(ctx, plan->slices, 1); span_size(slices);) {
        GatherPart part = take_part(&slices, plan->index_count);
        for (int64_t first = part.picks.begin; first < part.picks.end; first += PIECE) {
            int64_t count = min64(PIECE, part.picks.end - first);
            for (int64_t i = 0; i < count; i++) {
                int64_t index = index_at(given, plan->wide_indices, first + i);
                if (is_outside(index, length, plan->allow_negative))
                    return fail_on_index(ctx, index, plan->axis, length);
                indices[i] = index < 0 ? index + length : index;
            }
            gather_lines(y + (part.lines.begin * plan->index_count + first) * size,
                         x + part.lines.begin * length * size, plan, span_size(part.lines), indices,
                         count);
        }
    }
    return 0;
}
