/* Depthwise convolution where the channels are a multiple of a large power of two. The pixels of a
 * window then compete for a few sets of the cache, so a slice of the channels is copied together
 * first: its filters, and a piece of the image. */
#include "depthwise.h"

enum {
    SLICE = 2 * PANEL,
    CACHED_PIXELS = 1024,
    MIN_STRIP = 8 * DEPTHWISE_RUN, /* output columns */
    BAND_RATIO = 3,                /* of the heights of a band and a window, since bands overlap */
    MIN_READS = 4,                 /* of a pixel, that repay its copy */
    MIN_PIXELS = 16,               /* of y, that repay the copy of the filters */
    MIN_CROWD = 4500,              /* the taps, times the power of two */
};

SlicesPlan plan_slices(const Window *window) {
    const WindowAxis *h = &window->h, *w = &window->w;
    int64_t channels = window->channels, taps = h->taps * w->taps;
    int64_t power = min64(channels & -channels, PAGE_FLOATS), room = SLICES_ROOM / SLICE - taps;
    if (channels <= SLICE || h->dilation > 1 || w->dilation > 1 || room < 0 ||
        h->out_size * w->out_size < MIN_PIXELS || taps * power < MIN_CROWD ||
        taps / MIN_READS < h->stride * w->stride)
        return (SlicesPlan){0};
    int64_t height = h->taps > 1 ? BAND_RATIO * h->taps : 1;
    int64_t widest = max64(MIN_STRIP, CACHED_PIXELS / height / w->stride);
    int64_t strip = even_step(w->out_size, widest, DEPTHWISE_RUN), width = reach(w, strip) | 1;
    height = max64(height, CACHED_PIXELS / width);
    return height * width > room ? (SlicesPlan){0} : (SlicesPlan){strip, outputs_within(h, height)};
}

static void convolve_piece(const geLaunchContext *ctx, const Window *window, const Slicing *job,
                           int64_t image, Span lines, Span out_cols) {
    const WindowAxis *h = &window->h, *w = &window->w;
    int64_t channels = window->channels, filter_size = h->taps * w->taps;
    Span rows = seen_by(h, lines), cols = seen_by(w, out_cols);
    float *filter = job->room, *piece = filter + filter_size * SLICE;
    DepthwiseRow row = {
        .row_stride = (span_size(cols) | 1) * SLICE, /* odd, so that rows do not compete either */
        .x_stride = SLICE,
        .w_stride = SLICE,
        .y_stride = channels,
        .width = span_size(cols),
        .out_width = span_size(out_cols),
        .filter_width = w->taps,
        .stride = w->stride,
        .dilation = 1,
        .pad = cols.begin - window_origin(w, out_cols.begin),
    };
    for (int64_t channel = 0; channel < channels; channel += SLICE) {
        const float *x = (const float *)geArg(ctx, 0) + channel;
        row.channels = min64(SLICE, channels - channel);
        current_isa()->copy_rows(job->filter + channel, channels, filter_size, row.channels, filter,
                                 SLICE);
        for (int64_t i = rows.begin; i < rows.end; i++)
            current_isa()->copy_rows(x + pixel_offset(window, image, i, cols.begin), channels,
                                     row.width, row.channels,
                                     piece + (i - rows.begin) * row.row_stride, SLICE);
        for (int64_t line = lines.begin; line < lines.end; line++) {
            Span taps = taps_inside(h, line);
            int64_t top = span_size(taps) ? window_origin(h, line) + taps.begin - rows.begin : 0;
            int64_t pixel = (image * h->out_size + line) * w->out_size + out_cols.begin;
            row.x = piece + top * row.row_stride;
            row.w = filter + taps.begin * w->taps * SLICE;
            row.y = (float *)output_arg(ctx) + pixel * channels + channel;
            row.filter_rows = span_size(taps);
            row.epilogue = epilogue_at(job->epilogue, pixel * channels + channel, channel);
            current_isa()->depthwise_row(&row);
        }
    }
}

void convolve_slices(const geLaunchContext *ctx, const Window *window, const Slicing *job,
                     Span lines, Span cols) {
    int64_t height = window->h.out_size, strip = job->plan.strip_cols;
    for (int64_t line = lines.begin; line < lines.end;) {
        Span band = step_from(line % height, min64(job->plan.band_lines, lines.end - line), height);
        for (int64_t col = cols.begin; col < cols.end; col += strip)
            convolve_piece(ctx, window, job, line / height, band, step_from(col, strip, cols.end));
        line += span_size(band);
    }
}
