// softmax(scale * q . k + mask) . v, with a running peak and total so that no scores are stored.
#pragma once

struct View {
    i64 offset, batch, head, row;
};

struct Args {
    const T *q, *k, *v;
    const Mask *mask;
#if SELECTS
    const bool *shown;
#endif
    T *y;
    void *scratch;
    i64 parts; // of the keys, whose shares lie in scratch
    i64 heads, q_length, kv_length, zero_nan_rows;
    View q_view, k_view, v_view, mask_view;
    i64 mask_step;
#if SELECTS
    View shown_view;
    i64 shown_step;
#endif
    double scale;
};

// The rows of one head that a block computes.
struct Head {
    int first, batch, head;

    DEVICE Head(const Args &a, int rows, unsigned block) {
        first = take_digit(block, (a.q_length + rows - 1) / rows) * rows;
        head = take_digit(block, a.heads);
        batch = block;
    }

    template <class X> DEVICE const X *in(const X *x, const View &view) const {
        return x + view.offset + batch * view.batch + head * view.head;
    }

    // For keys and values, whose heads may be shared.
    DEVICE const T *among(const T *x, const View &view) const {
        return x + view.offset + batch * view.batch + head / HEADS_PER_KEY * view.head;
    }

    // A score, or 0 where it is hidden.
    DEVICE float if_shown(const Args &a, float score, int row, int key) const {
#if SELECTS
        if (!in(a.shown, a.shown_view)[row * a.shown_view.row + key * a.shown_step]) return 0;
#endif
        return score;
    }

    DEVICE T *result(const Args &a, int row) const {
        return a.y + ((batch * a.q_length + row) * a.heads + head) * VALUE_SIZE;
    }
};

// What to subtract from the scores. While all are masked, that must not be their peak.
DEVICE float shift_for(float peak) { return peak == -INF ? 0 : peak; }

DEVICE float normalised(const Args &a, float sum, float total) {
    return !(total > 0) && (a.zero_nan_rows || !a.kv_length) ? 0 : sum * (1 / total);
}

// Starts to fill a tile, whose rows end in 16 bytes of padding, from row `first` on. What lies
// beyond `end` or beyond `size` columns becomes 0.
template <int threads, int rows, int pitch>
DEVICE void copy_rows(T (&tile)[rows][pitch], const T *from, i64 stride, int first, int end,
                      int size) {
    constexpr int unit = 16 / sizeof(T), chunks = pitch / unit - 1;
    from += first * stride;
    EACH(turn, (rows * chunks + threads - 1) / threads) {
        const unsigned i = turn * threads + threadIdx.x, row = i / chunks,
                       column = i % chunks * unit;
        if (rows * chunks % threads == 0 || row < rows)
            start_copy<false>(&tile[row][column], from + row * stride + column,
                              (first + row < end) & (column < size));
    }
}
