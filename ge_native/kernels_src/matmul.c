/* matmul_packed: x[..., K], w[ceil(N / 16), K, 16], bias?[N], residual? -> y[..., N].
 *     Params: the epilogue's, may_skip_zeros?. w may be float16.
 * matmul: a[..., M, K], b[..., K, N] -> y[..., M, N], with batch dims that broadcast.
 *     Params: transpose_a, transpose_b (the last two axes are stored swapped). */
#include "gemm.h"

typedef struct {
    Grid grid;
    EpiloguePlan epilogue;
    WeightsPlan weights;
} PackedPlan;

int32_t tile_matmul_packed(geTiling *t) {
    TRY(begin_product_tiling(t, 2 + epilogue_inputs(t), EPILOGUE_PARAMS, sizeof(PackedPlan)));
    PackedPlan *plan = t->flowtable;
    const geOperand *x = &t->operands[0], *w = &t->operands[1], *y = output_of(t);
    TRY(plan_epilogue(t, &plan->epilogue));
    TRY(check_same_rows(t));
    uint32_t last = y->rank - 1;
    int64_t depth = x->dims[last], cols = y->dims[last];
    TRY(check_shape(t, "w", w, 3, (int64_t[]){ceil_div(cols, PANEL), depth, PANEL}));
    plan->weights = plan_weights(t, EPILOGUE_PARAMS);
    plan->grid =
        plan_grid(t, 1, dims_product(y, 0, last), cols, depth, false, plan->weights.may_skip_zeros);
    return 0;
}

int32_t run_matmul_packed(const geLaunchContext *ctx) {
    const PackedPlan *plan = geFlowtable(ctx);
    const Grid *grid = &plan->grid;
    if (!grid->count) return 0;
    GridBlock block = grid_block(grid, ctx);
    Epilogue epilogue = bind_epilogue(ctx, &plan->epilogue, 2);
    int64_t offset = block.rows.begin * grid->cols + block.cols.begin;
    Product product = {
        .a = (const float *)geArg(ctx, 0) + block.rows.begin * grid->depth,
        .c = (float *)output_arg(ctx) + offset,
        .rows = span_size(block.rows),
        .cols = span_size(block.cols),
        .depth = grid->depth,
        .a_stride = grid->depth,
        .c_stride = grid->cols,
        .epilogue = epilogue_at(&epilogue, offset, block.cols.begin),
    };
    use_panels(&product, geArg(ctx, 1), plan->weights, grid->depth, block.cols.begin, ctx->scratch);
    multiply_packed(&product, NULL, ctx->scratch);
    return 0;
}

typedef struct {
    Grid grid;
    bool transpose_a, transpose_b;
    uint32_t batch_rank;
    int64_t batch_dims[MAX_RANK], a_strides[MAX_RANK], b_strides[MAX_RANK];
} MatmulPlan;

int32_t tile_matmul(geTiling *t) {
    TRY(begin_float_tiling(t, 2, 2, sizeof(MatmulPlan)));
    MatmulPlan *plan = t->flowtable;
    const geOperand *a = &t->operands[0], *b = &t->operands[1], *y = output_of(t);
    TRY(check_flag(t, "transpose_a", t->params[0]));
    TRY(check_flag(t, "transpose_b", t->params[1]));
    REQUIRE(t, a->rank >= 2 && b->rank >= 2 && y->rank >= 2, "operands need a rank of at least 2");
    REQUIRE(t, y->rank <= MAX_RANK + 2, "y has more than %d batch dims", MAX_RANK);
    plan->transpose_a = t->params[0];
    plan->transpose_b = t->params[1];

    const int64_t *a_dims = &a->dims[a->rank - 2], *b_dims = &b->dims[b->rank - 2];
    int64_t rows = a_dims[plan->transpose_a], depth = a_dims[!plan->transpose_a];
    int64_t cols = b_dims[!plan->transpose_b], b_depth = b_dims[plan->transpose_b];
    REQUIRE(t, depth == b_depth, "a has %" PRId64 " columns, but b has %" PRId64 " rows", depth,
            b_depth);
    uint32_t rank = y->rank - 2;
    TRY(check_shape(t, "a matrix of y", &(geOperand){DT_FLOAT, 2, &y->dims[rank]}, 2,
                    (int64_t[]){rows, cols}));
    TRY(broadcast_strides(t, "a", a, 2, rank, y->dims, plan->a_strides));
    TRY(broadcast_strides(t, "b", b, 2, rank, y->dims, plan->b_strides));

    /* Batches that share one b are just more rows. */
    while (rank && !plan->transpose_a && !plan->b_strides[rank - 1] &&
           (y->dims[rank - 1] == 1 || plan->a_strides[rank - 1] == rows * depth))
        rows *= y->dims[--rank];
    plan->batch_rank = rank;
    memcpy(plan->batch_dims, y->dims, rank * sizeof *y->dims);
    plan->grid =
        plan_grid(t, dims_product(y, 0, rank), rows, cols, depth, plan->transpose_a, false);
    return 0;
}

int32_t run_matmul(const geLaunchContext *ctx) {
    const MatmulPlan *plan = geFlowtable(ctx);
    const Grid *grid = &plan->grid;
    GridBlock block = grid_block(grid, ctx);
    int64_t row = block.rows.begin, col = block.cols.begin;
    for (int64_t batch = block.products.begin; batch < block.products.end; batch++) {
        Product product = {
            .a = (const float *)geArg(ctx, 0) + (plan->transpose_a ? row : row * grid->depth),
            .b = (const float *)geArg(ctx, 1) + (plan->transpose_b ? col * grid->depth : col),
            .c = (float *)geArg(ctx, 2) + (batch * grid->rows + row) * grid->cols + col,
            .rows = span_size(block.rows),
            .cols = span_size(block.cols),
            .depth = grid->depth,
            .a_stride = plan->transpose_a ? grid->rows : grid->depth,
            .b_stride = plan->transpose_b ? grid->depth : grid->cols,
            .panel_stride = PANEL,
            .c_stride = grid->cols,
        };
        for (int64_t axis = (int64_t)plan->batch_rank - 1, rest = batch; rest; axis--) {
            int64_t index = rest % plan->batch_dims[axis];
            rest /= plan->batch_dims[axis];
            product.a += index * plan->a_strides[axis];
            product.b += index * plan->b_strides[axis];
        }
        multiply_plain(&product, plan->transpose_a, plan->transpose_b, ctx->scratch);
    }
    return 0;
}
