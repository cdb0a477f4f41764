/* Reductions of integers, and products of floats, as plain loops for the compiler. */

enum { FOLD_WIDTH = 128, FOLD_BAND = 4, SHORT_FOLD = 24 };

/* Or gcc would unroll the loop into scalars before it looks for vectors. */
#define ROLLED _Pragma("GCC unroll 4")

/* Sums and products are of type `Wrapping`. Narrow rows are taken several at a time, as one wide
 * row, whose totals are then halved until one row is left. A lone column keeps its totals in
 * registers instead. Floats stay in order, or one total could overflow while another is 0. */
#define DEFINE_FOLD(name, Item, Total, Wrapping, lowest, highest, in_order)                        \
    INLINE Total name##_step(const Reduction op, Total a, Total b) {                               \
        if (op == REDUCE_SUM) return (Total)((Wrapping)a + (Wrapping)b);                           \
        if (op == REDUCE_PROD) return (Total)((Wrapping)a * (Wrapping)b);                          \
        return (op == REDUCE_MAX ? a > b : a < b) ? a : b;                                         \
    }                                                                                              \
                                                                                                   \
    INLINE Total name##_line(const Reduction op, Total total, const Item *x, int64_t length,       \
                             int64_t stride) {                                                     \
        for (int64_t i = 0; i < length; i++) total = name##_step(op, total, x[i * stride]);        \
        return total;                                                                              \
    }                                                                                              \
                                                                                                   \
    INLINE Total name##_run(const Reduction op, Total total, const Item *x, int64_t length) {      \
        enum { WIDTH = 4 * sizeof(vec) / sizeof(Total) };                                          \
        if (!in_order && length >= 2 * WIDTH) {                                                    \
            Total totals[WIDTH];                                                                   \
            for (int i = 0; i < WIDTH; i++) totals[i] = total;                                     \
            for (; length >= WIDTH; length -= WIDTH, x += WIDTH)                                   \
                ROLLED for (int i = 0; i < WIDTH; i++) totals[i] =                                 \
                    name##_step(op, totals[i], x[i]);                                              \
            for (int i = 0; i < WIDTH; i++) total = name##_step(op, total, totals[i]);             \
        }                                                                                          \
        return name##_line(op, total, x, length, 1);                                               \
    }                                                                                              \
                                                                                                   \
    INLINE void name##_wide(const Reduction op, Total start, const Item *x, const Fold fold,       \
                            int64_t most, Item *y) {                                               \
        int64_t cols = fold.cols, width = most * cols, step = most * fold.stride;                  \
        int64_t rows = fold.length;                                                                \
        Total totals[MAX_FOLD_COLS];                                                               \
        for (int64_t i = 0; i < width; i++) totals[i] = start;                                     \
        for (; rows >= FOLD_BAND * most; rows -= FOLD_BAND * most, x += FOLD_BAND * step)          \
            for (int64_t i = 0; i < width; i++)                                                    \
                totals[i] = name##_line(op, totals[i], x + i, FOLD_BAND, step);                    \
        for (; rows > 0; rows -= most, x += step)                                                  \
            for (int64_t i = 0; i < min64(most, rows) * cols; i++)                                 \
                totals[i] = name##_step(op, totals[i], x[i]);                                      \
        for (rows = most; rows > 1; rows -= rows / 2)                                              \
            for (int64_t i = 0, far = (rows - rows / 2) * cols; i < rows / 2 * cols; i++)          \
                totals[i] = name##_step(op, totals[i], totals[far + i]);                           \
        for (int64_t i = 0; i < cols; i++) y[i] = (Item)totals[i];                                 \
    }                                                                                              \
                                                                                                   \
    INLINE void name(const Reduction op, const Fold fold) {                                        \
        const Item *x = fold.x;                                                                    \
        Item *y = fold.y;                                                                          \
        int64_t length = fold.length, cols = fold.cols, stride = fold.stride, most = 1;            \
        while (!in_order && cols == stride && most * cols < FOLD_WIDTH &&                          \
               2 * most * FOLD_BAND <= length)                                                     \
            most *= 2;                                                                             \
        Total start = op == REDUCE_MAX ? lowest : op == REDUCE_MIN ? highest : op == REDUCE_PROD;  \
        for (int64_t line = 0; line < fold.lines; line++, x += length * stride, y += stride) {     \
            if (stride == 1)                                                                       \
                *y = (Item)name##_run(op, start, x, length);                                       \
            else if (cols < 4 && length <= SHORT_FOLD)                                             \
                for (int64_t i = 0; i < cols; i++)                                                 \
                    y[i] = (Item)name##_line(op, start, x + i, length, stride);                    \
            else                                                                                   \
                name##_wide(op, start, x, fold, most, y);                                          \
        }                                                                                          \
    }
DEFINE_FOLD(fold_floats, float, double, double, -INFINITY, INFINITY, true)
DEFINE_FOLD(fold_int32, int32_t, int32_t, uint32_t, INT32_MIN, INT32_MAX, false)
DEFINE_FOLD(fold_int64, int64_t, int64_t, uint64_t, INT64_MIN, INT64_MAX, false)

INLINE void fold_integers(const Reduction op, int32_t dtype, const Fold *fold) {
    if (dtype == DT_INT32)
        fold_int32(op, *fold);
    else
        fold_int64(op, *fold);
}

static void fold(Reduction op, int32_t dtype, const Fold *fold) {
    if (dtype == DT_FLOAT) {
        fold_floats(REDUCE_PROD, *fold);
        return;
    }
    switch (op) {
    case REDUCE_MAX: fold_integers(REDUCE_MAX, dtype, fold); break;
    case REDUCE_MIN: fold_integers(REDUCE_MIN, dtype, fold); break;
    case REDUCE_PROD: fold_integers(REDUCE_PROD, dtype, fold); break;
    default: fold_integers(REDUCE_SUM, dtype, fold);
    }
}
