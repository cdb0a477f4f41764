// The MAXIMUM or else the mean under a window of HEIGHT by WIDTH, for V channels a thread.
#include "window.cuh"

constexpr int ROWS_AT_ONCE = HEIGHT * WIDTH <= 9 ? HEIGHT : 1, TAPS = WIDTH < 8 ? WIDTH : 8;

struct Args {
    const T *x;
    T *y;
    i64 threads, exclusive;
    Divisor packs, columns, rows;
    Window window;
};

// How many cells along an axis count in a mean. The padding may, but never what lies beyond it.
template <int size> DEVICE int cells(const Args &a, int axis, int start) {
    const Window &w = a.window;
    const int low = a.exclusive ? 0 : -w.before[axis],
              end = w.image[axis] + (a.exclusive ? 0 : w.after[axis]);
    int count = 0;
    for (unsigned i = 0, at = start - low; i < size; i++, at += w.dilation[axis])
        count += at < end - low;
    return count;
}

KERNEL(THREADS, 3) {
    using X = Wide<T>;
    const Window &w = a.window;
    Index image = thread_number<Index>();
    if (image >= a.threads) return;
    T *y = a.y + image * V;
    const Index channels = a.packs.value * V, channel = take_digit(image, a.packs) * V;
    const int left = (int)take_digit(image, a.columns) * (int)w.stride[1] - (int)w.before[1];
    const int top = (int)take_digit(image, a.rows) * (int)w.stride[0] - (int)w.before[0];
    const Index pitch = (Index)w.image[1] * channels;
    const Index origin = image * (Index)w.image[0] * pitch + channel;
    await_inputs();

    X sums[V];
    Pack<T, V> nothing;
    EACH(c, V) nothing.at[c] = T(sums[c] = MAXIMUM ? -INF : 0);
#pragma unroll ROWS_AT_ONCE
    for (unsigned i = 0; i < HEIGHT; i++)
#pragma unroll 1
        for (unsigned cell = 0; cell < WIDTH; cell += TAPS) {
            const unsigned down = top + i * (unsigned)w.dilation[0];
            const unsigned width = down < (unsigned)w.image[0] ? w.image[1] : 0;
            Pack<T, V> pixels[TAPS];
            EACH(j, TAPS) {
                const unsigned across = left + (cell + j) * (unsigned)w.dilation[1];
                pixels[j] = nothing;
                if (across < width && cell + j < WIDTH)
                    pixels[j] = load<V>(a.x + (origin + down * pitch + across * channels));
            }
            EACH(j, TAPS)
                EACH(c, V)
                    sums[c] =
                        MAXIMUM ? maximum<X>(sums[c], pixels[j].at[c]) : sums[c] + pixels[j].at[c];
        }
    const X divisor = MAXIMUM ? 1 : (X)cells<HEIGHT>(a, 0, top) * cells<WIDTH>(a, 1, left);
    Pack<T, V> results;
    EACH(c, V) results.at[c] = T(sums[c] / divisor);
    store(y, results);
}
