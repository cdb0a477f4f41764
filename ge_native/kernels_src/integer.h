/* What the direct integer products share with Winograd's. */
#ifndef GE_KERNELS_INTEGER_H
#define GE_KERNELS_INTEGER_H

#include "conv.h"

enum { MAX_BAND = 1024 * 1024 /* bytes */, INTEGER_SPEED_UP = 2 /* over floats. Roughly. */ };

typedef struct {
    Grid grid;     /* with a row for each window */
    Window window; /* of an output pixel, or of a whole tile */
    bool copies_windows;
    int64_t band_lines; /* rows of windows for each band, or 0 to narrow every window by itself */
    struct {
        int64_t batch;         /* of tiles, or 0 for a direct product */
        int64_t height, width; /* of y */
    } tiles;
    Activation activation;
    uint8_t offsets, bias, residual, scale, x_zero, w_zeros; /* indices of operands, or 0 */
} IntegerPlan;

/* Rows of an image, narrowed and padded, so that each pixel is narrowed about once. */
typedef struct {
    const IntegerPlan *plan;
    const float *x;
    uint8_t zero;
    uint8_t *levels;  /* room for MAX_BAND and a cache line, since readers take whole pieces */
    int64_t end_line; /* of those that the caller will ask for, over all images */
    Span lines;       /* whose windows it holds */
} Band;

#pragma GCC visibility push(hidden)
/* 0 if the windows suit no band. */
int64_t lines_in_band(const Window *window);
void fill_band(Band *band, int64_t line);
/* The part of the product that gives y's rows from `row` on, without its a and its rows. */
IntegerProduct bind_integers(const geLaunchContext *ctx, uint8_t zero, int64_t row, Span cols);
/* Takes over the plan if its shape suits. */
void plan_integer_tiles(geTiling *t, IntegerPlan *plan);
void convolve_integer_tiles(const geLaunchContext *ctx, GridBlock block, Band *band);
#pragma GCC visibility pop

INLINE int64_t band_row_size(const Window *window) {
    return reach(&window->w, window->w.out_size) * window->channels;
}

/* The first level of a line's first window. Lines are asked for in order. */
INLINE const uint8_t *band_line(Band *band, int64_t line) {
    const Window *window = &band->plan->window;
    if (line >= band->lines.end) fill_band(band, line);
    return band->levels + (line - band->lines.begin) * window->h.stride * band_row_size(window);
}

#endif
