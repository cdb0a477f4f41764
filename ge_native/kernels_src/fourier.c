/* dft: x[..., samples, ..., 1 or 2] -> y. Params: axis, length, inverse, onesided.
 * stft: x[B, samples, 1 or 2], window?[length] -> y[B, frames, bins, 2].
 *     Params: has_window, step, length, onesided.
 *
 * The last axis holds a real part and perhaps an imaginary one. All operands are float32, or all
 * float64. A one-sided spectrum has length / 2 + 1 bins, and its inverse is real. dft crops x, or
 * pads it with zeros.
 *
 * A few signals at a time, one in each lane, go through Stockham's passes in double precision. A
 * real signal of even length goes as a complex one of half that. A size with a prime factor above
 * MAX_RADIX becomes a convolution of a smooth size, by Bluestein's method. */
#include <stdio.h>
#include <stdlib.h>

#include "tiling.h"

#define MAX_LENGTH ((int64_t)1 << 40)

enum {
    CACHED_POINTS = 1 << 15, /* of the signals that are transformed together */
    GROUPS_PER_BLOCK = 8,    /* which repay making the tables */
};

typedef struct {
    /* x is [outer, samples, inner, parts], and y is [outer, frames, bins, inner, y_parts]. */
    int64_t samples, inner, parts, frames, step, bins, y_parts;
    int64_t signals, group; /* in all, and at most at a time */
    int64_t length;         /* as asked for */
    int64_t points;         /* of the complex transform that gives it */
    int64_t size;           /* of the passes that give that */
    bool wide, has_window, inverse;
} FourierPlan;

/* 0 if there is none. */
static int next_radix(int64_t size) {
    if (size % 4 == 0) return 4;
    for (int radix = 2; radix <= MAX_RADIX; radix++)
        if (size % radix == 0) return radix;
    return 0;
}

static int64_t size_of_passes(int64_t points) {
    int64_t rest = points, least = 2 * points - 1, best = 2 * least;
    for (int radix; (radix = next_radix(rest));) rest /= radix;
    if (rest == 1) return points;
    for (int64_t fives = 1; fives < best; fives *= 5)
        for (int64_t odd = fives; odd < best; odd *= 3) {
            int64_t size = odd;
            while (size < least) size *= 2;
            best = min64(best, size);
        }
    return best;
}

/* What both kernels ask. Their last param is onesided. */
static int32_t check_signal(geTiling *t, uint32_t length_index) {
    FourierPlan *plan = t->flowtable;
    const geOperand *x = &t->operands[0];
    REQUIRE(t, x->dtype == DT_FLOAT || x->dtype == DT_DOUBLE,
            "x has dtype %d, not float32 or float64", x->dtype);
    for (uint32_t index = 1; index <= t->input_count; index++)
        REQUIRE(t, t->operands[index].dtype == x->dtype, "operand %u has dtype %d, but x has %d",
                index, t->operands[index].dtype, x->dtype);
    REQUIRE(t, x->rank >= 2, "x needs an axis of samples and one of parts");
    plan->wide = x->dtype == DT_DOUBLE;
    plan->parts = x->dims[x->rank - 1];
    plan->length = t->params[length_index];
    REQUIRE(t, plan->parts == 1 || plan->parts == 2, "the last dim of x must be 1 or 2");
    REQUIRE(t, plan->length >= 1 && plan->length <= MAX_LENGTH,
            "the length must be from 1 to 2^40, got %" PRId64, plan->length);
    return check_flag(t, "onesided", t->params[3]);
}

static void plan_passes(geTiling *t) {
    FourierPlan *plan = t->flowtable;
    bool real = plan->parts == 1 || plan->y_parts == 1;
    plan->signals = element_count(output_of(t)) / (plan->bins * plan->y_parts);
    plan->points = real && plan->length % 2 == 0 ? plan->length / 2 : plan->length;
    plan->size = size_of_passes(plan->points);
    plan->group = MAX_SIGNALS;
    while (plan->group > 1 && plan->group * plan->size > CACHED_POINTS) plan->group /= 2;
    int64_t groups = ceil_div(plan->signals, plan->group);
    double each = (double)plan->size * (2 + 0.25 * log2((double)plan->size));
    t->block_dim = count_blocks(t, each * (double)plan->signals,
                                max64(min64(groups, t->cores), groups / GROUPS_PER_BLOCK));
}

int32_t tile_dft(geTiling *t) {
    TRY(begin_tiling(t, 1, 4, sizeof(FourierPlan)));
    TRY(check_signal(t, 1));
    TRY(check_flag(t, "inverse", t->params[2]));
    FourierPlan *plan = t->flowtable;
    const geOperand *x = &t->operands[0], *y = output_of(t);
    int64_t axis = t->params[0], last = x->rank - 1;
    REQUIRE(t, axis >= 0 && axis < last, "axis %" PRId64 " does not fit rank %u", axis, x->rank);
    REQUIRE(t, x->rank == y->rank, "x has rank %u, but y has rank %u", x->rank, y->rank);
    plan->inverse = t->params[2];
    plan->samples = x->dims[axis];
    plan->inner = dims_product(x, axis + 1, last);
    plan->frames = 1;
    plan->bins = t->params[3] && !plan->inverse ? plan->length / 2 + 1 : plan->length;
    plan->y_parts = t->params[3] && plan->inverse ? 1 : 2;
    for (uint32_t i = 0; i <= last; i++) {
        int64_t dim = i == axis ? plan->bins : i == last ? plan->y_parts : x->dims[i];
        REQUIRE(t, y->dims[i] == dim, "dim %u of y is %" PRId64 ", expected %" PRId64, i,
                y->dims[i], dim);
    }
    plan_passes(t);
    return 0;
}

int32_t tile_stft(geTiling *t) {
    TRY(begin_tiling(t, 1 + flag_param(t, 0), 4, sizeof(FourierPlan)));
    TRY(check_signal(t, 2));
    TRY(check_flag(t, "has_window", t->params[0]));
    FourierPlan *plan = t->flowtable;
    const geOperand *x = &t->operands[0];
    REQUIRE(t, x->rank == 3, "x needs rank 3");
    plan->has_window = t->params[0];
    plan->step = t->params[1];
    plan->samples = x->dims[1];
    REQUIRE(t, plan->step >= 1, "the step must be positive");
    REQUIRE(t, plan->length <= plan->samples, "the signal is shorter than a frame");
    if (plan->has_window) TRY(check_shape(t, "window", x + 1, 1, &plan->length));
    plan->inner = 1;
    plan->frames = (plan->samples - plan->length) / plan->step + 1;
    plan->bins = t->params[3] ? plan->length / 2 + 1 : plan->length;
    plan->y_parts = 2;
    int64_t dims[] = {x->dims[0], plan->frames, plan->bins, 2};
    TRY(check_shape(t, "y", output_of(t), 4, dims));
    plan_passes(t);
    return 0;
}

typedef struct {
    const FourierPlan *plan;
    const Isa *isa;
    Complex *roots;          /* of the passes */
    Complex *untangling;     /* if the signal goes at half its length */
    Complex *chirp, *filter; /* for Bluestein's method: the filter is a spectrum */
    Planes now, spare;       /* each step reads the first and writes the second */
    int64_t width;           /* signals in them */
    Strand x, y;
} Workshop;

static void swap_planes(Workshop *w) {
    Planes written = w->spare;
    w->spare = w->now;
    w->now = written;
}

static void swap_parts(Planes *x) { *x = (Planes){x->im, x->re}; }

static void clear_points(const Workshop *w, double *plane, int64_t begin, int64_t end) {
    memset(plane + begin * w->width, 0, (end - begin) * w->width * sizeof *plane);
}

static void run_passes(Workshop *w) {
    for (int64_t rest = w->plan->size, done = 1; rest > 1; swap_planes(w)) {
        int radix = next_radix(rest);
        rest /= radix;
        w->isa->fourier_pass(
            &(FourierPass){w->now, w->spare, w->roots, done, rest, done * w->width, radix});
        done *= radix;
    }
}

static void modulate(Workshop *w, const Complex *factors, int64_t count) {
    w->isa->modulate(w->now, factors, count, w->width, w->spare);
    swap_planes(w);
}

static void untangle(Workshop *w) {
    w->isa->untangle(w->now, w->untangling, w->plan->points, w->width, w->spare);
    swap_planes(w);
}

static void transform(Workshop *w) {
    int64_t points = w->plan->points, size = w->plan->size;
    if (size == points) {
        run_passes(w);
        return;
    }
    modulate(w, w->chirp, points);
    clear_points(w, w->now.re, points, size);
    clear_points(w, w->now.im, points, size);
    run_passes(w);
    modulate(w, w->filter, size);
    swap_parts(&w->now); /* between two of these, the passes run backwards */
    run_passes(w);
    swap_parts(&w->now);
    modulate(w, w->chirp, points);
}

/* exp(-2 pi i k / order) for k below count. Most are products of two that are computed directly. */
static void make_roots(Complex *roots, int64_t order, int64_t count) {
    int64_t half = min64(order / 2 + 1, count), step = (int64_t)sqrt((double)half);
    for (int64_t base = 0; base < half; base += step)
        for (int64_t k = base; k < min64(base + step, half); k++) {
            if (!base || k == base) {
                double angle = -2 * M_PI * (double)k / (double)order;
                roots[k] = (Complex){cos(angle), sin(angle)};
            } else {
                Complex a = roots[base], b = roots[k - base];
                roots[k] = (Complex){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
            }
        }
    if (order % 2 == 0) roots[order / 2] = (Complex){-1, 0};
    for (int64_t k = half; k < count; k++)
        roots[k] = (Complex){roots[order - k].re, -roots[order - k].im};
}

/* chirp[k] = exp(-pi i k^2 / points). The filter is its conjugate, on both sides of 0. */
static void make_chirp(Workshop *w) {
    int64_t points = w->plan->points, size = w->plan->size;
    make_roots(w->filter, 2 * points, 2 * points);
    w->width = 1;
    clear_points(w, w->now.re, 0, size);
    clear_points(w, w->now.im, 0, size);
    for (int64_t k = 0, square = 0; k < points; square = (square + 2 * k + 1) % (2 * points), k++) {
        w->chirp[k] = w->filter[square];
        w->now.re[k] = w->now.re[k ? size - k : 0] = w->chirp[k].re;
        w->now.im[k] = w->now.im[k ? size - k : 0] = -w->chirp[k].im;
    }
    run_passes(w);
    for (int64_t k = 0; k < size; k++)
        w->filter[k] = (Complex){w->now.re[k] / (double)size, w->now.im[k] / (double)size};
}

/* Which signal is next. Counting on is much cheaper than dividing for each. */
typedef struct {
    int64_t outer, frame, inner;
} Cursor;

static void advance(Cursor *c, const FourierPlan *p) {
    if (++c->inner < p->inner) return;
    c->inner = 0;
    if (++c->frame == p->frames) *c = (Cursor){c->outer + 1};
}

static void point_at_next_signals(Workshop *w, Cursor *c, char *x, char *y) {
    const FourierPlan *p = w->plan;
    int64_t item = p->wide ? sizeof(double) : sizeof(float);
    for (int64_t lane = 0; lane < w->isa->fourier_lanes; lane++) {
        int64_t sample = c->outer * p->samples + c->frame * p->step;
        int64_t bin = (c->outer * p->frames + c->frame) * p->bins;
        w->x.signals[lane] = x + (sample * p->inner + c->inner) * p->parts * item;
        w->y.signals[lane] = y + (bin * p->inner + c->inner) * p->y_parts * item;
        if (lane + 1 < w->width) advance(c, p);
    }
    advance(c, p);
    w->x.width = w->y.width = w->width;
}

/* Fills a plane with `count` samples of x, and then zeros. */
static void read_plane(Workshop *w, double *plane, int64_t first, int64_t count, double factor) {
    w->x.first = first;
    w->x.count = count;
    w->x.factor = factor;
    w->isa->read_strand(&w->x, plane);
    clear_points(w, plane, count, w->plan->points + 1);
}

/* The inverse is the conjugate of the transform of the conjugate. */
static void read_signals(Workshop *w) {
    const FourierPlan *p = w->plan;
    bool paired = p->y_parts == 2 && p->points < p->length; /* odd samples are imaginary parts */
    int64_t count = min64(p->samples, p->y_parts == 1 ? p->length / 2 + 1 : p->length);
    w->x.tap_stride = 1 + paired;
    w->x.stride = p->inner * p->parts * (1 + paired);
    w->x.first_tap = 0;
    read_plane(w, w->now.re, 0, paired ? ceil_div(count, 2) : count, 1);
    w->x.first_tap = paired;
    if (paired)
        read_plane(w, w->now.im, p->inner, count / 2, 1);
    else
        read_plane(w, w->now.im, 1, p->parts == 2 ? count : 0, p->inverse ? -1 : 1);
}

/* In the spectrum of a real signal, the bins that mirror themselves are real. */
static void clear_real_bins(Workshop *w) {
    int64_t length = w->plan->length;
    clear_points(w, w->now.im, 0, 1);
    if (length % 2 == 0) clear_points(w, w->now.im, length / 2, length / 2 + 1);
}

static void copy_point(Workshop *w, int64_t from, int64_t to, double sign) {
    for (int64_t lane = 0; lane < w->width; lane++) {
        w->now.re[to * w->width + lane] = w->now.re[from * w->width + lane];
        w->now.im[to * w->width + lane] = w->now.im[from * w->width + lane] * sign;
    }
}

static void write_plane(Workshop *w, const double *plane, int64_t first, double factor) {
    w->y.first = first;
    w->y.factor = factor;
    w->isa->write_strand(&w->y, plane);
}

static void make_real_signals(Workshop *w) {
    const FourierPlan *p = w->plan;
    bool paired = p->points < p->length;
    clear_real_bins(w);
    if (paired)
        untangle(w);
    else
        for (int64_t bin = 1; bin <= p->length / 2; bin++) copy_point(w, bin, p->length - bin, -1);
    transform(w);
    w->y.count = p->points;
    w->y.stride = p->inner * (1 + paired);
    write_plane(w, w->now.re, 0, 1 / (double)p->length);
    if (paired) write_plane(w, w->now.im, p->inner, -1 / (double)p->length);
}

static void make_spectra(Workshop *w) {
    const FourierPlan *p = w->plan;
    double scale = p->inverse ? 1 / (double)p->length : 1, sign = p->inverse ? -1 : 1;
    transform(w);
    if (p->points < p->length) {
        copy_point(w, 0, p->points, 1);
        untangle(w);
        scale /= 2;
    }
    if (p->parts == 1) clear_real_bins(w);
    w->y.count = p->parts == 1 ? p->length / 2 + 1 : p->bins;
    w->y.stride = 2 * p->inner;
    write_plane(w, w->now.re, 0, scale);
    write_plane(w, w->now.im, 1, sign * scale);
    if (w->y.count == p->bins) return;
    int64_t last = (p->bins - 1) * w->y.stride; /* the other half mirrors that one */
    w->y.count = p->bins - w->y.count;
    w->y.stride = -w->y.stride;
    write_plane(w, w->now.re + w->width, last, scale);
    write_plane(w, w->now.im + w->width, last + 1, -sign * scale);
}

int32_t run_dft(const geLaunchContext *ctx) {
    const FourierPlan *plan = geFlowtable(ctx);
    Span signals = block_share(ctx, plan->signals, plan->group);
    if (!span_size(signals)) return 0;
    Workshop w = {plan, current_isa()};
    int64_t points = plan->points, size = plan->size;
    int64_t width = min64(min64(plan->group, w.isa->fourier_lanes), plan->signals);
    /* An odd number of cache lines keeps the planes out of each other's sets. */
    int64_t plane = round_up((size + 1) * width, 2 * MAX_SIGNALS) + 3 * MAX_SIGNALS;
    int64_t table = size + points + 1 + (size > points ? points + size + 1 : 0);
    size_t bytes = round_up(4 * plane * sizeof(double) + table * sizeof(Complex), CACHE_LINE);
    /* A dynamic length has no bound, so no room can be planned for a long one. */
    double *room = bytes <= ctx->scratch_size ? ctx->scratch : aligned_alloc(CACHE_LINE, bytes);
    if (!room) {
        snprintf(ctx->error, ctx->error_size,
                 "out of memory: a transform of length %" PRId64 " needs %zu bytes", plan->length,
                 bytes);
        return 1;
    }
    w.now = (Planes){room, room + plane};
    w.spare = (Planes){room + 2 * plane, room + 3 * plane};
    w.roots = (Complex *)(room + 4 * plane);
    w.untangling = w.roots + size;
    make_roots(w.roots, size, size);
    if (points < plan->length) make_roots(w.untangling, plan->length, points + 1);
    if (size > points) {
        w.chirp = w.untangling + points + 1;
        w.filter = w.chirp + points;
        make_chirp(&w);
    }
    w.x.wide = w.y.wide = plan->wide;
    w.x.window = plan->has_window ? geArg(ctx, 1) : NULL;
    int64_t frame = signals.begin / plan->inner;
    Cursor next = {frame / plan->frames, frame % plan->frames, signals.begin % plan->inner};
    for (int64_t left = span_size(signals); left; left -= w.width) {
        w.width = min64(width, left);
        point_at_next_signals(&w, &next, geArg(ctx, 0), output_arg(ctx));
        read_signals(&w);
        plan->y_parts == 1 ? make_real_signals(&w) : make_spectra(&w);
    }
    if (room != ctx->scratch) free(room);
    return 0;
}

int32_t run_stft(const geLaunchContext *ctx) { return run_dft(ctx); }
