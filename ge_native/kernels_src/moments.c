/* group_moments: x[N, P, C] -> y[3, N, 1, C]. Params: groups, which cut the channels evenly.
 * y holds, for each channel, its group's mean, what rounding that has lost, and its variance. */
#include "tiling.h"

enum {
    STRIP = 1024, /* channels that are read together */
    PIECE = 256,  /* pixels that are summed in float32 */
};

typedef struct {
    int64_t images, pixels, channels, groups; /* images is 0 if y is empty */
} MomentsPlan;

/* The groups that fill a cache line, which a block does not share with another. */
static int64_t grain_of(const MomentsPlan *plan) {
    return ceil_div(PANEL, plan->channels / plan->groups);
}

int32_t tile_group_moments(geTiling *t) {
    TRY(begin_float_tiling(t, 1, 1, sizeof(MomentsPlan)));
    MomentsPlan *plan = t->flowtable;
    const geOperand *x = &t->operands[0];
    int64_t groups = t->params[0];
    REQUIRE(t, x->rank == 3, "x has rank %u, not 3", x->rank);
    REQUIRE(t, groups > 0 && x->dims[2] % groups == 0,
            "%" PRId64 " channels do not make %" PRId64 " groups", x->dims[2], groups);
    TRY(check_shape(t, "y", output_of(t), 4, (int64_t[]){3, x->dims[0], 1, x->dims[2]}));
    if (!element_count(output_of(t))) return 0;
    *plan = (MomentsPlan){x->dims[0], x->dims[1], x->dims[2], groups};
    /* One block a core, since narrow strips of an image are slower to read. */
    int64_t units = ceil_div(plan->images * groups, grain_of(plan));
    t->block_dim = count_blocks(t, 0.1 * (double)element_count(x), min64(units, t->cores));
    return 0;
}

/* Of some values: their mean, and the sum of their squared distances from it. */
typedef struct {
    double mean, squares;
} Spread;

/* Chan's formula, for `count` values in `whole` and others that are a `share` of them all. */
INLINE Spread joined(Spread whole, double count, Spread part, double share) {
    double step = part.mean - whole.mean;
    return (Spread){whole.mean + step * share,
                    whole.squares + part.squares + step * step * (count * share)};
}

/* One pass is enough, since each piece is summed about the mean of those before it. The first is
 * short, and is read twice to find its own mean. If its centre were one pixel, and that an outlier,
 * every deviation would be huge. */
static void spread_of_channels(const MomentsPlan *plan, const float *x, int64_t width,
                               Spread *restrict spreads) {
    float centres[STRIP], sums[STRIP], squares[STRIP];
    int64_t first = min64(PANEL, plan->pixels);
    if (first) current_isa()->sum_deviations(x, plan->channels, first, width, x, sums, squares);
    for (int64_t i = 0; i < width; i++)
        spreads[i] = (Spread){first ? x[i] + sums[i] / (float)first : NAN, 0};
    for (int64_t done = 0, count; done < plan->pixels; done += count) {
        count = done ? min64(PIECE, plan->pixels - done) : first;
        for (int64_t i = 0; i < width; i++) centres[i] = (float)spreads[i].mean;
        current_isa()->sum_deviations(x + done * plan->channels, plan->channels, count, width,
                                      centres, sums, squares);
        double inverse = 1 / (double)count, share = (double)count / (double)(done + count);
        for (int64_t i = 0; i < width; i++) {
            double offset = sums[i] * inverse;
            Spread piece = {centres[i] + offset, squares[i] - sums[i] * offset};
            spreads[i] = joined(spreads[i], (double)done, piece, share);
        }
    }
}

/* `channels` are whole groups of one image. */
static void measure_groups(const MomentsPlan *plan, const float *x, Span channels, float *y) {
    int64_t size = plan->channels / plan->groups, row = plan->images * plan->channels, members = 0;
    double pixels = (double)plan->pixels;
    Spread spreads[STRIP], group = {0, 0};
    for (int64_t channel = channels.begin; channel < channels.end; channel++) {
        int64_t place = (channel - channels.begin) % STRIP;
        if (!place)
            spread_of_channels(plan, x + channel, min64(STRIP, channels.end - channel), spreads);
        group = joined(group, (double)members * pixels, spreads[place], 1 / (double)(members + 1));
        if (++members < size) continue;
        double variance = group.squares / ((double)size * pixels);
        for (int64_t i = channel + 1 - size; i <= channel; i++) {
            y[i] = (float)group.mean;
            y[row + i] = (float)(group.mean - y[i]);
            y[2 * row + i] = variance < 0 ? 0 : (float)variance;
        }
        members = 0;
        group = (Spread){0, 0};
    }
}

int32_t run_group_moments(const geLaunchContext *ctx) {
    const MomentsPlan *plan = geFlowtable(ctx);
    if (!plan->images) return 0;
    const float *x = geArg(ctx, 0);
    float *y = geArg(ctx, 1);
    int64_t width = plan->channels, size = width / plan->groups;
    Span groups = block_share(ctx, plan->images * plan->groups, grain_of(plan));
    for (int64_t first = groups.begin * size, end = groups.end * size; first < end;) {
        int64_t start = first - first % width;
        Span channels = {first - start, min64(end - start, width)};
        measure_groups(plan, x + start * plan->pixels, channels, y + start);
        first += span_size(channels);
    }
    return 0;
}
