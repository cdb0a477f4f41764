// The MAXIMUM or else the mean under a window of HEIGHT by WIDTH, for V channels a thread.
#include "window.cuh"

struct Args {
    const T *x;
    T *y;
    i64 count, channels, exclusive;
    Window window;
};

// How many cells along an axis count in a mean. The padding may, but never what lies beyond it.
DEVICE int cells(const Args &a, int axis, int start) {
    const Window &w = a.window;
    const i64 low = a.exclusive ? 0 : -w.before[axis],
              end = w.image[axis] + (a.exclusive ? 0 : w.after[axis]);
    int count = 0;
    for (int i = 0, at = start; i < w.size[axis]; i++, at += w.dilation[axis])
        count += low <= at && at < end;
    return count;
}

KERNEL(THREADS) {
    await_inputs();
    using X = Wide<T>;
    const Index first = thread_number<Index>() * V;
    if (first >= a.count) return;
    Index position = first;
    const Index channel = take_digit(position, a.channels);
    const Corner corner(a.window, position);
    X sums[V];
    for (int c = 0; c < V; c++) sums[c] = MAXIMUM ? -INF : 0;
    for (int i = 0; i < HEIGHT; i++)
        for (int j = 0; j < WIDTH; j++) {
            const i64 pixel = corner.pixel(a.window, i, j);
            if (pixel < 0) continue;
            const auto x = load<V>(a.x + pixel * a.channels + channel);
            for (int c = 0; c < V; c++)
                sums[c] = MAXIMUM ? maximum<X>(sums[c], x.at[c]) : sums[c] + x.at[c];
        }
    const X divisor = MAXIMUM ? 1 : (X)cells(a, 0, corner.top) * cells(a, 1, corner.left);
    Pack<T, V> y;
    for (int c = 0; c < V; c++) y.at[c] = T(sums[c] / divisor);
    store(a.y + first, y);
}
