/* roi_align: x[N, H, W, C], boxes[R, 4], images[R] (int32 or int64) -> y[R, PH, PW, C], the mean of
 * bilinear samples in each cell of each box. A box is left, top, right and bottom.
 * Params: the scale of boxes, samples along a cell's side (or 0 for one a pixel), half_pixel. */
#include "indices.h"

enum {
    MAX_SAMPLES = 1 << 16, /* along one side of a box */
    PIECE = 256,           /* pixels that are blended at a time */
};

typedef struct {
    int64_t images, height, width, channels;
    int64_t boxes; /* 0 if y is empty */
    int64_t rows, cols, samples;
    float scale;
    bool half_pixel, wide_indices;
} RoiPlan;

/* The pixels that the cells of a box read along one axis. Each is listed once for a cell. */
typedef struct {
    int32_t starts[MAX_SAMPLES + 1]; /* by cell */
    int32_t pixels[2 * MAX_SAMPLES];
    float weights[2 * MAX_SAMPLES];
} Taps;
_Static_assert(2 * sizeof(Taps) <= GE_SCRATCH_SIZE, "the taps of both axes fit in scratch");

int32_t tile_roi_align(geTiling *t) {
    TRY(begin_tiling(t, 3, 3, sizeof(RoiPlan)));
    const geOperand *x = &t->operands[0], *boxes = &t->operands[1], *images = &t->operands[2],
                    *y = output_of(t);
    REQUIRE(t, x->dtype == DT_FLOAT && boxes->dtype == DT_FLOAT && y->dtype == DT_FLOAT,
            "x, boxes and y must be float32");
    TRY(check_index_dtype(t, images));
    REQUIRE(t, x->rank == 4 && y->rank == 4 && x->dims[3] == y->dims[3],
            "x and y need rank 4 and the same channels");
    TRY(check_shape(t, "boxes", boxes, 2, (int64_t[]){y->dims[0], 4}));
    TRY(check_shape(t, "images", images, 1, y->dims));
    REQUIRE(t, max64(x->dims[1], x->dims[2]) <= INT32_MAX, "the image is too large");
    REQUIRE(t, max64(y->dims[1], y->dims[2]) <= MAX_SAMPLES, "the pooled size is too large");
    TRY(check_flag(t, "half_pixel", t->params[2]));
    RoiPlan *plan = t->flowtable;
    *plan = (RoiPlan){.images = x->dims[0],
                      .height = x->dims[1],
                      .width = x->dims[2],
                      .channels = x->dims[3],
                      .boxes = element_count(y) ? y->dims[0] : 0,
                      .rows = y->dims[1],
                      .cols = y->dims[2],
                      .samples = t->params[1],
                      .scale = float_param(t->params[0]),
                      .half_pixel = t->params[2],
                      .wide_indices = images->dtype == DT_INT64};
    t->block_dim = count_blocks(t, (double)element_count(y), plan->boxes);
    return 0;
}

/* Samples move one way, so a pixel that a cell already has is among its last three. */
static void add_tap(Taps *taps, int32_t first, int32_t *count, int64_t pixel, double weight) {
    for (int32_t i = *count - 1; i >= first && i >= *count - 3; i--) {
        if (taps->pixels[i] == pixel) {
            taps->weights[i] += (float)weight;
            return;
        }
    }
    taps->pixels[*count] = (int32_t)pixel;
    taps->weights[(*count)++] = (float)weight;
}

static int32_t list_taps(const geLaunchContext *ctx, const RoiPlan *plan, float start, float end,
                         int64_t cells, int64_t size, Taps *taps) {
    start *= plan->scale;
    end *= plan->scale;
    if (!isfinite(start) || !isfinite(end)) {
        snprintf(ctx->error, ctx->error_size, "a box is not finite");
        return 1;
    }
    /* Rounded as the operator's reference rounds it, since a sample may lie right on an edge. */
    bool widened = !plan->half_pixel && end - start < 1;
    double step = widened ? 1 / (double)cells : (end - start) / (float)cells;
    double samples = plan->samples > 0 ? (double)plan->samples : fmax(ceil(step), 0);
    if (samples * (double)cells > MAX_SAMPLES) {
        snprintf(ctx->error, ctx->error_size, "a box needs %.0f samples along one side",
                 samples * (double)cells);
        return 1;
    }
    float origin = plan->half_pixel ? start - 0.5f : start;
    int32_t count = 0;
    for (int64_t cell = 0; cell < cells; cell++) {
        taps->starts[cell] = count;
        for (double sample = 0.5; size && sample < samples; sample++) {
            double point = origin + ((double)cell + sample / samples) * step;
            if (!(point >= -1 && point <= (double)size)) continue;
            point = fmin(fmax(point, 0), (double)(size - 1));
            int64_t low = (int64_t)point;
            double fraction = point - (double)low;
            add_tap(taps, taps->starts[cell], &count, low, (1 - fraction) / samples);
            add_tap(taps, taps->starts[cell], &count, min64(low + 1, size - 1), fraction / samples);
        }
    }
    taps->starts[cells] = count;
    return 0;
}

static void pool_cell(const RoiPlan *plan, const float *image, const Taps *down, const Taps *across,
                      int64_t row, int64_t col, float *y) {
    int64_t offsets[PIECE];
    float weights[PIECE];
    Blend blend = {image, weights, offsets, y, .picks = 1, .length = plan->channels};
    for (int32_t i = down->starts[row]; i < down->starts[row + 1]; i++) {
        for (int32_t j = across->starts[col]; j < across->starts[col + 1]; j++) {
            if (blend.taps == PIECE) {
                current_isa()->blend(&blend);
                blend.taps = 0;
                blend.accumulate = true;
            }
            offsets[blend.taps] =
                (down->pixels[i] * plan->width + across->pixels[j]) * plan->channels;
            weights[blend.taps++] = down->weights[i] * across->weights[j];
        }
    }
    if (blend.taps)
        current_isa()->blend(&blend);
    else
        memset(y, 0, plan->channels * sizeof *y);
}

int32_t run_roi_align(const geLaunchContext *ctx) {
    const RoiPlan *plan = geFlowtable(ctx);
    Taps *down = ctx->scratch, *across = down + 1;
    Span boxes = block_share(ctx, plan->boxes, 1);
    float *y = (float *)geArg(ctx, 3) + boxes.begin * plan->rows * plan->cols * plan->channels;
    for (int64_t i = boxes.begin; i < boxes.end; i++) {
        const float *box = (const float *)geArg(ctx, 1) + 4 * i;
        int64_t index = index_at(geArg(ctx, 2), plan->wide_indices, i);
        if (index < 0 || index >= plan->images) return fail_on_index(ctx, index, 0, plan->images);
        TRY(list_taps(ctx, plan, box[1], box[3], plan->rows, plan->height, down));
        TRY(list_taps(ctx, plan, box[0], box[2], plan->cols, plan->width, across));
        const float *image =
            (const float *)geArg(ctx, 0) + index * plan->height * plan->width * plan->channels;
        for (int64_t row = 0; row < plan->rows; row++)
            for (int64_t col = 0; col < plan->cols; col++, y += plan->channels)
                pool_cell(plan, image, down, across, row, col, y);
    }
    return 0;
}
