/* The ways of conv2d, which the Winograd kernel falls back on. */
#ifndef GE_KERNELS_CONV_H
#define GE_KERNELS_CONV_H

#include "gemm.h"
#include "window.h"

enum { CONV_PARAMS = EPILOGUE_PARAMS + WINDOW_PARAMS };

/* conv_signal.c explains these. */
typedef struct {
    int64_t slots; /* in all, or 0 if another way is taken */
    int64_t segments;
    int64_t pieces, phases, tiles; /* of a line, the strands of a piece, and those of a strand */
    int64_t col_step;
    uint32_t slot_parts, col_parts;
} SignalPlan;

typedef struct {
    Grid grid; /* a product for each group, with a row for each output pixel */
    Window window;
    EpiloguePlan epilogue;
    WeightsPlan weights;
    int64_t band_lines; /* output rows for each padded band, or 0 to copy windows instead */
    bool narrow;        /* it has so few output channels that dot products are faster */
    SignalPlan signal;
    struct {
        double share; /* of the products that are left, or 0 if another way is taken */
        Grid grid;
    } clipped;
} ConvPlan;

/* The windows of one group. */
typedef struct {
    const Window *window;
    const float *x; /* at the group's first channel */
    int64_t tap_size, run_taps;
} Windows;

#pragma GCC visibility push(hidden)
/* The fill of a RowSource whose context is Windows. */
void fill_windows(const void *context, Span pixels, Span depth, float *piece, int64_t stride);
int32_t plan_conv(geTiling *t, ConvPlan *plan);
void convolve(const geLaunchContext *ctx, const ConvPlan *plan, const Epilogue *epilogue);
/* Takes over the plan if bands suit its shape. */
void plan_bands(geTiling *t, ConvPlan *plan);
void convolve_bands(const geLaunchContext *ctx, const ConvPlan *plan, const Epilogue *epilogue);
/* Likewise for dot products. */
void plan_narrow(geTiling *t, ConvPlan *plan);
void convolve_narrow(const geLaunchContext *ctx, const ConvPlan *plan, const Epilogue *epilogue);
/* Its parts, for one group. The filters are [outputs, depth]. */
bool dots_pay(const Window *window);
void convolve_by_dots(const geLaunchContext *ctx, const Window *window, const float *filters,
                      const Epilogue *epilogue, int64_t line, Span out_cols);
void finish_pixels(const Epilogue *epilogue, int64_t pixels, int64_t cols, float *y);
/* And for Winograd's method along one axis. */
void plan_signal(geTiling *t, ConvPlan *plan);
void convolve_signal(const geLaunchContext *ctx, const ConvPlan *plan, const Epilogue *epilogue);
/* And for leaving out the taps that lie in the padding. */
void plan_clipped(geTiling *t, ConvPlan *plan);
void convolve_clipped(const geLaunchContext *ctx, const ConvPlan *plan, const Epilogue *epilogue);
#pragma GCC visibility pop

/* Each window is one pixel of x, so x itself is the left operand. */
INLINE bool is_pointwise(const Window *window) {
    return is_identity(&window->h) && is_identity(&window->w);
}

/* A window is a sequence of runs that are contiguous in x: whole filter rows where their taps
 * touch, otherwise single taps. */
INLINE int64_t taps_in_run(const ConvPlan *plan) {
    return plan->grid.count == 1 && plan->window.w.dilation == 1 ? plan->window.w.taps : 1;
}

/* How many of a Winograd tile's outputs, from `first` on, lie inside y. */
INLINE int64_t outputs_in_tile(const WindowAxis *axis, int64_t first) {
    int64_t left = axis->out_size - first;
    return left > (WINOGRAD_OUT - 1) * axis->dilation ? WINOGRAD_OUT
                                                      : ceil_div(left, axis->dilation);
}

INLINE const float *widen(const void *halves, int64_t count, float *y) {
    current_isa()->follow_half_chain(&(Chain){halves, y, &(ChainLink){LINK_WIDEN}, 1}, count);
    return y;
}

#endif
