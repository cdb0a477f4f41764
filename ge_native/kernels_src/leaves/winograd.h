/* The input and output transforms of F(4x4, 3x3), a vector of channels at a time. */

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

INLINE void transform_output_lanes(const float *m, int64_t stride, const OutputTile *tile,
                                   int64_t channel, int64_t lanes) {
    const Epilogue *epilogue = &tile->epilogue;
    vec half[WINOGRAD_IN][WINOGRAD_OUT], line[WINOGRAD_IN], out[WINOGRAD_OUT];
    EACH(j, WINOGRAD_IN) {
        EACH(i, WINOGRAD_IN) line[i] = vec_load(m + (i * WINOGRAD_IN + j) * stride + channel);
        from_points(line, half[j]);
    }
    vec bias = epilogue->bias ? load_first(epilogue->bias + channel, lanes) : vec_zero();
    vec low = clip_low(&epilogue->activation), high = clip_high(&epilogue->activation);
    for (int64_t i = 0; i < tile->rows; i++) {
        EACH(j, WINOGRAD_IN) line[j] = half[j][i];
        from_points(line, out);
        EACH(j, WINOGRAD_OUT) {
            if (j >= tile->cols) break;
            int64_t offset = i * tile->row_stride + j * tile->pixel_stride + channel;
            vec sum = out[j] + bias;
            if (epilogue->residual) sum += load_first(epilogue->residual + offset, lanes);
            store_first(tile->y + offset, vec_clip(sum, low, high), lanes);
        }
    }
}

static void winograd_output(const float *m, int64_t stride, const OutputTile *tile) {
    int64_t channel = 0, channels = tile->channels;
    for (; channel + LANES <= channels; channel += LANES)
        transform_output_lanes(m, stride, tile, channel, LANES);
    if (channel < channels) transform_output_lanes(m, stride, tile, channel, channels % LANES);
    if (!activates_later(&tile->epilogue.activation)) return;
    for (int64_t i = 0; i < tile->rows; i++) {
        float *y = tile->y + i * tile->row_stride;
        activate(&tile->epilogue.activation, y, y, tile->cols, channels, tile->pixel_stride);
    }
}
