/* The transforms of F(4, 4), a vector of channels at a time. Points are in the order +, -, +, -, +,
 * - and infinity. */

INLINE float squared_point(int pair) {
    return SIGNAL_POINT(pair % SIGNAL_PAIRS) * SIGNAL_POINT(pair % SIGNAL_PAIRS);
}

/* Takes d[0], d[2] and d[4] by the polynomial whose roots are the points of the other two pairs. */
INLINE vec without_pair(const vec *d, const int pair) {
    float a = squared_point(pair + 1), b = squared_point(pair + 2);
    return add_scaled(add_scaled(d[4], -(a + b), d[2]), a * b, d[0]);
}

INLINE void signal_input_lanes(const float *const *pixels, int64_t channel, int64_t lanes, float *v,
                               int64_t stride) {
    vec d[SIGNAL_POINTS], out[SIGNAL_POINTS];
    EACH(i, SIGNAL_POINTS) d[i] = load_first(pixels[i] + channel, lanes);
    EACH(pair, SIGNAL_PAIRS) {
        vec even = without_pair(d, pair), odd = without_pair(d + 1, pair);
        out[2 * pair] = add_scaled(odd, SIGNAL_POINT(pair), even);
        out[2 * pair + 1] = add_scaled(odd, -SIGNAL_POINT(pair), even);
    }
    out[SIGNAL_POINTS - 1] =
        add_scaled(without_pair(d + 2, 0), -squared_point(0), without_pair(d, 0));
    EACH(i, SIGNAL_POINTS) store_first(v + i * stride + channel, out[i], lanes);
}

static void signal_input(const float *const *pixels, int64_t channels, float *v, int64_t stride) {
    int64_t channel = 0;
    for (; channel + LANES <= channels; channel += LANES)
        signal_input_lanes(pixels, channel, LANES, v, stride);
    if (channel < channels) signal_input_lanes(pixels, channel, channels % LANES, v, stride);
}

INLINE void signal_output_lanes(const float *m, int64_t stride, const OutputTile *tile,
                                int64_t channel, int64_t lanes) {
    m += channel;
    vec out[WINOGRAD_OUT] = {[3] = vec_load(m + (SIGNAL_POINTS - 1) * stride)};
    EACH(pair, SIGNAL_PAIRS) {
        vec plus = vec_load(m + 2 * pair * stride), minus = vec_load(m + (2 * pair + 1) * stride);
        vec even = plus + minus, odd = plus - minus;
        out[0] += even;
        out[1] = add_scaled(out[1], SIGNAL_POINT(pair), odd);
        out[2] = add_scaled(out[2], squared_point(pair), even);
        out[3] = add_scaled(out[3], squared_point(pair) * SIGNAL_POINT(pair), odd);
    }
    store_tile_row(tile, 0, out, channel, lanes);
}

static void signal_output(const float *m, int64_t stride, const OutputTile *shared) {
    const OutputTile tile = *shared; /* which the stores cannot alias */
    int64_t channel = 0;
    for (; channel + LANES <= tile.channels; channel += LANES)
        signal_output_lanes(m, stride, &tile, channel, LANES);
    if (channel < tile.channels)
        signal_output_lanes(m, stride, &tile, channel, tile.channels % LANES);
    if (activates_later(&tile.epilogue.activation)) activate_tile(shared);
}
