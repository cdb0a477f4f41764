/* Helpers on top of the primitives. */

/* These take any positive count, and cost nothing extra for a constant one. */
INLINE vec load_first(const float *p, int64_t count) {
    return count >= LANES ? vec_load(p) : vec_load_part(p, count);
}

INLINE void store_first(float *p, vec x, int64_t count) {
    if (count >= LANES)
        vec_store(p, x);
    else
        vec_store_part(p, x, count);
}

INLINE mask lane_numbers(void) {
    static const int32_t numbers[PANEL] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    mask lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return lanes;
}

INLINE vec keep_first(vec x, int64_t count, float filler) {
    if (count >= LANES) return x;
    return vec_select(lane_numbers() < (int32_t)count, x, vec_set(filler));
}

INLINE vec vec_zero(void) { return vec_set(0); }
INLINE vec vec_abs(vec x) { return (vec)((bits)x & 0x7FFFFFFFu); }
INLINE vec zero_unless(mask keep, vec x) { return (vec)(keep & (mask)x); }
INLINE vec with_sign_of(vec magnitude, vec x) {
    return (vec)((bits)magnitude | ((bits)x & 0x80000000u));
}

/* NaN stays. If low > high, all else becomes high. */
INLINE vec vec_clip(vec x, vec low, vec high) { return vec_min(high, vec_max(low, x)); }

/* As in NumPy, a NaN on either side wins. A true mask is itself a NaN. */
INLINE vec combine(const Reduction op, vec total, vec x) {
    if (op == REDUCE_MAX) return (vec)((mask)vec_max(x, total) | (x != x));
    if (op == REDUCE_MIN) return (vec)((mask)vec_min(x, total) | (x != x));
    return total + x;
}

INLINE float identity_of(const Reduction op) {
    return op == REDUCE_MAX ? -INFINITY : op == REDUCE_MIN ? INFINITY : 0;
}

/* These three leave their result in every lane. */
INLINE vec combine_lanes(const Reduction op, vec x) {
    EACH_HALVING(distance) x = combine(op, x, vec_swap(x, distance));
    return x;
}

INLINE vec sum_lanes(vec x) { return combine_lanes(REDUCE_SUM, x); }

/* Unlike combine_lanes, this may drop a NaN. */
INLINE vec max_lanes(vec x) {
    EACH_HALVING(distance) x = vec_max(x, vec_swap(x, distance));
    return x;
}
