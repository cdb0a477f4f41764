/* pad: x, value -> y, of any one dtype. value has one element.
 * Params: the leading pad of each dim, which may be negative, and optionally a PadMode. The
 * trailing pad follows from y. Negative pads crop x before the others copy from it. */
#include "bytes.h"
#include "tiling.h"

enum { TILE_ELEMENTS = 16384, MIN_PLANE = 2048, LONG_PAD = 8 /* cells */ };

/* Saved models hold these numbers. */
typedef enum { CONSTANT, EDGE, REFLECT, WRAP, MODE_COUNT } PadMode;

/* An axis with the unpadded ones inside it, which make cells of `cell` places. The `kept` cells of
 * x from `first` on follow the `before` cells of padding. */
typedef struct {
    int64_t y_size, before, first, kept; /* in cells */
    int64_t cell, x_stride;
} PadAxis;

/* y is seen as rows of `width` elements, which its first `row_axis` axes span. */
typedef struct {
    int64_t count, item_size, width;
    PadMode mode;
    uint32_t rank, row_axis;
    PadAxis axes[MAX_RANK]; /* from the innermost out */
} PadPlan;

static int64_t places_of(const PadAxis *axis) { return axis->y_size * axis->cell; }

int32_t tile_pad(geTiling *t) {
    REQUIRE(t, t->input_count == 2 && t->output_count == 1, "expected 2 inputs and 1 output");
    const geOperand *x = &t->operands[0], *value = &t->operands[1], *y = output_of(t);
    REQUIRE(t, y->rank <= MAX_RANK, "y has more than %d dims", MAX_RANK);
    bool has_mode = t->param_count > y->rank;
    TRY(begin_tiling(t, 2, y->rank + has_mode, sizeof(PadPlan)));
    REQUIRE(t, x->rank == y->rank, "x has rank %u, but y has rank %u", x->rank, y->rank);
    REQUIRE(t, x->dtype == y->dtype && value->dtype == y->dtype, "the dtypes differ");
    REQUIRE(t, element_count(value) == 1, "value must have one element");
    int64_t mode = has_mode ? t->params[y->rank] : CONSTANT;
    REQUIRE(t, mode >= 0 && mode < MODE_COUNT, "unknown mode %" PRId64, mode);
    PadPlan *plan = t->flowtable;
    plan->count = element_count(y);
    if (!plan->count) return 0;
    plan->mode = mode;
    plan->item_size = dtype_size(y->dtype);

    int64_t cell = 1, x_stride = 1;
    for (uint32_t axis = y->rank; axis--;) {
        int64_t x_size = x->dims[axis], y_size = y->dims[axis];
        /* Beyond these bounds, y holds nothing of x either way. */
        int64_t pad = clamp64(t->params[axis], -x_size, y_size);
        if (!pad && x_size == y_size) {
            cell *= x_size;
            continue;
        }
        int64_t before = max64(pad, 0), first = max64(-pad, 0);
        int64_t kept = min64(x_size - first, y_size - before);
        REQUIRE(t, kept || mode == CONSTANT, "nothing is left of axis %u to copy", axis);
        bool few_rows_share = y_size - kept >= LONG_PAD && y_size * cell > TILE_ELEMENTS / 4;
        if (!plan->rank && cell > 1 && few_rows_share && (mode == EDGE || mode == REFLECT)) {
            /* A run along a row would end with each cell, so the cells become the rows. */
            plan->axes[plan->rank++] = (PadAxis){1, 0, 0, 1, cell, 1};
            x_stride = cell;
            cell = 1;
        }
        plan->axes[plan->rank++] = (PadAxis){y_size, before, first, kept, cell, x_stride};
        x_stride *= x_size * cell;
        cell = 1;
    }
    while (cell > 1 || plan->rank < 2) {
        plan->axes[plan->rank++] = (PadAxis){1, 0, 0, 1, cell, x_stride};
        cell = 1;
    }

    plan->width = places_of(&plan->axes[plan->row_axis++]);
    while (plan->row_axis + 1 < plan->rank &&
           plan->width * places_of(&plan->axes[plan->row_axis]) < MIN_PLANE)
        plan->width *= places_of(&plan->axes[plan->row_axis++]);
    t->block_dim = count_blocks(t, (double)(plan->count * plan->item_size) / BYTES_PER_NANOSECOND,
                                plan->count);
    return 0;
}

/* Places of y that show evenly spaced places of x, or else the value. */
typedef struct {
    int64_t count, source, stride;
    bool filled;
} Run;

/* Rounds down. Most quotients here need no division, which would take longer than a short run. */
INLINE int64_t quotient(int64_t a, int64_t b) {
    if (b == 1) return a;
    if (a >= -b && a < b) return -(a < 0);
    return a / b - (a % b < 0);
}

/* In cells, from the one that is `index` after the first that is kept. It may be too long. */
INLINE Run run_outside(PadMode mode, int64_t index, int64_t kept) {
    if (mode == EDGE || kept == 1) return (Run){INT64_MAX, index < 0 ? 0 : kept - 1, 0};
    int64_t period = mode == WRAP ? kept : 2 * kept - 2;
    int64_t phase = index - quotient(index, period) * period;
    if (mode == WRAP || phase < kept - 1) return (Run){kept - phase, phase, 1};
    return (Run){period - phase, period - phase, -1};
}

INLINE Run run_along(PadMode mode, const PadAxis *axis, int64_t place) {
    int64_t cell = axis->cell, cells = quotient(place, cell);
    int64_t within = place - cells * cell, index = cells - axis->before;
    Run run = {axis->kept - index, index, 1};
    if (index < 0 || index >= axis->kept) {
        int64_t padding = (index < 0 ? 0 : axis->y_size - axis->before) - index;
        if (mode == CONSTANT) return (Run){padding * cell - within, .filled = true};
        run = run_outside(mode, index, axis->kept);
        run.count = min64(run.count, padding);
        if (cell > 1 && run.stride != 1) run = (Run){1, run.source, 1};
    }
    return (Run){run.count * cell - within,
                 ((axis->first + run.source) * cell + within) * axis->x_stride,
                 run.stride * axis->x_stride};
}

/* The run along the first of some axes, from a position among all that they span. */
INLINE Run run_from(const PadPlan *plan, uint32_t first, uint32_t end, int64_t position) {
    Run run = {0};
    for (uint32_t axis = first; axis < end; axis++) {
        int64_t places = places_of(&plan->axes[axis]), rest = quotient(position, places);
        Run part = run_along(plan->mode, &plan->axes[axis], position - rest * places);
        position = rest;
        if (axis == first) run = (Run){part.count, .stride = part.stride};
        run.source += part.source;
        run.filled |= part.filled;
    }
    return run;
}

int32_t run_pad(const geLaunchContext *ctx) {
    const PadPlan *plan = geFlowtable(ctx);
    const char *x = geArg(ctx, 0), *value = geArg(ctx, 1);
    int64_t size = plan->item_size, width = plan->width;
    Span span = block_share(ctx, plan->count, CACHE_LINE);
    for (int64_t position = span.begin; position < span.end;) {
        int64_t row = position / width, left = span.end - position;
        Span part = step_from(position % width, left, width);
        Run rows = run_from(plan, plan->row_axis, plan->rank, row), cols;
        rows.count = part.begin ? 1 : clamp64(min64(left, TILE_ELEMENTS) / width, 1, rows.count);
        char *y = (char *)geArg(ctx, 2) + row * width * size;
        for (int64_t col = part.begin; col < part.end; col += cols.count) {
            cols =
                rows.filled ? (Run){width, .filled = true} : run_from(plan, 0, plan->row_axis, col);
            cols.count = min64(cols.count, part.end - col);
            if (cols.filled)
                copy_plane(y + col * size, value, (Plane){rows.count, cols.count, 0, 0, width},
                           size);
            else if (cols.count == width && cols.stride == 1 && rows.stride == width)
                memcpy(y, x + (rows.source + cols.source) * size, rows.count * width * size);
            else
                copy_plane(y + col * size, x + (rows.source + cols.source) * size,
                           (Plane){rows.count, cols.count, rows.stride, cols.stride, width}, size);
        }
        position += rows.count * span_size(part);
    }
    return 0;
}
