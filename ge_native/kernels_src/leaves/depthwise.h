/* Depthwise convolution: a run of neighbouring output pixels, a vector of channels at a time. */

enum { RUN = DEPTHWISE_RUN, MAX_UNROLLED_TAPS = 7, PIXEL_VECS = 8 };

typedef struct {
    int64_t first, count; /* output columns */
    int64_t left;         /* the image column of the first tap */
    Span inside;          /* the columns from there on that are in the image */
} Run;

/* The constants that a run's code is specialised for. */
typedef struct {
    int taps, stride; /* 0 for a filter that has no code of its own */
    bool regular;     /* the run is whole, and at most half a window overhangs either end */
    bool repeats;     /* the filter is wider, and goes `taps` at a time */
} Filter;

/* One filter row of a known width and stride. Each pixel is loaded once for all its taps. */
INLINE void add_known_taps(vec sums[RUN], const float *x, const float *w, const DepthwiseRow *row,
                           Span inside, const Filter filter) {
    const int taps = filter.taps, reach = (RUN - 1) * filter.stride + taps;
    const int edge = filter.regular ? taps / 2 : reach;
    vec weights[MAX_UNROLLED_TAPS];
    EACH(tap, taps) weights[tap] = vec_load(w + tap * row->w_stride);
    UNROLLED for (int col = 0; col < reach; col++, x += row->x_stride) {
        OPAQUE(x);
        if ((col < edge && col < inside.begin) || (col >= reach - edge && col >= inside.end))
            continue;
        vec pixel = vec_load(x);
        EACH(i, RUN) {
            int tap = col - i * filter.stride;
            if (tap >= 0 && tap < taps) sums[i] = vec_fma(pixel, weights[tap], sums[i]);
        }
    }
}

INLINE void add_any_taps(vec sums[RUN], const float *x, const float *w, const DepthwiseRow *row,
                         int64_t left, int64_t first_tap, int64_t lanes) {
    for (int64_t tap = first_tap; tap < row->filter_width; tap++) {
        vec weight = load_first(w + tap * row->w_stride, lanes);
        int64_t col = left + tap * row->dilation;
        if (col >= 0 && col + (RUN - 1) * row->stride < row->width) {
            const float *pixel = x + col * row->x_stride;
            EACH(i, RUN)
                sums[i] = vec_fma(load_first(pixel + i * row->stride * row->x_stride, lanes),
                                  weight, sums[i]);
            continue;
        }
        EACH(i, RUN) {
            if ((uint64_t)col < (uint64_t)row->width)
                sums[i] = vec_fma(load_first(x + col * row->x_stride, lanes), weight, sums[i]);
            col += row->stride;
        }
    }
}

INLINE void add_repeated_taps(vec sums[RUN], const float *x, const float *w,
                              const DepthwiseRow *row, int64_t left, const Filter filter) {
    const int reach = (RUN - 1) * filter.stride + filter.taps;
    int64_t tap = 0;
    for (; tap + filter.taps <= row->filter_width; tap += filter.taps) {
        Span inside = {-left - tap, row->width - left - tap};
        const float *pixels = x + (left + tap) * row->x_stride, *taps = w + tap * row->w_stride;
        if (inside.begin <= 0 && inside.end >= reach)
            add_known_taps(sums, pixels, taps, row, (Span){0, reach}, filter);
        else if (inside.begin < reach && inside.end > 0)
            add_known_taps(sums, pixels, taps, row, inside, filter);
    }
    add_any_taps(sums, x, w, row, left, tap, LANES);
}

INLINE void convolve_run(const DepthwiseRow *row, Run run, int64_t channel, int64_t lanes,
                         const Filter filter) {
    const Epilogue *epilogue = &row->epilogue;
    int64_t step = row->y_stride, count = filter.regular ? RUN : run.count;
    vec sums[RUN], bias = epilogue->bias ? load_first(epilogue->bias + channel, lanes) : vec_zero();
    EACH(i, RUN) sums[i] = bias;
    const float *x = row->x + channel, *w = row->w + channel;
    for (int64_t rows = row->filter_rows; rows; rows--) {
        if (filter.repeats)
            add_repeated_taps(sums, x, w, row, run.left, filter);
        else if (filter.taps)
            add_known_taps(sums, x + run.left * row->x_stride, w, row, run.inside, filter);
        else
            add_any_taps(sums, x, w, row, run.left, 0, lanes);
        x += row->row_stride;
        if (x >= row->ring.end) x -= row->ring.size;
        w += row->filter_width * row->w_stride;
    }
    int64_t offset = run.first * step + channel;
    if (epilogue->residual) {
        const float *residual = epilogue->residual + offset;
        UNROLLED for (int i = 0; i < RUN; i++, residual += step) {
            OPAQUE(residual);
            if (i < count) sums[i] += load_first(residual, lanes);
        }
    }
    vec low = clip_low(&epilogue->activation), high = clip_high(&epilogue->activation);
    float *y = row->y + offset;
    UNROLLED for (int i = 0; i < RUN; i++, y += step) {
        OPAQUE(y);
        if (i < count) store_first(y, vec_clip(sums[i], low, high), lanes);
    }
}

static __attribute__((noinline)) void convolve_last_lanes(const DepthwiseRow *row, Run run) {
    int64_t lanes = row->channels % LANES;
    convolve_run(row, run, row->channels - lanes, lanes, (Filter){0});
}

INLINE void convolve_row(const DepthwiseRow *row, const int taps, const int stride,
                         const bool repeats) {
    const DepthwiseRow local = *row; /* which the stores cannot alias */
    const int reach = (RUN - 1) * stride + taps;
    int64_t channels = row->channels, count = min64(RUN, row->out_width);
    for (int64_t next = 0; next < row->out_width; next += RUN) {
        int64_t first = min64(next, row->out_width - count); /* the last run overlaps */
        int64_t left = first * row->stride - row->pad;
        Run run = {first, count, left, {-left, row->width - left}};
        if (taps && !repeats && count == RUN &&
            max64(run.inside.begin, reach - run.inside.end) <= taps / 2) {
            for (int64_t channel = 0; channel + LANES <= channels; channel += LANES)
                convolve_run(&local, run, channel, LANES, (Filter){taps, stride, true});
        } else {
            for (int64_t channel = 0; channel + LANES <= channels; channel += LANES)
                convolve_run(&local, run, channel, LANES, (Filter){taps, stride, false, repeats});
        }
        if (channels % LANES) convolve_last_lanes(row, run);
    }
    if (activates_later(&row->epilogue.activation))
        activate(&row->epilogue.activation, row->y, row->y, row->out_width, channels,
                 row->y_stride);
}

INLINE void convolve_pixel(const DepthwiseRow *row, int64_t col, Span taps, int64_t channel,
                           const int vecs, int64_t lanes) {
    const Epilogue *epilogue = &row->epilogue;
    int64_t left = col * row->stride - row->pad + taps.begin * row->dilation;
    vec sums[PIXEL_VECS];
    EACH(v, vecs)
        sums[v] =
            epilogue->bias ? load_first(epilogue->bias + channel + v * LANES, lanes) : vec_zero();
    const float *line = row->x + channel, *filter = row->w + taps.begin * row->w_stride + channel;
    for (int64_t rows = row->filter_rows; rows; rows--) {
        const float *x = line + left * row->x_stride, *w = filter;
        for (int64_t count = span_size(taps); count; count--) {
            EACH(v, vecs)
                sums[v] = vec_fma(load_first(x + v * LANES, lanes),
                                  load_first(w + v * LANES, lanes), sums[v]);
            x += row->dilation * row->x_stride;
            w += row->w_stride;
        }
        line += row->row_stride;
        if (line >= row->ring.end) line -= row->ring.size;
        filter += row->filter_width * row->w_stride;
    }
    vec low = clip_low(&epilogue->activation), high = clip_high(&epilogue->activation);
    EACH(v, vecs) {
        int64_t offset = col * row->y_stride + channel + v * LANES;
        if (epilogue->residual) sums[v] += load_first(epilogue->residual + offset, lanes);
        store_first(row->y + offset, vec_clip(sums[v], low, high), lanes);
    }
}

/* One pixel at a time. That loads more, but it uses up each cache line at once. */
static void depthwise_pixels(const DepthwiseRow *shared) {
    const DepthwiseRow row = *shared;
    for (int64_t col = 0; col < row.out_width; col++) {
        Span taps =
            steps_within(col * row.stride - row.pad, row.dilation, row.filter_width, 0, row.width);
        int64_t channel = 0;
        for (; channel + PIXEL_VECS * LANES <= row.channels; channel += PIXEL_VECS * LANES)
            convolve_pixel(&row, col, taps, channel, PIXEL_VECS, LANES);
        for (; channel < row.channels; channel += LANES)
            convolve_pixel(&row, col, taps, channel, 1, row.channels - channel);
    }
    if (activates_later(&row.epilogue.activation))
        activate(&row.epilogue.activation, row.y, row.y, row.out_width, row.channels, row.y_stride);
}

static void depthwise_row(const DepthwiseRow *row) {
    int64_t taps = row->dilation == 1 ? row->filter_width : 0, stride = row->stride;
    if (taps == 3 && stride == 1)
        convolve_row(row, 3, 1, false);
    else if (taps == 3 && stride == 2)
        convolve_row(row, 3, 2, false);
    else if (taps == 5 && stride == 1)
        convolve_row(row, 5, 1, false);
    else if (taps == 5 && stride == 2)
        convolve_row(row, 5, 2, false);
    else if (taps == 7 && stride == 1)
        convolve_row(row, 7, 1, false);
    else if (taps == 7 && stride == 2)
        convolve_row(row, 7, 2, false);
    else if (taps > 7 && stride == 1)
        convolve_row(row, 7, 1, true);
    else if (taps == 4 && stride == 1)
        convolve_row(row, 4, 1, false);
    else
        convolve_row(row, 0, 0, false);
}
