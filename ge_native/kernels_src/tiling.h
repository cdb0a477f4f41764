/* Checks and planning steps that tiling functions share. */
#ifndef GE_KERNELS_TILING_H
#define GE_KERNELS_TILING_H

#include <inttypes.h>

#include "isa.h"
#include "kernels.h"

enum { REFUSED = 1 };

/* No operand has more elements, leaving dims of 0 aside, so sums of a few sizes cannot overflow. */
#define MAX_ELEMENTS ((int64_t)1 << 52)

#define REQUIRE(t, condition, ...)                                                                 \
    do {                                                                                           \
        if (!(condition)) return refuse((t), __VA_ARGS__);                                         \
    } while (0)

#define TRY(check)                                                                                 \
    do {                                                                                           \
        if (check) return REFUSED;                                                                 \
    } while (0)

/* The params has_bias, has_residual, activation, alpha and beta, which come first. */
enum { EPILOGUE_PARAMS = 5 };

typedef struct {
    bool has_bias, has_residual;
    Activation activation;
} EpiloguePlan;

/* What is known of the packed weights of a product. */
typedef struct {
    bool half;
    bool may_skip_zeros; /* they are finite, and the other operand often has many zeros */
} WeightsPlan;

/* A tensor seen as [outer, length, inner] around a run of axes. */
typedef struct {
    int64_t outer, length, inner;
} AxisSplit;

#pragma GCC visibility push(hidden)

__attribute__((cold, format(printf, 2, 3))) int32_t refuse(geTiling *t, const char *format, ...);

/* Every tiling function starts here. Checks the counts and each operand's dtype and size, and
 * sets the defaults: a zeroed plan, whole operands as extents, and one block. */
int32_t begin_tiling(geTiling *t, uint32_t inputs, uint32_t params, size_t plan_size);
/* The same for a kernel whose operands are all float32. */
int32_t begin_float_tiling(geTiling *t, uint32_t inputs, uint32_t params, size_t plan_size);
/* The same, but the second operand, the weights, may be float16, and one more param may follow:
 * the flag may_skip_zeros. */
int32_t begin_product_tiling(geTiling *t, uint32_t inputs, uint32_t params, size_t plan_size);

/* 0 for a dtype that has no fixed whole number of bytes. */
int64_t dtype_size(int32_t dtype);
int32_t check_shape(geTiling *t, const char *name, const geOperand *operand, uint32_t rank,
                    const int64_t *dims);
/* Checks that x, the first operand, and y differ only on their last axis, which y must have. */
int32_t check_same_rows(geTiling *t);
int32_t check_float(geTiling *t, uint32_t index);
int32_t check_flag(geTiling *t, const char *name, int64_t value);
int32_t split_axes(geTiling *t, const geOperand *x, int64_t first, int64_t end, AxisSplit *split);

/* The strides with which `operand`, less its last `skip` dims, broadcasts to `dims`. */
int32_t broadcast_strides(geTiling *t, const char *name, const geOperand *operand, uint32_t skip,
                          uint32_t rank, const int64_t *dims, int64_t *strides);

/* Reads the params activation, alpha and beta. */
int32_t plan_activation(geTiling *t, const int64_t *params, Activation *activation);
/* Reads the epilogue's params and checks bias and residual, which are the last inputs. */
int32_t plan_epilogue(geTiling *t, EpiloguePlan *plan);
/* The same where they precede another operand. */
int32_t plan_epilogue_before(geTiling *t, const geOperand *next, EpiloguePlan *plan);

/* How many blocks suit work that takes one core about this long and has `units` parts. */
uint32_t count_blocks(const geTiling *t, double nanoseconds, int64_t units);

#pragma GCC visibility pop

/* 1 if the param at `index` is there and set: for counting inputs before begin_tiling. */
INLINE uint32_t flag_param(const geTiling *t, uint32_t index) {
    return index < t->param_count && t->params[index] != 0;
}

/* Up to `wanted` parts, as a multiple of the core count where there are enough. */
INLINE int64_t count_parts(int64_t wanted, int64_t most, int64_t cores) {
    int64_t parts = min64(wanted, most);
    return parts > cores && cores > 1 ? parts - parts % cores : parts;
}

INLINE uint32_t epilogue_inputs(const geTiling *t) { return flag_param(t, 0) + flag_param(t, 1); }

/* After begin_product_tiling with as many params. */
INLINE WeightsPlan plan_weights(const geTiling *t, uint32_t params) {
    return (WeightsPlan){t->operands[1].dtype == DT_FLOAT16, flag_param(t, params)};
}

INLINE float float_param(int64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return (float)value;
}

INLINE const geOperand *output_of(const geTiling *t) { return &t->operands[t->input_count]; }

INLINE int64_t dims_product(const geOperand *operand, uint32_t first, uint32_t end) {
    int64_t product = 1;
    for (uint32_t axis = first; axis < end; axis++) product *= operand->dims[axis];
    return product;
}

INLINE int64_t element_count(const geOperand *operand) {
    return dims_product(operand, 0, operand->rank);
}

/* The address of the only output, which the flowtable's follows. */
INLINE void *output_arg(const geLaunchContext *ctx) {
    return geArg(ctx, ctx->args_size / (uint32_t)sizeof(uint64_t) - 2);
}

INLINE Span block_share(const geLaunchContext *ctx, int64_t total, int64_t grain) {
    return share(total, grain, ctx->block_dim, ctx->block_idx);
}

/* `first` is the index that bias has, if it is there. */
INLINE Epilogue bind_epilogue(const geLaunchContext *ctx, const EpiloguePlan *plan,
                              uint32_t first) {
    return (Epilogue){plan->has_bias ? geArg(ctx, first) : NULL,
                      plan->has_residual ? geArg(ctx, first + plan->has_bias) : NULL,
                      plan->activation};
}

#endif
