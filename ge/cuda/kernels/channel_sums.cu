// The sums of each channel of x[images, pixels, channels] and of its squares, over each of `parts`
// shares of the pixels. A block takes COLUMNS packs of V channels.
//
// A thread sums only a RUN of values in float32, less their first, so a large mean costs no digits.
#include "moments.cuh"

constexpr int LANES = THREADS / COLUMNS, RUN = 16;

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

    const auto shared = (Sums(*)[THREADS])shared_memory();
    EACH(c, V) shared[c][threadIdx.x] = {};
    const i64 step = LANES * a.parts;
    for (i64 pixel = start; pixel < a.pixels && channel < a.channels; pixel += RUN * step) {
        const auto shift = load<V>(x + pixel * a.channels);
        float sum[V] = {}, squares[V] = {};
        int count = 0;
        const i64 end = minimum(pixel + RUN * step, a.pixels);
        for_packs<V>(x, a.channels, pixel, end, step, [&](i64, Pack<T, V> pack) {
            EACH(c, V) {
                const float rest = pack.at[c] - shift.at[c];
                sum[c] += rest, squares[c] += rest * rest;
            }
            count++;
        });
        EACH(c, V) {
            const double base = (float)shift.at[c], plain = count * base + sum[c];
            shared[c][threadIdx.x] += {plain, base * (plain + sum[c]) + squares[c]};
        }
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
