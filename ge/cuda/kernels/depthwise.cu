// A filter of [HEIGHT, WIDTH, channels] that keeps the channels apart. A thread computes V channels
// of ACROSS neighbouring pixels, and takes the filter's rows TAPS cells at a time.
#include "epilogue.cuh"
#include "window.cuh"

constexpr int SPAN = (ACROSS - 1) * STRIDE + (TAPS - 1) * DILATION + 1;
constexpr int ROWS_AT_ONCE = HEIGHT * (SPAN + TAPS) * sizeof(Pack<T, V>) <= 512 ? HEIGHT : 1;

struct Args {
    Product product;
    i64 threads;
    Divisor packs, strips, rows;
    Window window;
};

KERNEL(THREADS) {
    const Window &w = a.window;
    Index image = thread_number<Index>();
    if (image >= a.threads) return;
    const Index channels = a.packs.value * V, channel = take_digit(image, a.packs) * V;
    const int first = take_digit(image, a.strips) * ACROSS, row = take_digit(image, a.rows);
    const int top = row * (int)w.stride[0] - (int)w.before[0];
    const int left = first * (int)w.stride[1] - (int)w.before[1];
    const T *x = a.product.x + image * w.image[0] * w.image[1] * channels + channel;
    const T *weights = a.product.weights + channel;
    if (!image && !row && !first)
        for (int i = 0; i < HEIGHT * WIDTH; i++) prefetch(weights + i * channels);
    await_inputs();

    const auto biases = a.product.biases<V>(channel);
    Wide<T> sums[ACROSS][V] = {};
#pragma unroll ROWS_AT_ONCE
    for (int i = 0; i < HEIGHT; i++)
#pragma unroll 1
        for (int cell = 0; cell < WIDTH; cell += TAPS) {
            const unsigned down = top + i * (int)w.dilation[0];
            Pack<T, V> pixels[SPAN] = {};
            EACH(j, SPAN) {
                const unsigned across = left + (cell * (int)w.dilation[1] + j);
                if (down < (unsigned)w.image[0] && across < (unsigned)w.image[1])
                    pixels[j] = load<V>(x + (down * (unsigned)w.image[1] + across) * channels);
            }
            EACH(j, TAPS) {
                if (WIDTH % TAPS && cell + j >= WIDTH) break;
                const auto taps = load<V>(weights + (i * WIDTH + cell + j) * channels);
                EACH(p, ACROSS)
                    EACH(c, V)
                        sums[p][c] += (Wide<T>)pixels[p * STRIDE + j * DILATION].at[c] * taps.at[c];
            }
        }
    const i64 at = ((image * w.result[0] + row) * w.result[1] + first) * channels + channel;
    EACH(p, ACROSS)
        if (first + p < w.result[1])
            a.product.finish(sums[p], biases, a.product.residuals<V>(at + p * channels),
                             at + p * channels);
}
