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

KERNEL(THREADS, 2) {
    const Window &w = a.window;
    Index image = thread_number<Index>();
    if (image >= a.threads) return;
    const Index channels = a.packs.value * V, channel = take_digit(image, a.packs) * V;
    const T *weights = a.product.weights + channel;
    if (image < HEIGHT * WIDTH) prefetch(weights + image * channels);
    const int first = take_digit(image, a.strips) * ACROSS, row = take_digit(image, a.rows);
    const int top = row * (int)w.stride[0] - (int)w.before[0];
    const int left = first * (int)w.stride[1] - (int)w.before[1];
    const Index pitch = (Index)w.image[1] * channels;
    const Index origin = image * (Index)w.image[0] * pitch + channel;
    const Index at =
        ((image * (Index)w.result[0] + row) * (Index)w.result[1] + first) * channels + channel;
    await_inputs();

    const auto biases = a.product.biases<V>(channel);
    Wide<T> sums[ACROSS][V] = {};
#pragma unroll ROWS_AT_ONCE
    for (int i = 0; i < HEIGHT; i++)
#pragma unroll 1
        for (int cell = 0; cell < WIDTH; cell += TAPS) {
            const int down = top + i * (int)w.dilation[0], start = left + cell * (int)w.dilation[1];
            const unsigned width = (unsigned)down < (unsigned)w.image[0] ? w.image[1] : 0;
            const Index corner = origin + down * pitch + start * channels;
            Pack<T, V> pixels[SPAN] = {}, taps[TAPS];
            EACH(j, SPAN)
                if (start + j < width) pixels[j] = load<V>(a.product.x + (corner + j * channels));
            EACH(j, TAPS)
                taps[j] = load<V>(weights + (i * WIDTH + minimum(cell + j, WIDTH - 1)) * channels);
            EACH(j, TAPS)
                if (WIDTH % TAPS == 0 || cell + j < WIDTH)
                    EACH(p, ACROSS)
                        EACH(c, V)
                            sums[p][c] +=
                                (Wide<T>)pixels[p * STRIDE + j * DILATION].at[c] * taps[j].at[c];
        }
    Pack<T, V> residuals[ACROSS];
    EACH(p, ACROSS)
        if (first + p < (int)w.result[1]) residuals[p] = a.product.residuals<V>(at + p * channels);
    EACH(p, ACROSS)
        if (first + p < (int)w.result[1])
            a.product.finish(sums[p], biases, residuals[p], at + p * channels);
}
