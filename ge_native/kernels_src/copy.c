/* copy: x -> y, of any one dtype. Params: an offset into x, then a stride for each dim of y. */
#include "bytes.h"
#include "tiling.h"

enum { TILE_ELEMENTS = 4096, TILE_SIDE = 64 };
/* Planes with fewer elements would not repay finding their place. */
enum { MIN_PLANE = 256, MIN_SCATTERED_PLANE = 32 };

typedef struct {
    int64_t size, x_stride, y_stride;
} CopyAxis;

/* y is a stack of planes, cut into tiles. Columns are y's innermost axis. Rows are x's innermost
 * where that differs, so that a tile uses whole cache lines on both sides. Where such planes are
 * tiny, rows are a longer axis, and the tiles that interleave in y follow each other. */
typedef struct {
    int64_t offset, item_size;
    CopyAxis rows, cols;
    int64_t tile_rows, tile_cols, tiles;
    CopyAxis grid[MAX_RANK]; /* of tiles, in the order in which the axes turn: columns first */
    uint32_t rank, row_place;
} CopyPlan;

static int32_t check_reach(geTiling *t, int64_t item_size) {
    const geOperand *y = output_of(t);
    int64_t size = element_count(&t->operands[0]), low = t->params[0], high = low, reach;
    REQUIRE(t, low >= 0 && low < size,
            "offset %" PRId64 " is outside the %" PRId64 " elements of x", low, size);
    for (uint32_t axis = 0; axis < y->rank; axis++) {
        REQUIRE(t,
                !__builtin_mul_overflow(y->dims[axis] - 1, t->params[1 + axis], &reach) &&
                    reach >= -low && reach < size - high,
                "the stride of axis %u reaches outside the %" PRId64 " elements of x", axis, size);
        low += min64(reach, 0);
        high += max64(reach, 0);
    }
    t->extents[0] = (uint64_t)((high + 1) * item_size);
    return 0;
}

/* Lists y's axes from the innermost out, without dims of 1 and with contiguous ones joined. */
static uint32_t merge_axes(const geOperand *y, const int64_t *strides, CopyAxis *axes) {
    uint32_t rank = 0;
    int64_t y_stride = 1;
    for (uint32_t axis = y->rank; axis--;) {
        int64_t dim = y->dims[axis];
        if (dim == 1) continue;
        if (rank && strides[axis] == axes[rank - 1].x_stride * axes[rank - 1].size)
            axes[rank - 1].size *= dim;
        else
            axes[rank++] = (CopyAxis){dim, strides[axis], y_stride};
        y_stride *= dim;
    }
    while (rank < 2) axes[rank++] = (CopyAxis){1, 0, 0};
    return rank;
}

/* The longest of the axes, after the columns, that it takes to fill a tile. */
static uint32_t longest_near_axis(const CopyAxis *axes, uint32_t rank) {
    uint32_t longest = 1;
    int64_t covered = axes[0].size;
    for (uint32_t axis = 1; axis < rank && covered < MIN_PLANE; covered *= axes[axis++].size)
        if (axes[axis].size > axes[longest].size) longest = axis;
    return longest;
}

static CopyAxis in_steps_of(CopyAxis axis, int64_t step) {
    step = min64(step, axis.size);
    return (CopyAxis){ceil_div(axis.size, step), axis.x_stride * step, axis.y_stride * step};
}

int32_t tile_copy(geTiling *t) {
    REQUIRE(t, t->input_count == 1 && t->output_count == 1, "expected 1 input and 1 output");
    const geOperand *x = &t->operands[0], *y = output_of(t);
    REQUIRE(t, y->rank <= MAX_RANK, "y has more than %d dims", MAX_RANK);
    TRY(begin_tiling(t, 1, 1 + y->rank, sizeof(CopyPlan)));
    REQUIRE(t, x->dtype == y->dtype, "x has dtype %d, but y has dtype %d", x->dtype, y->dtype);
    CopyPlan *plan = t->flowtable;
    int64_t count = element_count(y);
    t->extents[0] = 0;
    if (!count) return 0;
    plan->offset = t->params[0];
    plan->item_size = dtype_size(y->dtype);
    TRY(check_reach(t, plan->item_size));

    CopyAxis axes[MAX_RANK];
    uint32_t rank = merge_axes(y, t->params + 1, axes), row_axis = 1;
    bool scattered = axes[0].x_stride != 0 && axes[0].x_stride != 1;
    for (uint32_t axis = 1; scattered && axis < rank; axis++)
        if (axes[axis].x_stride == 1) row_axis = axis;
    plan->row_place = 1;
    if (axes[0].size * axes[row_axis].size < (scattered ? MIN_SCATTERED_PLANE : MIN_PLANE)) {
        row_axis = longest_near_axis(axes, rank);
        plan->row_place = row_axis;
    }
    plan->cols = axes[0];
    plan->rows = axes[row_axis];

    int64_t widest = 4 * TILE_ELEMENTS;
    if (scattered) widest = round_up(TILE_ELEMENTS / min64(plan->rows.size, TILE_SIDE), PANEL);
    plan->tile_cols = min64(plan->cols.size, widest);
    plan->tile_rows =
        max64(1, TILE_ELEMENTS / (plan->row_place > 1 ? plan->rows.y_stride : plan->tile_cols));
    if (scattered) plan->tile_rows = round_up(plan->tile_rows, PANEL);

    plan->rank = rank;
    plan->grid[0] = in_steps_of(plan->cols, plan->tile_cols);
    plan->grid[plan->row_place] = in_steps_of(plan->rows, plan->tile_rows);
    for (uint32_t axis = 1, place = 1; axis < rank; axis++) {
        place += place == plan->row_place;
        if (axis != row_axis) plan->grid[place++] = axes[axis];
    }
    plan->tiles = 1;
    for (uint32_t place = 0; place < rank; place++) plan->tiles *= plan->grid[place].size;
    t->block_dim =
        count_blocks(t, (double)(count * plan->item_size) / BYTES_PER_NANOSECOND, plan->tiles);
    return 0;
}

INLINE void copy_columns_of(char *restrict to, const char *restrict from, Plane plane,
                            const int64_t size) {
    for (int64_t col = 0; col < plane.cols; col++, to += size, from += plane.from_col_stride * size)
        for (int64_t row = 0; row < plane.rows; row++)
            memcpy(to + row * plane.to_row_stride * size, from + row * plane.from_row_stride * size,
                   size);
}

static void copy_plane_by_items(char *to, const char *from, Plane plane, int64_t size) {
    bool narrow = plane.cols < 8; /* then the loop over rows is the one worth setting up */
    switch (narrow ? size : 0) {
    case 1: copy_columns_of(to, from, plane, 1); break;
    case 2: copy_columns_of(to, from, plane, 2); break;
    case 4: copy_columns_of(to, from, plane, 4); break;
    case 8: copy_columns_of(to, from, plane, 8); break;
    default:
        for (int64_t row = 0; row < plane.rows; row++)
            copy_items(to + row * plane.to_row_stride * size,
                       from + row * plane.from_row_stride * size, plane.from_col_stride, plane.cols,
                       size);
    }
}

void copy_plane(char *to, const char *from, Plane plane, int64_t size) {
    bool vectors = size == sizeof(float), runs = plane.from_col_stride == 1;
    if (vectors && runs && plane.cols > 1 && plane.cols <= TILE_ELEMENTS / 16) {
        current_isa()->copy_rows((const float *)from, plane.from_row_stride, plane.rows, plane.cols,
                                 (float *)to, plane.to_row_stride);
    } else if (vectors && !plane.from_col_stride && plane.cols > 4 &&
               plane.to_row_stride == plane.cols) {
        /* Narrower ones are quicker as the shuffles of a transpose. */
        current_isa()->spread_rows((const float *)from, plane.from_row_stride, plane.rows,
                                   plane.cols, (float *)to);
    } else if (vectors && !runs && plane.from_row_stride == 1) {
        current_isa()->transpose((const float *)from, plane.from_col_stride, plane.cols, plane.rows,
                                 (float *)to, plane.to_row_stride);
    } else if (size <= 8 && !runs && plane.from_row_stride == 1 &&
               plane.rows * plane.cols >= MIN_PLANE && (plane.from_col_stride || plane.cols <= 4)) {
        current_isa()->transpose_items(from, plane.from_col_stride, plane.cols, plane.rows, to,
                                       plane.to_row_stride, size);
    } else {
        copy_plane_by_items(to, from, plane, size);
    }
}

int32_t run_copy(const geLaunchContext *ctx) {
    const CopyPlan *plan = geFlowtable(ctx);
    const CopyAxis *grid = plan->grid;
    const char *x = geArg(ctx, 0);
    char *y = geArg(ctx, 1);
    Span tiles = block_share(ctx, plan->tiles, 1);
    int64_t size = plan->item_size, index[MAX_RANK] = {0}, from = plan->offset, to = 0;
    for (int64_t axis = 0, rest = tiles.begin; rest && axis < plan->rank; axis++) {
        index[axis] = rest % grid[axis].size;
        rest /= grid[axis].size;
        from += index[axis] * grid[axis].x_stride;
        to += index[axis] * grid[axis].y_stride;
    }
    for (int64_t left = span_size(tiles); left > 0; left--) {
        int64_t row = index[plan->row_place] * plan->tile_rows, col = index[0] * plan->tile_cols;
        Plane plane = {min64(plan->tile_rows, plan->rows.size - row),
                       min64(plan->tile_cols, plan->cols.size - col), plan->rows.x_stride,
                       plan->cols.x_stride, plan->rows.y_stride};
        copy_plane(y + to * size, x + from * size, plane, size);
        for (uint32_t axis = 0; axis < plan->rank; axis++) {
            int64_t move = index[axis] + 1 < grid[axis].size ? 1 : -index[axis];
            index[axis] += move;
            from += move * grid[axis].x_stride;
            to += move * grid[axis].y_stride;
            if (move > 0) break;
        }
    }
    return 0;
}
