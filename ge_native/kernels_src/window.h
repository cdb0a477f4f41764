/* The geometry of a window that slides over NHWC images. */
#ifndef GE_KERNELS_WINDOW_H
#define GE_KERNELS_WINDOW_H

#include "tiling.h"

/* The params kh, kw, stride_h, stride_w, dilation_h, dilation_w, pad_top and pad_left. */
enum { WINDOW_PARAMS = 8 };

/* Bounds image sizes and window params, so that a product of two cannot overflow. */
#define MAX_WINDOW_VALUE ((int64_t)INT32_MAX)

typedef struct {
    int64_t size, out_size;
    int64_t taps, stride, dilation, pad;
} WindowAxis;

typedef struct {
    int64_t batch, channels, out_channels;
    WindowAxis h, w;
} Window;

/* Reads the window's params and the shapes of x, the first input, and y. Any output size is
 * safe, since whatever lies outside the image counts as padding. */
__attribute__((visibility("hidden"))) int32_t plan_window(geTiling *t, const int64_t *params,
                                                          Window *window);

INLINE bool is_identity(const WindowAxis *axis) {
    return axis->taps == 1 && axis->stride == 1 && axis->pad == 0 && axis->size == axis->out_size;
}

/* An image of one column is the same bytes as one of one row, and vectors run along rows. */
INLINE bool turn_column_into_row(Window *window) {
    WindowAxis column = window->h;
    if (window->w.size != 1 || !is_identity(&window->w)) return false;
    window->h = window->w;
    window->w = column;
    return true;
}

/* Where the first tap of an output position falls in the image. */
INLINE int64_t window_origin(const WindowAxis *axis, int64_t out) {
    return out * axis->stride - axis->pad;
}

/* How much of the padded image `count` neighbouring outputs see. */
INLINE int64_t reach(const WindowAxis *axis, int64_t count) {
    return (count - 1) * axis->stride + (axis->taps - 1) * axis->dilation + 1;
}

/* The inverse, for a length that holds at least one window. */
INLINE int64_t outputs_within(const WindowAxis *axis, int64_t length) {
    return (length - reach(axis, 1)) / axis->stride + 1;
}

/* The part of the image that some neighbouring outputs see. */
INLINE Span seen_by(const WindowAxis *axis, Span outputs) {
    int64_t first = window_origin(axis, outputs.begin), begin = clamp64(first, 0, axis->size);
    return (Span){begin, clamp64(first + reach(axis, span_size(outputs)), begin, axis->size)};
}

/* The taps of an output position that fall inside the image. */
INLINE Span taps_inside(const WindowAxis *axis, int64_t out) {
    return steps_within(window_origin(axis, out), axis->dilation, axis->taps, 0, axis->size);
}

INLINE int64_t pixel_offset(const Window *window, int64_t image, int64_t row, int64_t col) {
    return ((image * window->h.size + row) * window->w.size + col) * window->channels;
}

#endif
