/* Convolution in groups of 2, 4 or 8 channels, with every lane at work.
 *
 * Diagonal k of a filter takes input channel c to output channel c ^ k. So a vector of x is
 * multiplied as it lies, into a sum for each diagonal, and lanes change places only at the end. */

enum { DIAGONALS = 4 /* at a time */, GROUP_TILE = TILE_ROWS * TILE_VECS / DIAGONALS };
_Static_assert(GROUP_GRAIN % GROUP_TILE == 0, "whole tiles stay within the table of taps");

/* Adds what the diagonals from `first` on give to the vector of outputs at `channel`. */
INLINE void add_diagonals(vec totals[GROUP_TILE], const GroupedPixels *g, const float *const *taps,
                          int64_t channel, int64_t lanes, const int size, const int first) {
    const int count = size < DIAGONALS ? size : DIAGONALS;
    int64_t from = first < LANES ? channel : channel ^ first;
    const float *w =
        g->filters + (from / PANEL * g->tap_count * size + first) * PANEL + from % PANEL;
    vec sums[GROUP_TILE][DIAGONALS];
    EACH(p, GROUP_TILE)
        EACH(k, count) sums[p][k] = vec_zero();
    for (int64_t left = g->tap_count; left; left--, taps += GROUP_CHUNK, w += size * PANEL) {
        vec x[GROUP_TILE];
        EACH(p, GROUP_TILE) x[p] = load_first(taps[p] + from, lanes);
        EACH(k, count) {
            vec diagonal = vec_load(w + k * PANEL);
            EACH(p, GROUP_TILE) sums[p][k] = vec_accumulate_lanes(sums[p][k], x[p], diagonal);
        }
    }
    EACH(p, GROUP_TILE) {
        vec sum = sums[p][0] + vec_swap(sums[p][1], 1);
        if (count > 2) sum += vec_swap(sums[p][2] + vec_swap(sums[p][3], 1), 2);
        totals[p] += first && first < LANES ? vec_swap(sum, first % LANES) : sum;
    }
}

INLINE void group_tile(const GroupedPixels *g, int64_t pixel, int64_t channel, int64_t lanes,
                       const int size) {
    const Epilogue *epilogue = &g->epilogue;
    vec totals[GROUP_TILE];
    EACH(p, GROUP_TILE)
        totals[p] = epilogue->bias ? load_first(epilogue->bias + channel, lanes) : vec_zero();
    add_diagonals(totals, g, g->taps + pixel, channel, lanes, size, 0);
    if (size > DIAGONALS)
        add_diagonals(totals, g, g->taps + pixel, channel, lanes, size, DIAGONALS);
    vec low = clip_low(&epilogue->activation), high = clip_high(&epilogue->activation);
    EACH(p, GROUP_TILE) {
        if (pixel + p >= g->pixels) break;
        int64_t offset = (pixel + p) * g->pixel_stride + channel;
        if (epilogue->residual) totals[p] += load_first(epilogue->residual + offset, lanes);
        store_first(g->y + offset, vec_clip(totals[p], low, high), lanes);
    }
}

INLINE void groups_of_size(const GroupedPixels *g, const int size) {
    for (int64_t pixel = 0; pixel < g->pixels; pixel += GROUP_TILE) {
        int64_t channel = g->channels.begin;
        for (; channel + LANES <= g->channels.end; channel += LANES)
            group_tile(g, pixel, channel, LANES, size);
        if (size < LANES && channel < g->channels.end)
            group_tile(g, pixel, channel, g->channels.end % LANES, size);
    }
}

static void grouped_pixels(const GroupedPixels *shared) {
    const GroupedPixels g = *shared; /* which the stores cannot alias */
    if (g.size == 2)
        groups_of_size(&g, 2);
    else if (g.size == 4)
        groups_of_size(&g, 4);
    else
        groups_of_size(&g, 8);
    float *y = g.y + g.channels.begin;
    if (activates_later(&g.epilogue.activation))
        activate(&shared->epilogue.activation, y, y, g.pixels, span_size(g.channels),
                 g.pixel_stride);
}
