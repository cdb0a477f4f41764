/* Copies and transposes. Those that take floats move any elements of 4 bytes. */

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

/* With a constant short side, the compiler turns these two into shuffles, but only if it sees the
 * type of the items. */
#define COPY_AS(Item)                                                                              \
    do {                                                                                           \
        typedef Item __attribute__((may_alias, aligned(1))) Any;                                   \
        ((Any *)y)[to] = ((const Any *)x)[from];                                                   \
    } while (0)

INLINE void copy_item(void *y, int64_t to, const void *x, int64_t from, const int size) {
    if (size == 1) COPY_AS(uint8_t);
    if (size == 2) COPY_AS(uint16_t);
    if (size == 4) COPY_AS(float);
    if (size == 8) COPY_AS(uint64_t);
}
#undef COPY_AS

INLINE void interleave(const void *restrict x, int64_t x_stride, const int rows, int64_t cols,
                       void *restrict y, const int size) {
    for (int64_t col = 0; col < cols; col++)
        EACH(row, rows) copy_item(y, col * rows + row, x, row * x_stride + col, size);
}

INLINE void deinterleave(const void *restrict x, int64_t rows, const int cols, void *restrict y,
                         int64_t y_stride, const int size) {
    for (int64_t row = 0; row < rows; row++)
        EACH(col, cols) copy_item(y, col * y_stride + row, x, row * cols + col, size);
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

/* Every instruction set shuffles this many bytes at will. */
enum { BUNDLE = 16 };
typedef uint8_t bundle __attribute__((vector_size(BUNDLE)));

/* The items of one half of a and of b, in turns. */
INLINE bundle zip(bundle a, bundle b, const int half, const int size) {
    bundle places = {0}, zipped = {0};
    EACH(i, BUNDLE)
        places[i] = i / size % 2 * BUNDLE + half * BUNDLE / 2 + i / (2 * size) * size + i % size;
#ifdef __clang__ /* which has no such builtin, but finds the shuffle */
    EACH(i, BUNDLE) zipped[i] = (places[i] < BUNDLE ? a : b)[places[i] % BUNDLE];
#else
    zipped = __builtin_shuffle(a, b, places);
#endif
    return zipped;
}

/* Up to a square, of which it reads and writes whole bundles even where the rows are shorter. */
INLINE void transpose_bundles(const char *x, int64_t x_stride, int64_t rows, int64_t cols, char *y,
                              int64_t y_stride, const int size) {
    const int side = BUNDLE / size;
    bundle lines[BUNDLE], next[BUNDLE];
    EACH(i, side) {
        memcpy(&lines[i], x, BUNDLE);
        if (i + 1 < rows) x += x_stride * size;
        OPAQUE(x);
    }
    EACH(round, __builtin_ctz(side)) {
        EACH(i, side) next[i] = zip(lines[i / 2], lines[(side + i) / 2], i % 2, size);
        EACH(i, side) lines[i] = next[i];
    }
    EACH(i, side) {
        if (i < cols) memcpy(y, &lines[i], BUNDLE);
        y += y_stride * size;
        OPAQUE(y);
    }
}

INLINE void transpose_singly(const char *x, int64_t x_stride, Span rows, Span cols, char *y,
                             int64_t y_stride, const int size) {
    if (span_size(rows) < span_size(cols)) {
        for (int64_t row = rows.begin; row < rows.end; row++)
            for (int64_t col = cols.begin; col < cols.end; col++)
                copy_item(y, col * y_stride + row, x, row * x_stride + col, size);
    } else {
        for (int64_t col = cols.begin; col < cols.end; col++)
            for (int64_t row = rows.begin; row < rows.end; row++)
                copy_item(y, col * y_stride + row, x, row * x_stride + col, size);
    }
}

/* The last square each way overlaps the one before it. Squares have `height` and `width`. */
INLINE void transpose_in_bundles(const char *x, int64_t x_stride, int64_t rows, int64_t cols,
                                 char *y, int64_t y_stride, int64_t height, int64_t width,
                                 const int size) {
    for (int64_t j = 0; j < cols; j += width) {
        for (int64_t i = 0; i < rows; i += height) {
            int64_t row = min64(i, rows - height), col = min64(j, cols - width);
            transpose_bundles(x + (row * x_stride + col) * size, x_stride, height, width,
                              y + (col * y_stride + row) * size, y_stride, size);
        }
    }
}

INLINE void transpose_as(const char *x, int64_t x_stride, int64_t rows, int64_t cols, char *y,
                         int64_t y_stride, const int size) {
    switch (y_stride == rows ? rows : 0) {
    case 2: interleave(x, x_stride, 2, cols, y, size); return;
    case 3: interleave(x, x_stride, 3, cols, y, size); return;
    case 4: interleave(x, x_stride, 4, cols, y, size); return;
    }
    switch (x_stride == cols ? cols : 0) {
    case 2: deinterleave(x, rows, 2, y, y_stride, size); return;
    case 3: deinterleave(x, rows, 3, y, y_stride, size); return;
    case 4: deinterleave(x, rows, 4, y, y_stride, size); return;
    }
    /* Short rows of x are read with what follows them, and those of y spill into the ones that
     * are written next. So the last few go singly. */
    const int side = BUNDLE / size, few = side / 4;
    Span rest_rows = {0, rows}, rest_cols = {0, cols};
    if (rows >= side && cols >= side) {
        transpose_in_bundles(x, x_stride, rows, cols, y, y_stride, side, side, size);
        return;
    }
    if (cols >= 4 && cols < side && x_stride >= cols && rows - few >= side) {
        rest_rows.begin = rows - few;
        transpose_in_bundles(x, x_stride, rows - few, cols, y, y_stride, side, cols, size);
    } else if (rows >= 4 && rows < side && y_stride == rows && cols - few >= side) {
        rest_cols.begin = cols - few;
        transpose_in_bundles(x, x_stride, rows, cols - few, y, y_stride, rows, side, size);
    }
    transpose_singly(x, x_stride, rest_rows, rest_cols, y, y_stride, size);
}

static void transpose_items(const void *x, int64_t x_stride, int64_t rows, int64_t cols, void *y,
                            int64_t y_stride, int64_t size) {
    switch (size) {
    case 1: transpose_as(x, x_stride, rows, cols, y, y_stride, 1); break;
    case 2: transpose_as(x, x_stride, rows, cols, y, y_stride, 2); break;
    case 4: transpose_as(x, x_stride, rows, cols, y, y_stride, 4); break;
    default: transpose_as(x, x_stride, rows, cols, y, y_stride, 8);
    }
}

static void transpose(const float *x, int64_t x_stride, int64_t rows, int64_t cols, float *y,
                      int64_t y_stride) {
    if (rows < SQUARE || cols < SQUARE) {
        if (cols == 2 && x_stride == 2 && rows >= LANES)
            split_pairs(x, rows, y, y_stride);
        else
            transpose_items(x, x_stride, rows, cols, y, y_stride, sizeof *x);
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
