/* Copies and transposes of 4-byte elements. */

INLINE void copy_short_rows(const float *x, int64_t x_stride, int64_t rows, const int cols,
                            float *y, int64_t y_stride) {
    for (; rows; rows--, x += x_stride, y += y_stride) memcpy(y, x, cols * sizeof *y);
}

static void copy_rows(const float *x, int64_t x_stride, int64_t rows, int64_t cols, float *y,
                      int64_t y_stride) {
    switch (cols) {
    case 2: copy_short_rows(x, x_stride, rows, 2, y, y_stride); return;
    case 3: copy_short_rows(x, x_stride, rows, 3, y, y_stride); return;
    case 4: copy_short_rows(x, x_stride, rows, 4, y, y_stride); return;
    }
    for (; rows; rows--, x += x_stride, y += y_stride) {
        if (cols < LANES) {
            vec_store_part(y, vec_load_part(x, cols), cols);
            continue;
        }
        /* The last vector overlaps the one before it. */
        int64_t last = cols - LANES, i = 0;
        for (; i + LANES < last; i += 2 * LANES) {
            vec first = vec_load(x + i), second = vec_load(x + i + LANES);
            vec_store(y + i, first);
            vec_store(y + i + LANES, second);
        }
        if (i < last) vec_store(y + i, vec_load(x + i));
        vec_store(y + last, vec_load(x + last));
    }
}

static void spread_rows(const float *x, int64_t x_stride, int64_t rows, int64_t cols, float *y) {
    const float *end = y + rows * cols;
    /* A row's last vector spills into the rows after it, which are written later. */
    for (int64_t width = round_up(cols, LANES); end - y >= width; x += x_stride, y += cols) {
        vec value = vec_set(*x);
        vec_store(y, value);
        for (int64_t i = LANES; i < cols; i += LANES) vec_store(y + i, value);
    }
    for (; y < end; x += x_stride, y += cols)
        for (int64_t i = 0; i < cols; i += LANES) store_first(y + i, vec_set(*x), cols - i);
}

/* With a constant short side, the compiler turns these two into shuffles. */
INLINE void interleave(const float *restrict x, int64_t x_stride, const int rows, int64_t cols,
                       float *restrict y) {
    for (int64_t col = 0; col < cols; col++)
        EACH(row, rows) y[col * rows + row] = x[row * x_stride + col];
}

INLINE void deinterleave(const float *restrict x, int64_t rows, const int cols, float *restrict y,
                         int64_t y_stride) {
    for (int64_t row = 0; row < rows; row++)
        EACH(col, cols) y[col * y_stride + row] = x[row * cols + col];
}

/* Pieces of a constant length need no tail. The last overlaps the one before it. */
INLINE void split_pairs(const float *x, int64_t rows, float *y, int64_t y_stride) {
    for (int64_t i = 0; i < rows; i += LANES) {
        int64_t first = min64(i, rows - LANES);
        float piece[2][LANES];
#pragma GCC unroll 1
        for (int row = 0; row < LANES; row++)
            EACH(col, 2) piece[col][row] = x[(first + row) * 2 + col];
        EACH(col, 2) vec_store(y + col * y_stride + first, vec_load(piece[col]));
    }
}

static void transpose_thin(const float *x, int64_t x_stride, int64_t rows, int64_t cols, float *y,
                           int64_t y_stride) {
    switch (y_stride == rows ? rows : 0) {
    case 2: interleave(x, x_stride, 2, cols, y); return;
    case 3: interleave(x, x_stride, 3, cols, y); return;
    case 4: interleave(x, x_stride, 4, cols, y); return;
    }
    switch (x_stride == cols && rows >= LANES ? cols : 0) {
    case 2: split_pairs(x, rows, y, y_stride); return;
    case 3: deinterleave(x, rows, 3, y, y_stride); return;
    case 4: deinterleave(x, rows, 4, y, y_stride); return;
    }
    for (int64_t row = 0; row < rows; row++)
        for (int64_t col = 0; col < cols; col++) y[col * y_stride + row] = x[row * x_stride + col];
}

static void transpose(const float *x, int64_t x_stride, int64_t rows, int64_t cols, float *y,
                      int64_t y_stride) {
    if (rows < SQUARE || cols < SQUARE) {
        transpose_thin(x, x_stride, rows, cols, y, y_stride);
        return;
    }
    /* The last square each way overlaps the one before it. */
    for (int64_t j = 0; j < cols; j += SQUARE) {
        for (int64_t i = 0; i < rows; i += SQUARE) {
            int64_t row = min64(i, rows - SQUARE), col = min64(j, cols - SQUARE);
            transpose_square(x + row * x_stride + col, x_stride, y + col * y_stride + row,
                             y_stride);
        }
    }
}

/* A plain loop, since the compiler knows best how its target narrows. */
static void quantize(const float *restrict x, int64_t count, uint8_t zero, uint8_t *restrict y) {
    float low = -(float)zero, high = 255 - (float)zero;
    for (int64_t i = 0; i < count; i++) {
        float above = x[i] > low ? x[i] : low;
        union {
            float value;
            uint32_t bits;
        } rounded = {(above < high ? above : high) + 0x1.8p23f};
        y[i] = (uint8_t)(rounded.bits + zero);
    }
}
