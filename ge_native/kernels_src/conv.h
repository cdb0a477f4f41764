/* The direct convolution, which the Winograd kernel falls back on. */
#ifndef GE_KERNELS_CONV_H
#define GE_KERNELS_CONV_H

#include "gemm.h"
#include "window.h"

enum { CONV_PARAMS = EPILOGUE_PARAMS + WINDOW_PARAMS };

typedef struct {
    Grid grid; /* a product for each group, with a row for each output pixel */
    Window window;
    EpiloguePlan epilogue;
} ConvPlan;

#pragma GCC visibility push(hidden)
int32_t plan_conv(geTiling *t, ConvPlan *plan);
void convolve(const geLaunchContext *ctx, const ConvPlan *plan, const Epilogue *epilogue);
#pragma GCC visibility pop

#endif
