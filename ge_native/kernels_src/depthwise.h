/* What the ways of a depthwise convolution share. */
#ifndef GE_KERNELS_DEPTHWISE_H
#define GE_KERNELS_DEPTHWISE_H

#include "conv.h"

enum { PAGE_FLOATS = 1024, SLICES_ROOM = 384 * 1024 /* floats */ };

typedef struct {
    int64_t strip_cols, band_lines; /* of y, for a piece of x; 0 if another way is taken */
} SlicesPlan;

typedef struct {
    SlicesPlan plan;
    const float *filter; /* [KH, KW, C] */
    const Epilogue *epilogue;
    float *room;
} Slicing;

#pragma GCC visibility push(hidden)
void convolve_depthwise_row(const DepthwiseRow *row);
/* For a y that is not empty. */
SlicesPlan plan_slices(const Window *window);
void convolve_slices(const geLaunchContext *ctx, const Window *window, const Slicing *job,
                     Span lines, Span cols);
#pragma GCC visibility pop

#endif
