/* Cache blocking and the split among cores for everything that is a matrix product.
 *
 * Every sum runs through the depth in order, however the work is cut, so results depend neither
 * on block sizes nor on the core count. */
#ifndef GE_KERNELS_GEMM_H
#define GE_KERNELS_GEMM_H

#include "tiling.h"

/* The multiplications, each with its addition, that a core does in a nanosecond. Roughly. */
#define PRODUCTS_PER_NANOSECOND 40.0

/* The bytes at the start of scratch that the functions here may use. */
enum { GEMM_SCRATCH_SIZE = 1 << 20 };

/* How `count` products of one shape are cut into blocks. */
typedef struct {
    int64_t count, rows, cols, depth;
    uint32_t count_parts, row_parts, col_parts;
    bool by_rows; /* neighbouring blocks share rows rather than columns */
    uint8_t col_grain; /* shares of the columns meet at multiples of this */
} Grid;

typedef struct {
    Span products, rows, cols;
} GridBlock;

/* Supplies a left operand that does not exist in memory as a matrix, a piece at a time. */
typedef struct {
    void (*fill)(const void *context, Span rows, Span depth, float *piece, int64_t stride);
    const void *context;
    int64_t first_row;
} RowSource;

#pragma GCC visibility push(hidden)

/* Also sets the block count. A grid with nothing to write gets a count of 0.
 * fills_a says that a comes from a RowSource, whose work each share of the columns repeats.
 * sparse asks for the larger blocks that skipping zeros needs. */
Grid plan_grid(geTiling *t, int64_t count, int64_t rows, int64_t cols, int64_t depth, bool fills_a,
               bool sparse);

/* Once the parts are settled: keeps register tiles whole, as far as the cores' shares stay even. */
void align_shares(Grid *grid, int64_t cores, int64_t tile_cols);

/* Multiplies by packed panels. With a source, p->a is not used. */
void multiply_packed(const Product *p, const RowSource *source, float *scratch);

/* The same for a caller that has already cut a and c to the size of a cache. */
void multiply_cached(const Product *p, float *scratch);

/* Multiplies by a plain matrix, without an epilogue. The strides are those of a and b as stored. */
void multiply_plain(const Product *p, bool transpose_a, bool transpose_b, float *scratch);

#pragma GCC visibility pop

/* Makes packed weights of this depth the b of a product, from the panel at `first_col` on. */
INLINE void use_panels(Product *p, const float *w, WeightsPlan weights, int64_t depth,
                       int64_t first_col, float *scratch) {
    p->b_stride = PANEL >> weights.half;
    p->panel_stride = depth * p->b_stride;
    p->b = w + first_col / PANEL * p->panel_stride;
    p->widened = weights.half ? scratch + GEMM_SCRATCH_SIZE / sizeof(float) / 2 : NULL;
    p->may_skip_zeros = weights.may_skip_zeros;
}

/* Rows are dealt in multiples of this, which suits the register tiles. */
enum { ROW_GRAIN = 6 };

typedef struct {
    uint32_t products, row, col;
} GridPart;

INLINE GridPart grid_part(const Grid *grid, const geLaunchContext *ctx) {
    uint32_t parts = grid->row_parts * grid->col_parts, part = ctx->block_idx % parts;
    return (GridPart){ctx->block_idx / parts,
                      grid->by_rows ? part / grid->col_parts : part % grid->row_parts,
                      grid->by_rows ? part % grid->col_parts : part / grid->row_parts};
}

INLINE GridBlock grid_block(const Grid *grid, const geLaunchContext *ctx) {
    if (ctx->block_dim == 1) return (GridBlock){{0, grid->count}, {0, grid->rows}, {0, grid->cols}};
    GridPart part = grid_part(grid, ctx);
    return (GridBlock){share(grid->count, 1, grid->count_parts, part.products),
                       share(grid->rows, ROW_GRAIN, grid->row_parts, part.row),
                       share(grid->cols, grid->col_grain, grid->col_parts, part.col)};
}

#endif
