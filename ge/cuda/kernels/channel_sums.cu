// The sums of each channel of x[images, pixels, channels] and of its squares, over each of `parts`
// shares of the pixels. A block takes COLUMNS packs of V channels.
//
// A thread sums its few values in float32 less the first of them, so a large mean costs no digits.
#include "moments.cuh"

constexpr int LANES = THREADS / COLUMNS;

struct Args {
    const T *x;
    Sums *sums; // [images, channels, parts]
    i64 pixels, channels, parts;
};

KERNEL(THREADS) {
    i64 image = blockIdx.x;
    const i64 first = take_digit(image, (a.channels / V + COLUMNS - 1) / COLUMNS) * COLUMNS * V;
    const int column = threadIdx.x % COLUMNS, lane = threadIdx.x / COLUMNS;
    const i64 channel = first + column * V, start = blockIdx.y * LANES + lane;
    const T *x = a.x + image * a.pixels * a.channels + channel;
    await_inputs();

    float shift[V] = {}, sum[V] = {}, squares[V] = {};
    int count = 0;
    if (channel < a.channels && start < a.pixels) {
        const auto own = load<V>(x + start * a.channels);
        EACH(c, V) shift[c] = own.at[c];
        for_packs<V>(x, a.channels, start, a.pixels, LANES * a.parts, [&](i64, Pack<T, V> pack) {
            EACH(c, V) {
                const float rest = pack.at[c] - shift[c];
                sum[c] += rest, squares[c] += rest * rest;
            }
            count++;
        });
    }
    const auto shared = (Sums(*)[THREADS])shared_memory();
    EACH(c, V) {
        const double base = shift[c], plain = count * base + sum[c];
        shared[c][threadIdx.x] = {plain, base * (plain + sum[c]) + squares[c]};
    }
    for (int reach = THREADS / 2; reach >= COLUMNS; reach /= 2) {
        __syncthreads();
        for (int i = threadIdx.x; i < V * reach; i += THREADS)
            shared[i / reach][i % reach] += shared[i / reach][i % reach + reach];
    }
    __syncthreads();
    if (const int i = threadIdx.x; i < COLUMNS * V && first + i < a.channels)
        a.sums[(image * a.channels + first + i) * a.parts + blockIdx.y] = shared[i % V][i / V];
}
