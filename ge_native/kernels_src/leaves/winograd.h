/* The transforms of F(4x4, 3x3), a vector of channels at a time. */

#define NEAR2 (WINOGRAD_NEAR * WINOGRAD_NEAR)
#define FAR2 (WINOGRAD_FAR * WINOGRAD_FAR)

INLINE vec add_scaled(vec sum, float factor, vec x) { return vec_fma(vec_set(factor), x, sum); }

/* From 6 samples to the points 0, near, -near, far, -far and infinity. */
INLINE void to_points(const vec d[WINOGRAD_IN], vec out[WINOGRAD_IN]) {
    vec near_even = add_scaled(d[4], -FAR2, d[2]), near_odd = add_scaled(d[3], -FAR2, d[1]);
    vec far_even = add_scaled(d[4], -NEAR2, d[2]), far_odd = add_scaled(d[3], -NEAR2, d[1]);
    out[0] = add_scaled(near_even, -NEAR2, add_scaled(d[2], -FAR2, d[0]));
    out[1] = add_scaled(near_even, WINOGRAD_NEAR, near_odd);
    out[2] = add_scaled(near_even, -WINOGRAD_NEAR, near_odd);
    out[3] = add_scaled(far_even, WINOGRAD_FAR, far_odd);
    out[4] = add_scaled(far_even, -WINOGRAD_FAR, far_odd);
    out[5] = add_scaled(add_scaled(d[5], -FAR2, d[3]), -NEAR2, near_odd);
}

INLINE void from_points(const vec m[WINOGRAD_IN], vec out[WINOGRAD_OUT]) {
    vec near_even = m[1] + m[2], near_odd = m[1] - m[2];
    vec far_even = m[3] + m[4], far_odd = m[3] - m[4];
    out[0] = m[0] + near_even + far_even;
    out[1] = add_scaled(near_odd * WINOGRAD_NEAR, WINOGRAD_FAR, far_odd);
    out[2] = add_scaled(near_even * NEAR2, FAR2, far_even);
    out[3] =
        add_scaled(add_scaled(m[5], NEAR2 * WINOGRAD_NEAR, near_odd), FAR2 * WINOGRAD_FAR, far_odd);
}

/* What a point takes of a filter's first tap. Each further tap has one more factor of the point. */
#define ZERO_WEIGHT (1 / (NEAR2 * FAR2))
#define NEAR_WEIGHT (1 / (2 * NEAR2 * (NEAR2 - FAR2)))
#define FAR_WEIGHT (1 / (2 * FAR2 * (FAR2 - NEAR2)))

INLINE void taps_to_points(const vec g[3], vec out[WINOGRAD_IN]) {
    vec near_even = add_scaled(g[0] * NEAR_WEIGHT, NEAR_WEIGHT * NEAR2, g[2]);
    vec far_even = add_scaled(g[0] * FAR_WEIGHT, FAR_WEIGHT * FAR2, g[2]);
    out[0] = g[0] * ZERO_WEIGHT;
    out[1] = add_scaled(near_even, NEAR_WEIGHT * WINOGRAD_NEAR, g[1]);
    out[2] = add_scaled(near_even, -NEAR_WEIGHT * WINOGRAD_NEAR, g[1]);
    out[3] = add_scaled(far_even, FAR_WEIGHT * WINOGRAD_FAR, g[1]);
    out[4] = add_scaled(far_even, -FAR_WEIGHT * WINOGRAD_FAR, g[1]);
    out[5] = g[2];
}

/* With a constant row, only the taps and the arithmetic that it needs are left. */
INLINE void transform_filter_row(const float *w, int64_t tap_stride, int64_t count, const int row,
                                 float *u, int64_t stride) {
    for (int64_t i = 0; i < count; i += LANES) {
        vec line[3], out[WINOGRAD_IN];
        EACH(col, 3) {
            vec taps[3];
            EACH(tap, 3) taps[tap] = vec_load(w + (3 * tap + col) * tap_stride + i);
            taps_to_points(taps, out);
            line[col] = out[row];
        }
        taps_to_points(line, out);
        EACH(col, WINOGRAD_IN) vec_store(u + col * stride + i, out[col]);
    }
}

static void winograd_filter(const float *w, int64_t tap_stride, int64_t count, int row, float *u,
                            int64_t stride) {
    EACH(each, WINOGRAD_IN)
        if (row == each) transform_filter_row(w, tap_stride, count, each, u, stride);
}

INLINE void transform_input_lanes(const float *const *pixels, int64_t channel, int64_t lanes,
                                  float *v, int64_t stride) {
    vec half[WINOGRAD_IN][WINOGRAD_IN], line[WINOGRAD_IN], out[WINOGRAD_IN];
    EACH(i, WINOGRAD_IN) {
        EACH(j, WINOGRAD_IN) line[j] = load_first(pixels[i * WINOGRAD_IN + j] + channel, lanes);
        to_points(line, half[i]);
    }
    EACH(j, WINOGRAD_IN) {
        EACH(i, WINOGRAD_IN) line[i] = half[i][j];
        to_points(line, out);
        EACH(i, WINOGRAD_IN)
            store_first(v + (i * WINOGRAD_IN + j) * stride + channel, out[i], lanes);
    }
}

static void winograd_input(const float *const *pixels, int64_t channels, float *v, int64_t stride) {
    int64_t channel = 0;
    for (; channel + LANES <= channels; channel += LANES)
        transform_input_lanes(pixels, channel, LANES, v, stride);
    if (channel < channels) transform_input_lanes(pixels, channel, channels % LANES, v, stride);
}

INLINE void store_tile_row(const OutputTile *tile, int64_t row, const vec sums[WINOGRAD_OUT],
                           int64_t channel, int64_t lanes) {
    const Epilogue *epilogue = &tile->epilogue;
    vec bias = epilogue->bias ? load_first(epilogue->bias + channel, lanes) : vec_zero();
    vec low = clip_low(&epilogue->activation), high = clip_high(&epilogue->activation);
    EACH(j, WINOGRAD_OUT) {
        if (j >= tile->cols) break;
        int64_t offset = row * tile->row_stride + j * tile->pixel_stride + channel;
        vec sum = sums[j] + bias;
        if (epilogue->residual) sum += load_first(epilogue->residual + offset, lanes);
        store_first(tile->y + offset, vec_clip(sum, low, high), lanes);
    }
}

static void activate_tile(const OutputTile *tile) {
    for (int64_t i = 0; i < tile->rows; i++) {
        float *y = tile->y + i * tile->row_stride;
        activate(&tile->epilogue.activation, y, y, tile->cols, tile->channels, tile->pixel_stride);
    }
}

INLINE void transform_output_lanes(const float *m, int64_t stride, const OutputTile tile,
                                   int64_t channel, int64_t lanes) {
    vec half[WINOGRAD_IN][WINOGRAD_OUT], line[WINOGRAD_IN], out[WINOGRAD_OUT];
    EACH(j, WINOGRAD_IN) {
        EACH(i, WINOGRAD_IN) line[i] = vec_load(m + (i * WINOGRAD_IN + j) * stride + channel);
        from_points(line, half[j]);
    }
    for (int64_t i = 0; i < tile.rows; i++) {
        EACH(j, WINOGRAD_IN) line[j] = half[j][i];
        from_points(line, out);
        store_tile_row(&tile, i, out, channel, lanes);
    }
}

static void winograd_output(const float *m, int64_t stride, const OutputTile *tile) {
    int64_t channel = 0, channels = tile->channels;
    for (; channel + LANES <= channels; channel += LANES)
        transform_output_lanes(m, stride, *tile, channel, LANES);
    if (channel < channels) transform_output_lanes(m, stride, *tile, channel, channels % LANES);
    if (activates_later(&tile->epilogue.activation)) activate_tile(tile);
}
