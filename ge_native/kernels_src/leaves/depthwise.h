/* Depthwise convolution: a run of neighbouring output pixels, a vector of channels at a time. */

enum { RUN = 7, MAX_UNROLLED_TAPS = 7 };

typedef struct {
    int64_t first, count; /* output columns */
    int64_t left;         /* the image column of the first tap */
    uint32_t inside;      /* bit i is set if column left + i is in the image */
} Run;

/* One filter row of a known width and stride. Each pixel is loaded once for all its taps. */
INLINE void add_known_taps(vec sums[RUN], const float *x, const float *w, const DepthwiseRow *row,
                           uint32_t inside, const int taps, const int stride) {
    vec weights[MAX_UNROLLED_TAPS];
    EACH(tap, taps) weights[tap] = vec_load(w + tap * row->channels);
    UNROLLED for (int col = 0; col < (RUN - 1) * stride + taps; col++, x += row->pixel_stride) {
        if (!(inside >> col & 1)) continue;
        vec pixel = vec_load(x);
        EACH(i, RUN) {
            int tap = col - i * stride;
            if (tap >= 0 && tap < taps) sums[i] = vec_fma(pixel, weights[tap], sums[i]);
        }
    }
}

INLINE void add_any_taps(vec sums[RUN], const float *x, const float *w, const DepthwiseRow *row,
                         int64_t left, int64_t lanes) {
    for (int64_t tap = 0; tap < row->filter_width; tap++) {
        vec weight = load_first(w + tap * row->channels, lanes);
        int64_t col = left + tap * row->dilation;
        if (col >= 0 && col + (RUN - 1) * row->stride < row->width) {
            const float *pixel = x + col * row->pixel_stride;
            EACH(i, RUN)
                sums[i] = vec_fma(load_first(pixel + i * row->stride * row->pixel_stride, lanes),
                                  weight, sums[i]);
            continue;
        }
        EACH(i, RUN) {
            if ((uint64_t)col < (uint64_t)row->width)
                sums[i] = vec_fma(load_first(x + col * row->pixel_stride, lanes), weight, sums[i]);
            col += row->stride;
        }
    }
}

/* taps is 0 for a filter that has no specialised code. */
INLINE void convolve_run(const DepthwiseRow *row, Run run, int64_t channel, int64_t lanes,
                         const int taps, const int stride) {
    const Epilogue *epilogue = &row->epilogue;
    int64_t step = row->pixel_stride;
    vec sums[RUN], bias = epilogue->bias ? load_first(epilogue->bias + channel, lanes) : vec_zero();
    EACH(i, RUN) sums[i] = bias;
    const float *x = row->x + channel, *w = row->w + channel;
    for (int64_t i = 0; i < row->filter_rows; i++) {
        if (taps)
            add_known_taps(sums, x + run.left * step, w, row, run.inside, taps, stride);
        else
            add_any_taps(sums, x, w, row, run.left, lanes);
        x += row->row_stride;
        w += row->filter_width * row->channels;
    }
    int64_t offset = run.first * step + channel;
    if (epilogue->residual) {
        EACH(i, RUN)
            if (i < run.count) sums[i] += load_first(epilogue->residual + offset + i * step, lanes);
    }
    vec low = clip_low(&epilogue->activation), high = clip_high(&epilogue->activation);
    float *y = row->y + offset;
    UNROLLED for (int i = 0; i < RUN; i++, y += step) if (i < run.count)
        store_first(y, vec_clip(sums[i], low, high), lanes);
}

static __attribute__((noinline)) void convolve_last_lanes(const DepthwiseRow *row, Run run) {
    int64_t lanes = row->channels % LANES;
    convolve_run(row, run, row->channels - lanes, lanes, 0, 0);
}

INLINE void convolve_row(const DepthwiseRow *row, const int taps, const int stride) {
    const DepthwiseRow local = *row; /* which the stores cannot alias */
    const Activation *activation = &row->epilogue.activation;
    const int reach = (RUN - 1) * stride + taps;
    int64_t channels = row->channels;
    for (int64_t first = 0; first < row->out_width; first += RUN) {
        Run run = {first, min64(RUN, row->out_width - first), first * row->stride - row->pad, ~0u};
        int64_t begin = clamp64(-run.left, 0, reach),
                end = clamp64(row->width - run.left, begin, reach);
        if (taps && begin == 0 && end == reach && run.count == RUN) {
            for (int64_t channel = 0; channel + LANES <= channels; channel += LANES)
                convolve_run(&local, (Run){first, RUN, run.left, ~0u}, channel, LANES, taps,
                             stride);
        } else {
            run.inside = (1u << end) - (1u << begin);
            for (int64_t channel = 0; channel + LANES <= channels; channel += LANES)
                convolve_run(&local, run, channel, LANES, taps, stride);
        }
        if (channels % LANES) convolve_last_lanes(row, run);
        float *y = row->y + first * row->pixel_stride;
        if (activates_later(activation))
            activate(activation, y, y, run.count, channels, row->pixel_stride);
    }
}

static void depthwise_row(const DepthwiseRow *row) {
    int64_t taps = row->dilation == 1 ? row->filter_width : 0, stride = row->stride;
    if (taps == 3 && stride == 1)
        convolve_row(row, 3, 1);
    else if (taps == 3 && stride == 2)
        convolve_row(row, 3, 2);
    else if (taps == 5 && stride == 1)
        convolve_row(row, 5, 1);
    else if (taps == 5 && stride == 2)
        convolve_row(row, 5, 2);
    else if (taps == 7 && stride == 1)
        convolve_row(row, 7, 1);
    else
        convolve_row(row, 0, 0);
}
