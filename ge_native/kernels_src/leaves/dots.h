/* Dot products: vectors run along the depth, and their lanes are added up at the end. */

INLINE void dot_rows(const float *matrix, int64_t stride, const int rows, int64_t depth,
                     const float *vector, float *y) {
    vec even[4], odd[4];
    EACH(r, rows) even[r] = odd[r] = vec_zero();
    int64_t k = 0;
    for (; k + 2 * LANES <= depth; k += 2 * LANES) {
        EACH(r, rows) {
            const float *row = matrix + r * stride + k;
            even[r] = vec_fma(vec_load(row), vec_load(vector + k), even[r]);
            odd[r] = vec_fma(vec_load(row + LANES), vec_load(vector + k + LANES), odd[r]);
        }
    }
    for (; k < depth; k += LANES) {
        vec right = load_first(vector + k, depth - k);
        EACH(r, rows)
            even[r] = vec_fma(load_first(matrix + r * stride + k, depth - k), right, even[r]);
    }
    EACH(r, rows) y[r] = sum_lanes(even[r] + odd[r])[0];
}

static void dots(const float *matrix, int64_t stride, int64_t rows, int64_t depth,
                 const float *vector, float *y) {
    int64_t row = 0;
    for (; row + 4 <= rows; row += 4)
        dot_rows(matrix + row * stride, stride, 4, depth, vector, y + row);
    for (; row < rows; row++) dot_rows(matrix + row * stride, stride, 1, depth, vector, y + row);
}

enum { MAX_DOT_PIXELS = 6 };

INLINE void add_window_products(vec sums[MAX_DOT_PIXELS][MAX_NARROW_COLS], const WindowDots *d,
                                const int pixels, const int cols, const float *x, const float *w,
                                int64_t lanes) {
    vec weights[MAX_NARROW_COLS];
    EACH(c, cols) weights[c] = load_first(w + c * d->filter_size, lanes);
    EACH(p, pixels) {
        vec values = load_first(x + p * d->pixel_stride, lanes);
        EACH(c, cols) sums[p][c] = vec_fma(values, weights[c], sums[p][c]);
    }
}

INLINE void dot_windows(const WindowDots *d, int64_t first, const int pixels, const int cols) {
    vec sums[MAX_DOT_PIXELS][MAX_NARROW_COLS];
    EACH(p, pixels)
        EACH(c, cols) sums[p][c] = vec_zero();
    for (int64_t row = 0; row < d->rows; row++) {
        for (int64_t run = 0; run < d->runs; run++) {
            const float *x =
                d->x + first * d->pixel_stride + row * d->row_stride + run * d->run_stride;
            const float *w = d->filters + row * d->filter_row_size + run * d->run_size;
            int64_t k = 0;
            for (; k + LANES <= d->run_size; k += LANES)
                add_window_products(sums, d, pixels, cols, x + k, w + k, LANES);
            if (k < d->run_size)
                add_window_products(sums, d, pixels, cols, x + k, w + k, d->run_size % LANES);
        }
    }
    EACH(p, pixels)
        EACH(c, cols) d->y[(first + p) * cols + c] = sum_lanes(sums[p][c])[0];
}

INLINE void dot_all_windows(const WindowDots d, const int pixels, const int cols) {
    if (d.pixels < pixels) {
        for (int64_t pixel = 0; pixel < d.pixels; pixel++) dot_windows(&d, pixel, 1, cols);
        return;
    }
    /* The last tile overlaps the one before it. */
    for (int64_t pixel = 0; pixel < d.pixels; pixel += pixels)
        dot_windows(&d, min64(pixel, d.pixels - pixels), pixels, cols);
}

/* Each tile's sums and weights fit in 16 registers. */
static void window_dots(const WindowDots *d) {
    switch (d->cols) {
    case 1: dot_all_windows(*d, 6, 1); break;
    case 2: dot_all_windows(*d, 5, 2); break;
    case 3: dot_all_windows(*d, 3, 3); break;
    default: dot_all_windows(*d, 2, 4);
    }
}
