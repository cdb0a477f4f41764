// y[ROWS, n] = x[ROWS, k] . weights[n, k], for so few rows that fetching the weights is all the
// work. LANES threads share a row of the weights, and their first PACKS packs each are on their way
// before the previous kernel has ended.
#include "epilogue.cuh"

constexpr int WARPS = (LANES + 31) / 32; // that share a row

struct Args {
    Product product;
    i64 m, n, k;
};

KERNEL(THREADS) {
    const int lane = threadIdx.x % LANES, rows = a.m, depth = a.k;
    const i64 n = (i64)blockIdx.x * (THREADS / LANES) + threadIdx.x / LANES;
    const T *weights = a.product.weights + minimum(n, a.n - 1) * depth;
    const bool finishes = lane < rows && n < a.n;
    Pack<T, V> packs[PACKS];
    const auto fetch = [&](int first) {
        EACH(p, PACKS)
            if (const int k = first + p * LANES * V; k < depth) packs[p] = load<V>(weights + k);
    };
    fetch(lane * V);
    await_inputs();

    Pack<T, 1> bias, residual;
    if (finishes) bias = a.product.biases<1>(n), residual = a.product.residuals<1>(lane * a.n + n);
    float sums[ROWS] = {};
    for (int first = lane * V; first < depth; fetch(first += PACKS * LANES * V))
        EACH(r, ROWS) {
            Pack<T, V> x[PACKS];
            const T *row = a.product.x + (i64)minimum(r, rows - 1) * depth;
            EACH(p, PACKS)
                if (const int k = first + p * LANES * V; k < depth) x[p] = load<V>(row + k);
            EACH(p, PACKS)
                if (first + p * LANES * V < depth)
                    EACH(i, V) sums[r] += (float)x[p].at[i] * packs[p].at[i];
        }

    float own = 0; // the sum of the row with this lane's number
    EACH(r, ROWS) {
        const float sum = sum_of_lanes<LANES / WARPS>(sums[r]);
        if (lane % 32 == r) own = sum;
    }
    if (WARPS > 1) {
        float *mine = (float *)shared_memory() + threadIdx.x;
        *mine = own;
        __syncthreads();
        if (finishes)
            EACH(w, WARPS - 1) own += mine[32 * (w + 1)];
    }
    if (finishes) a.product.finish(&own, bias, residual, lane * a.n + n);
}
