/* The table of leaves through which portable drivers reach one instruction set.
 *
 * Strides count elements. No leaf reads or writes beyond the sizes that it is given. */
#ifndef GE_KERNELS_ISA_H
#define GE_KERNELS_ISA_H

#include <stdatomic.h>

#include "codes.h"
#include "common.h"

typedef struct {
    ActivationKind kind;
    float alpha, beta;
} Activation;

/* What happens to a sum on its way to memory: activation(sum + bias + residual). */
typedef struct {
    const float *bias;     /* by column, or null */
    const float *residual; /* laid out like the output, or null */
    Activation activation;
} Epilogue;

enum { MAX_TILE_COLS = 4 * PANEL };

/* c[rows, cols] = epilogue(a[rows, depth] . b[depth, cols]).
 * b[k, j] lies at b + j / PANEL * panel_stride + k * b_stride + j % PANEL. */
typedef struct {
    const float *a, *b;
    float *c;
    int64_t rows, cols, depth;
    int64_t a_stride, b_stride, panel_stride, c_stride;
    /* Further stretches of `depth` elements in each row of a, which meet the next rows of b. */
    struct {
        const int64_t *starts;
        int64_t count;
    } later_runs;
    bool accumulate; /* sums start from c rather than from 0 */
    Epilogue epilogue;
    /* The packed panel that is needed after this product. Null turns all look-ahead off. */
    const float *next_panel;
    /* If set, b is whole panels of float16, though its strides still count floats, and this is room
     * for MAX_TILE_COLS of its columns as float32. */
    float *widened;
    bool may_skip_zeros; /* a often has many, and b is finite, so they add nothing */
} Product;

/* The limits of one sparse product, and the memory that it works in. */
enum { MAX_SPARSE_ROWS = 256, MAX_SPARSE_DEPTH = 1024, MAX_SPARSE_PANELS = 8 };
typedef struct {
    float sums[MAX_SPARSE_ROWS * MAX_SPARSE_PANELS * PANEL];
    uint64_t nonzeros[MAX_SPARSE_ROWS * MAX_SPARSE_DEPTH / 32];
} SparseRoom;

/* c[rows, cols] = epilogue(((a - a_zero) . (b - zeros) + offsets) * scale), with exact sums.
 * b is panels: a row with the int32 sum of each column, then rows with a quad of each. */
typedef struct {
    const uint8_t *a; /* dense, at most a LEVELS_BLOCK, and readable to a cache line more */
    const int8_t *b;
    float *c;                  /* holds int32 if there is no scale, and then there is no epilogue */
    int64_t rows, cols, depth; /* the first and last above 0 */
    int64_t c_stride;
    uint32_t a_zero;
    const int32_t *zeros, *offsets; /* by column, or null */
    const float *scale;             /* likewise */
    Epilogue epilogue;
} IntegerProduct;

/* A panel of int8 weights is a row with the sums of its columns, and then a row for each quad. */
enum { QUAD = 4, QUAD_ROW = PANEL * QUAD };
INLINE int64_t quad_panel_rows(int64_t depth) { return 1 + ceil_div(depth, QUAD); }
INLINE int64_t quad_panel_size(int64_t depth) { return quad_panel_rows(depth) * QUAD_ROW; }

/* The sizes of one integer product, and the memory that it works in. */
enum { MAX_INTEGER_TILE_ROWS = 8 };
enum { MAX_INTEGER_ROWS = 192, MAX_INTEGER_DEPTH = 32 * 1024 };
enum { LEVELS_BLOCK = 256 * 1024 }; /* bytes of a, which stay in L2 while the panels go by */

/* See leaves/short_runs.h. Each size of run has twice the steps of the one before. */
enum { SHORTEST_RUN = 8, RUN_SIZES = 4, MOST_RUNS = MAX_INTEGER_DEPTH / QUAD / SHORTEST_RUN };
typedef struct {
    uint8_t centres[MAX_INTEGER_DEPTH];
    uint16_t centre_shorts[MOST_RUNS + 1][2 * PANEL]; /* their products so far, before each run */
    uint16_t energies[MOST_RUNS + 1][2 * PANEL];
    uint32_t tiles[RUN_SIZES][MAX_INTEGER_ROWS]; /* the most energy in a row of each */
} RunRoom;

typedef struct {
    union {
        struct {
            int8_t first[MAX_INTEGER_DEPTH / QUAD + SHORTEST_RUN][QUAD_ROW];
            int8_t second[MAX_INTEGER_DEPTH / QUAD][QUAD_ROW];
        };
        int8_t wide_b[2 * MAX_INTEGER_DEPTH / QUAD][QUAD_ROW];
    };
    uint32_t wide_a[2 * (LEVELS_BLOCK / QUAD + MAX_INTEGER_ROWS)];
    int32_t depths[MAX_INTEGER_DEPTH / QUAD]; /* at which each second step meets a */
    uint32_t row_sums[MAX_INTEGER_ROWS];
    uint8_t peaks[MAX_INTEGER_DEPTH]; /* the largest level in each column of a */
    RunRoom runs;
} IntegerRoom;

/* A matrix that is quantised in blocks along its depth, from some panel on. A panel has rows of
 * words, which hold the levels of neighbouring depths from the low bits up. */
typedef struct {
    const uint32_t *words;
    const void *scales, *zeros; /* panels with a row for each block; zeros may be null */
    int64_t word_rows, blocks, block_size, bits;
    bool half; /* scales and zeros are float16 */
} BlockWeights;

/* The depth is taken in groups, which divide a block. */
enum { DEPTH_GROUP = 32, SMALL_GROUP = 16 };
INLINE int64_t group_size(int64_t block_size) {
    return block_size % DEPTH_GROUP ? SMALL_GROUP : DEPTH_GROUP;
}

/* A group of one row of a, rounded to int8. Of every 8 levels the even ones come first, since a
 * byte of weights has an even depth and the next. */
typedef struct {
    int8_t levels[DEPTH_GROUP];
    float scale, minus_sum;
} ByteGroup;

/* The rows of a tile take turns, so that it reads one stream. */
enum { BYTE_ROWS = 4 };
INLINE int64_t first_byte_group(int64_t row, int64_t groups) {
    return row / BYTE_ROWS * BYTE_ROWS * groups + row % BYTE_ROWS;
}

typedef struct {
    float scales[PANEL], zeros[PANEL];
} GroupGrid;

/* One pass of c = epilogue(a . weights), which adds to c unless it is the first. */
typedef struct {
    BlockWeights weights;
    const float *a;
    const float *sums;      /* of a's groups, [rows, groups of the pass] */
    const ByteGroup *bytes; /* in place of a and sums */
    float *c;
    int64_t rows, cols, first_depth, depth; /* first_depth is a whole number of groups */
    int64_t a_stride, c_stride;
    Epilogue epilogue;
} BlockProduct;

/* The depths of one pass: of any, of one that splits the nibbles, and of one that widens them. */
enum { MAX_BLOCK_DEPTH = 16 * 1024, MAX_SPLIT_DEPTH = 1024, MAX_WIDENED_DEPTH = 768 };
enum { WORDS_AHEAD = 2048 }; /* bytes, from what is read to what is prefetched */
typedef struct {
    GroupGrid grids[MAX_BLOCK_DEPTH / SMALL_GROUP];
    union {
        uint32_t nibbles[MAX_SPLIT_DEPTH / QUAD * PANEL];
        float widened[MAX_WIDENED_DEPTH * MAX_TILE_COLS];
    };
} BlockRoom;

/* F(4x4, 3x3) interpolates at 0, +-WINOGRAD_NEAR, +-WINOGRAD_FAR and infinity, which loses several
 * times less precision than the textbook's 1 and 2. Saved filters depend on these points. */
#define WINOGRAD_NEAR 0.625f
#define WINOGRAD_FAR 1.5f
enum { WINOGRAD_OUT = 4, WINOGRAD_IN = 6, WINOGRAD_POINTS = 36 };

/* A batch of tiles that stand for the a and the rows of an IntegerProduct. */
typedef struct {
    int64_t first; /* the row of c that its first pixel is */
    int64_t rows, cols;
} IntegerTile;

typedef struct {
    const IntegerTile *tiles;
    int64_t count;
    int64_t line; /* rows of c in a row of the image */
    uint32_t *v;  /* at each point, room for the tiles' channels as int16, in whole TILE_GRAINs */
    int64_t v_stride;
} IntegerTiles;

enum {
    MAX_INTEGER_TILES = 60,
    TILE_GRAIN = 64,
    FILTER_QUADS = 32 /* that are transformed at a time */
};
typedef struct {
    uint32_t u[WINOGRAD_IN][(2 * FILTER_QUADS + 1) * PANEL];
    uint32_t m[WINOGRAD_POINTS * (MAX_INTEGER_TILES + 1) * PANEL];
} IntegerTileRoom;

/* F(4, 4), for signals, interpolates at plus and minus each of these, and at infinity. They lose
 * the least precision. No saved filter depends on them. */
enum { SIGNAL_PAIRS = 3, SIGNAL_POINTS = 7, SIGNAL_TAPS = 4 };
#define SIGNAL_POINT(pair) ((pair) == 0 ? 0.3125f : (pair) == 1 ? 0.875f : 1.75f)

/* The part of a 4x4 tile of output pixels that lies inside the image. */
typedef struct {
    float *y;
    int64_t rows, cols, channels;
    int64_t row_stride, pixel_stride;
    Epilogue epilogue;
} OutputTile;

enum { DEPTHWISE_RUN = 7 }; /* pixels whose sums stay in registers */

/* One output row of a depthwise convolution. */
typedef struct {
    const float *x, *w; /* the first image row and filter row that meet */
    float *y;
    int64_t filter_rows; /* that lie inside the image */
    int64_t row_stride;  /* between the image rows that they meet */
    struct {             /* if set, rows from `end` on lie `size` elements earlier */
        const float *end;
        int64_t size;
    } ring;
    int64_t x_stride, w_stride, y_stride; /* between pixels and taps; the residual is like y */
    int64_t width, out_width, channels;
    int64_t filter_width, stride, dilation, pad;
    Epilogue epilogue;
} DepthwiseRow;

/* y[pixel, col] = the dot product of a pixel's window with a filter. A window is rows of runs, and
 * in a filter the runs of a row follow each other. */
enum { MAX_NARROW_COLS = 4 };
typedef struct {
    const float *x, *filters;
    float *y;
    int64_t pixels, pixel_stride;
    int64_t cols, filter_size;
    int64_t rows, row_stride, filter_row_size;
    int64_t runs, run_stride, run_size;
} WindowDots;

/* Some channels of neighbouring output pixels of grouped_conv2d. */
enum { GROUP_CHUNK = 60, GROUP_GRAIN = 6 };
typedef struct {
    const float *const *taps; /* [tap_count, GROUP_CHUNK]: what each reads, to a whole grain */
    const float *filters;     /* like y and the epilogue, from channel 0 on */
    float *y;
    int64_t pixels, pixel_stride;
    int64_t tap_count, size;
    Span channels; /* which begin at a panel */
    Epilogue epilogue;
} GroupedPixels;

/* y[pick, :length] = the sum over taps of weights[pick, tap] * x[offsets[pick, tap]:][:length] */
typedef struct {
    const float *x, *weights;
    const int64_t *offsets;
    float *y;
    int64_t picks, taps, length;
    bool accumulate; /* sums start from y rather than from 0 */
} Blend;

/* y[points, channels] = x[height, width, channels], read bilinearly at rows and columns. */
enum { MAX_SAMPLED_POINTS = 1024, MAX_SAMPLED_SIDE = 1 << 30 };
typedef struct {
    const float *x, *rows, *columns;
    float *y;
    int64_t height, width, channels, points;
} Sampling;

/* A grid of pixels, to be reduced to one pixel, and `more` like it for the pixels after that. */
typedef struct {
    const float *x;
    int64_t rows, cols, channels;
    int64_t row_stride, col_stride;
    int64_t more, patch_stride;
} Patch;

/* Some columns of x[lines, length, stride], to be reduced to the same ones of y[lines, stride]. */
enum { MAX_FOLD_COLS = 1024 };
typedef struct {
    const void *x;
    void *y;
    int64_t lines, length, stride, cols;
} Fold;

/* The state of a softmax whose row arrives in pieces. */
typedef struct {
    float max, sum;
    float rescale; /* what the latest piece does to the weight of the earlier ones */
} RunningSoftmax;

/* state = decay * state + k x (v, or rate * (v - k . that)), and then y = q . state. */
enum { STATE_COLS = 2 * PANEL };
typedef struct {
    float *state; /* [depth, STATE_COLS], of which `cols` count */
    const float *q, *k, *v;
    const float *decay, *rate; /* either may be null */
    float *y;
    int64_t depth, cols, queries, y_stride;
    bool decays_by_row;
} StateUpdate;

enum { MAX_RADIX = 61, MAX_SIGNALS = PANEL / 2 };

typedef struct {
    double re, im;
} Complex;

/* Complex signals as [points, width]. Leaves may read and spoil MAX_SIGNALS more of each plane. */
typedef struct {
    double *re, *im;
} Planes;

/* Elements first + i * stride of some signals, which are multiplied on their way to or from a
 * plane: by the factor, or else by window[first_tap + i * tap_stride] as they are read. */
typedef struct {
    void *signals[MAX_SIGNALS]; /* one for each lane: the last is repeated */
    const void *window;         /* or null */
    int64_t first, stride, first_tap, tap_stride, count, width;
    double factor;
    bool wide; /* signals and window are float64 */
} Strand;

/* Transforms x[radix, count, run] along its first axis, into y[count, radix, run], and multiplies
 * y[i, k] by roots[i * k * root_stride]. Those go once around the circle in radix * count steps. */
typedef struct {
    Planes x, y;
    const Complex *roots;
    int64_t root_stride, count, run;
    int radix; /* 2, 4 or odd */
} FourierPass;

typedef struct {
    const float *gamma, *beta; /* either may be null */
    float epsilon;
    bool rms;
} Normalization;

/* A step on floats that is so cheap that a pass through memory would cost more. */
typedef enum {
    LINK_NONE,
    LINK_ADD,
    LINK_SUB,
    LINK_SUB_FROM, /* other - x */
    LINK_MUL,
    LINK_DIV,
    LINK_DIV_INTO, /* other / x */
    LINK_MIN,
    LINK_MAX,
    LINK_NEG,
    LINK_ABS,
    LINK_SQRT,
    LINK_ROUND,
    LINK_CLIP,
    LINK_ROUND_CLIP,
    LINK_WIDEN,  /* from float16: the first link, or the one after a LINK_NARROW */
    LINK_NARROW, /* to float16 */
} LinkKind;

typedef struct {
    LinkKind kind;
    bool repeats; /* other is one number */
    const float *other;
    float low, high;
} ChainLink;

/* y may be the same array as x or as another operand. */
typedef struct {
    const void *x;
    void *y;
    const ChainLink *links;
    int64_t count;
} Chain;

/* Any other step of an elementwise program. y may be the same array as an operand. */
typedef struct {
    ElementOp op;
    int32_t dtype, operand_dtype; /* of y and of a */
    const void *a, *b, *c;
    void *y;
    bool b_repeats; /* so its first element may stand for all */
} ElementStep;

/* These have a table of their own, since an extension of an instruction set may replace them. */
typedef struct {
    int64_t tile_rows; /* at most MAX_INTEGER_TILE_ROWS */
    int64_t tile_cols; /* a power of two panels */
    double pair_cost;  /* of a product of int16, in products of bytes */
    void (*integer_product)(const IntegerProduct *p, IntegerRoom *room);
    /* A tile's part of v, from 6x6 pixels of whole quads, readable to a cache line more. */
    void (*integer_tile_input)(const uint8_t *levels, int64_t row_size, int64_t channels,
                               const IntegerTiles *batch, int64_t tile);
    void (*integer_tiles)(const IntegerProduct *p, const IntegerTiles *batch,
                          IntegerTileRoom *room);
    /* For levels of 4 bits. From 8 rows on, it splits their bytes first. */
    void (*block_bytes)(const BlockProduct *p, BlockRoom *room);
} IntegerLeaves;

typedef struct {
    void (*product)(const Product *p);
    /* The same for whole, packed, finite panels and a depth above 0, without later runs. */
    void (*sparse_product)(const Product *p, SparseRoom *room);
    int64_t tile_cols;    /* a power of two panels. Narrower products are slower */
    float sparse_density; /* the share of nonzeros in a below which that is the faster one */
    /* y[i] = dot(matrix[i, :depth], vector) */
    void (*dots)(const float *matrix, int64_t stride, int64_t rows, int64_t depth,
                 const float *vector, float *y);
    void (*window_dots)(const WindowDots *dots);
    void (*grouped_pixels)(const GroupedPixels *pixels);
    void (*blend)(const Blend *blend);
    void (*sample)(const Sampling *sampling);
    /* y = clip(round(x) + zero, 0, 255), and 0 for NaN */
    void (*quantize)(const float *x, int64_t count, uint8_t zero, uint8_t *y);

    /* block_product widens the weights first. block_rows needs a in whole groups, and sums. */
    void (*block_product)(const BlockProduct *p, BlockRoom *room);
    void (*block_rows)(const BlockProduct *p, BlockRoom *room);
    void (*sum_groups)(const float *x, int64_t count, int64_t group, float *sums);
    /* One row, with one scale for each run of groups. */
    void (*round_groups)(const float *x, int64_t count, int64_t group, int64_t run, ByteGroup *y);

    /* One row of points, u[point * stride + i], from w[tap * tap_stride + i], for whole panels. */
    void (*winograd_filter)(const float *w, int64_t tap_stride, int64_t count, int row, float *u,
                            int64_t stride);
    /* v[point * stride + channel] from the 6x6 pixels of one tile. */
    void (*winograd_input)(const float *const *pixels, int64_t channels, float *v, int64_t stride);
    /* The reverse, from m[point * stride + channel], which is readable to a whole panel. */
    void (*winograd_output)(const float *m, int64_t stride, const OutputTile *tile);
    /* The same two for F(4, 4), whose tile is one row. */
    void (*signal_input)(const float *const *pixels, int64_t channels, float *v, int64_t stride);
    void (*signal_output)(const float *m, int64_t stride, const OutputTile *tile);
    void (*depthwise_row)(const DepthwiseRow *row);
    void (*depthwise_pixels)(const DepthwiseRow *row); /* gives the same */

    /* A mean is a sum here: sums are divided by `divisor`. */
    void (*reduce_patch)(Reduction op, const Patch *patch, float divisor, float *y);
    void (*reduce_rows)(Reduction op, const float *x, int64_t rows, int64_t length, float *y);
    /* Products of float32, which those two lack, and all but means of int32 and int64. */
    void (*fold)(Reduction op, int32_t dtype, const Fold *fold);
    /* y[i] = sums[i] += x[i] */
    void (*add_to_sums)(const float *x, int64_t count, double *sums, float *y);
    /* Over the rows, the sums of x[i] - centres[i] and of its squares. */
    void (*sum_deviations)(const float *x, int64_t stride, int64_t rows, int64_t count,
                           const float *centres, float *sums, float *squares);
    void (*layer_norm)(const Normalization *norm, const float *x, int64_t rows, int64_t length,
                       float *y);

    /* The position of the first NaN, or else of the first extreme, in lines of 1 to INT32_MAX. */
    void (*extremes_of_rows)(const float *x, int64_t rows, int64_t length, bool largest,
                             int64_t *y);
    void (*extremes_of_columns)(const float *x, int64_t length, int64_t stride, int64_t cols,
                                bool largest, int64_t *y);
    /* How many leading elements are surely no better than the bound. It may count too few. */
    int64_t (*count_within)(const float *x, int64_t length, float bound, bool largest);

    void (*softmax_rows)(const float *x, int64_t rows, int64_t length, bool log, float *y);
    void (*softmax_columns)(const float *x, int64_t length, int64_t stride, int64_t cols, bool log,
                            float *y);
    /* Turns scores into exp(scale * score + mask - max), in place. Rows of scores are padded to
     * whole panels; mask may be null. */
    void (*softmax_piece)(float *scores, int64_t stride, int64_t rows, int64_t length, float scale,
                          const float *mask, int64_t mask_stride, RunningSoftmax *states);
    void (*scale)(float *x, int64_t count, float factor);
    void (*keep_where)(float *x, const uint8_t *kept, int64_t count); /* the others become 0 */
    void (*update_state)(const StateUpdate *update);

    int64_t fourier_lanes; /* the largest width of these five */
    void (*read_strand)(const Strand *strand, double *plane);
    void (*write_strand)(const Strand *strand, const double *plane);
    void (*fourier_pass)(const FourierPass *pass);
    /* y[i] = x[i] * factors[i] */
    void (*modulate)(Planes x, const Complex *factors, int64_t count, int64_t width, Planes y);
    /* Twice bins 0 to `half` of a real signal, from as many of the transform of its pairs of
     * samples. Between conjugates, it does the reverse. */
    void (*untangle)(Planes x, const Complex *roots, int64_t half, int64_t width, Planes y);

    void (*activate)(const Activation *activation, const float *x, float *y, int64_t rows,
                     int64_t cols, int64_t stride);
    void (*follow_chain)(const Chain *chain, int64_t count);
    /* The same for one that may widen and narrow. */
    void (*follow_half_chain)(const Chain *chain, int64_t count);
    void (*element_step)(const ElementStep *step, int64_t count);

    /* These two move any 4-byte elements. x has rows x cols of them. */
    void (*copy_rows)(const float *x, int64_t x_stride, int64_t rows, int64_t cols, float *y,
                      int64_t y_stride);
    void (*transpose)(const float *x, int64_t x_stride, int64_t rows, int64_t cols, float *y,
                      int64_t y_stride);
    /* The same for elements of 1, 2, 4 or 8 bytes. It may read what lies between the rows of x. */
    void (*transpose_items)(const void *x, int64_t x_stride, int64_t rows, int64_t cols, void *y,
                            int64_t y_stride, int64_t size);
    /* Fills each of the dense rows of y, which are not empty, with one element of x. */
    void (*spread_rows)(const float *x, int64_t x_stride, int64_t rows, int64_t cols, float *y);
} Isa;

typedef struct {
    const char *name;
    const Isa *isa;
    const IntegerLeaves *integers;
    bool (*is_supported)(void);
} InstructionSet;

/* Compilers before gcc 11 and clang 12 do not know it. */
#if __has_include(<avxvnniintrin.h>) && !defined(HAS_AVX2_VNNI)
#define HAS_AVX2_VNNI 1
#endif

#pragma GCC visibility push(hidden)
extern const Isa avx512_isa, avx2_isa, neon_isa, portable_isa;
extern const IntegerLeaves avx512_integers, avx2_integers, neon_integers, portable_integers;
extern const IntegerLeaves avx512_vnni_integers, avx2_vnni_integers, neon_dot_integers;
extern const InstructionSet *_Atomic active_set;
#pragma GCC visibility pop

INLINE const Isa *current_isa(void) {
    return atomic_load_explicit(&active_set, memory_order_relaxed)->isa;
}

INLINE const IntegerLeaves *current_integers(void) {
    return atomic_load_explicit(&active_set, memory_order_relaxed)->integers;
}

/* The epilogue of the part of an output that starts `offset` elements in, at column `col`. */
INLINE Epilogue epilogue_at(const Epilogue *whole, int64_t offset, int64_t col) {
    return (Epilogue){offset_or_null(whole->bias, col), offset_or_null(whole->residual, offset),
                      whole->activation};
}

#endif
