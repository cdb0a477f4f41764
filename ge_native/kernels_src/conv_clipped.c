/* Convolution whose windows lie largely in the padding, as with a dilation near the image's size.
 *
 * The output falls into regions, in each of which the same taps lie inside the image. A region is a
 * convolution by those taps alone. Its pixels do not follow each other in y, so it sums in scratch.
 */
#include "conv.h"

enum {
    MAX_TAPS = 16, /* along an axis */
    MAX_COLS = 2048,
    ROWS_AT_ONCE = 192,
    FEWEST_ROWS = 12, /* fewer take as long, since reading the weights does */
    COPY_COST = 16,   /* of an element, in products */
    FEW_COLS = 64,    /* for which bands would copy no window */
};
_Static_assert(GEMM_SCRATCH_SIZE + 2 * ROWS_AT_ONCE * MAX_COLS * sizeof(float) <= GE_SCRATCH_SIZE,
               "sums and residuals share the scratch");

/* One axis of a region. */
typedef struct {
    Span outputs, taps;
} Stretch;

static Stretch stretch_from(const WindowAxis *axis, int64_t out) {
    int64_t end = axis->out_size;
    for (int64_t tap = 0; tap < axis->taps; tap++) {
        Span seen = steps_within(tap * axis->dilation - axis->pad, axis->stride, axis->out_size, 0,
                                 axis->size);
        if (seen.end > out) end = min64(end, seen.begin > out ? seen.begin : seen.end);
    }
    return (Stretch){{out, end}, taps_inside(axis, out)};
}

#define EACH_STRETCH(name, axis)                                                                   \
    for (Stretch name = stretch_from(axis, 0); span_size(name.outputs);                            \
         name = stretch_from(axis, name.outputs.end))

void plan_clipped(geTiling *t, ConvPlan *plan) {
    const Grid *grid = &plan->grid;
    const Window *window = &plan->window;
    if (grid->count != 1 || !grid->depth || grid->cols > MAX_COLS || is_pointwise(window) ||
        max64(window->h.taps, window->w.taps) > MAX_TAPS)
        return;
    double products = COPY_COST * (double)grid->rows; /* for each column */
    int64_t largest = 0;
    EACH_STRETCH(h, &window->h) {
        EACH_STRETCH(w, &window->w) {
            int64_t rows = window->batch * span_size(h.outputs) * span_size(w.outputs);
            int64_t depth = span_size(h.taps) * (span_size(w.taps) * window->channels + COPY_COST);
            products += (double)max64(rows, FEWEST_ROWS) * (double)depth;
            largest = max64(largest, rows);
        }
    }
    double share = products / ((double)max64(grid->rows, FEWEST_ROWS) * (double)grid->depth);
    if (grid->cols <= FEW_COLS) share *= 1 + COPY_COST / 2 / (double)grid->cols;
    if (share > 0.8) return;
    plan->clipped.share = share;
    t->block_dim = 1;
    plan->clipped.grid =
        plan_grid(t, 1, largest, grid->cols, (int64_t)fmin(products / (double)largest, 0x1p40),
                  true, plan->weights.may_skip_zeros);
}

static WindowAxis clip_axis(const WindowAxis *axis, Span outputs, Span taps) {
    WindowAxis part = *axis;
    part.out_size = span_size(outputs);
    part.taps = span_size(taps);
    part.pad = -(window_origin(axis, outputs.begin) + taps.begin * axis->dilation);
    return part;
}

/* Some pixels of a region, counted through its images and lines, and some of their channels. */
typedef struct {
    const Window *window;
    Stretch h, w;
    Span pixels, cols;
} Piece;

/* Copies between a tensor like y and the dense rows of a piece, in either direction. */
static void copy_piece(const Piece *piece, const float *from, float *to, bool into_y) {
    const Window *window = piece->window;
    int64_t height = span_size(piece->h.outputs), width = span_size(piece->w.outputs);
    int64_t cols = span_size(piece->cols), stride = window->out_channels;
    for (int64_t pixel = piece->pixels.begin, count; pixel < piece->pixels.end; pixel += count) {
        int64_t line = pixel / width, col = pixel % width;
        int64_t row = line / height * window->h.out_size + piece->h.outputs.begin + line % height;
        int64_t in_y =
            (row * window->w.out_size + piece->w.outputs.begin + col) * stride + piece->cols.begin;
        int64_t in_piece = (pixel - piece->pixels.begin) * cols;
        count = min64(width - col, piece->pixels.end - pixel);
        if (into_y)
            current_isa()->copy_rows(from + in_piece, cols, count, cols, to + in_y, stride);
        else
            current_isa()->copy_rows(from + in_y, stride, count, cols, to + in_piece, cols);
    }
}

/* A row of the filter at a time, since the weights of its taps follow each other. */
static void convolve_piece(const geLaunchContext *ctx, const ConvPlan *plan, const Piece *piece,
                           const Epilogue *epilogue) {
    const Window *window = piece->window;
    float *sums = (float *)ctx->scratch + GEMM_SCRATCH_SIZE / sizeof(float);
    float *residual = epilogue->residual ? sums + ROWS_AT_ONCE * MAX_COLS : NULL;
    if (residual) copy_piece(piece, epilogue->residual, residual, false);
    bool is_empty = !span_size(piece->h.taps) || !span_size(piece->w.taps);
    Span filter_rows = is_empty ? (Span){0, 1} : piece->h.taps;
    Span filter_cols = is_empty ? (Span){0, 0} : piece->w.taps;

    Window part = *window;
    part.w = clip_axis(&window->w, piece->w.outputs, filter_cols);
    Windows windows = {&part, geArg(ctx, 0), window->channels,
                       window->w.dilation == 1 ? part.w.taps : 1};
    for (int64_t kh = filter_rows.begin; kh < filter_rows.end; kh++) {
        part.h = clip_axis(&window->h, piece->h.outputs, (Span){kh, kh + 1});
        Product product = {
            .c = sums,
            .rows = span_size(piece->pixels),
            .cols = span_size(piece->cols),
            .depth = part.w.taps * window->channels,
            .c_stride = span_size(piece->cols),
            .accumulate = kh > filter_rows.begin,
        };
        if (kh + 1 == filter_rows.end)
            product.epilogue = (Epilogue){offset_or_null(epilogue->bias, piece->cols.begin),
                                          residual, epilogue->activation};
        use_panels(&product, geArg(ctx, 1), plan->weights, plan->grid.depth, piece->cols.begin,
                   ctx->scratch);
        product.b +=
            (kh * window->w.taps + filter_cols.begin) * window->channels * product.b_stride;
        multiply_packed(&product, &(RowSource){fill_windows, &windows, piece->pixels.begin},
                        ctx->scratch);
    }
    copy_piece(piece, sums, output_arg(ctx), true);
}

/* The grid is that of the largest region. A block takes the same part of every other. */
void convolve_clipped(const geLaunchContext *ctx, const ConvPlan *plan, const Epilogue *epilogue) {
    const Window *window = &plan->window;
    const Grid *grid = &plan->clipped.grid;
    GridPart part = grid_part(grid, ctx);
    Span cols = share(grid->cols, grid->col_grain, grid->col_parts, part.col);
    EACH_STRETCH(h, &window->h) {
        EACH_STRETCH(w, &window->w) {
            int64_t count = window->batch * span_size(h.outputs) * span_size(w.outputs);
            Span rows = share(count, ROW_GRAIN, grid->row_parts, part.row);
            int64_t step = min64(even_step(span_size(rows), ROWS_AT_ONCE, ROW_GRAIN), ROWS_AT_ONCE);
            for (int64_t row = rows.begin; row < rows.end && span_size(cols); row += step)
                convolve_piece(ctx, plan,
                               &(Piece){window, h, w, step_from(row, step, rows.end), cols},
                               epilogue);
        }
    }
}
