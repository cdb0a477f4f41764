// A filter of [HEIGHT, WIDTH, channels] that keeps the channels apart, for V of them a thread.
#include "epilogue.cuh"
#include "window.cuh"

struct Args {
    Product product;
    i64 count, channels;
    Window window;
};

KERNEL(THREADS) {
    await_inputs();
    const Index first = thread_number<Index>() * V;
    if (first >= a.count) return;
    Index position = first;
    const Index channel = take_digit(position, a.channels);
    const Corner corner(a.window, position);
    Wide<T> sums[V] = {};
    for (int i = 0; i < HEIGHT; i++)
        for (int j = 0; j < WIDTH; j++) {
            const i64 pixel = corner.pixel(a.window, i, j);
            if (pixel < 0) continue;
            const auto x = load<V>(a.product.x + pixel * a.channels + channel);
            const auto w = load<V>(a.product.weights + (i * WIDTH + j) * a.channels + channel);
            for (int c = 0; c < V; c++) sums[c] += (Wide<T>)x.at[c] * w.at[c];
        }
    a.product.finish<V>(sums, channel, first);
}
