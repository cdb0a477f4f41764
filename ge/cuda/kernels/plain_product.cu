// Any product, at any strides and alignment: batches of matrices, or with CONVOLUTION the groups of
// a convolution. It serves what the libraries and the tiled kernel cannot.
#include "epilogue.cuh"
#include "window.cuh"

constexpr int TILE = 32, ROWS = TILE * TILE / THREADS;

struct Args {
    Product product;
    i64 m, n, k;
    i64 x_row, x_step, weights_row, weights_step, y_row; // a step goes along k
    struct {
        i64 size, x, weights, y;
    } batch[RANK];
    Window window;
};

DEVICE Wide<T> left(const Args &a, const T *x, i64 row, i64 k) {
    if (row >= a.m || k >= a.k) return 0;
    if (!CONVOLUTION) return x[row * a.x_row + k * a.x_step];
    const i64 channel = take_digit(k, a.k / (a.window.size[0] * a.window.size[1]));
    const i64 j = take_digit(k, a.window.size[1]),
              pixel = Corner(a.window, row).pixel(a.window, k, j);
    return pixel < 0 ? 0 : (Wide<T>)x[pixel * a.x_row + channel];
}

KERNEL(THREADS) {
    await_inputs();
    using X = Wide<T>;
    i64 block = blockIdx.x, x_at = 0, weights_at = 0, y_at = 0;
    const i64 n0 = take_digit(block, (a.n + TILE - 1) / TILE) * TILE;
    const i64 m0 = take_digit(block, (a.m + TILE - 1) / TILE) * TILE;
    for (int axis = RANK - 1; axis >= 0; axis--) {
        const i64 digit = take_digit(block, a.batch[axis].size);
        x_at += digit * a.batch[axis].x, weights_at += digit * a.batch[axis].weights,
            y_at += digit * a.batch[axis].y;
    }
    auto xs = (X(*)[TILE + 1]) shared_memory(), ws = xs + TILE;
    const int column = threadIdx.x % TILE, first = threadIdx.x / TILE * ROWS;
    X sums[ROWS] = {};
    for (i64 k0 = 0; k0 < a.k; k0 += TILE) {
        for (int row = first; row < first + ROWS; row++) {
            const i64 n = n0 + row, k = k0 + column,
                      at = weights_at + n * a.weights_row + k * a.weights_step;
            xs[row][column] = left(a, a.product.x + x_at, m0 + row, k);
            ws[row][column] = n < a.n && k < a.k ? (X)a.product.weights[at] : 0;
        }
        __syncthreads();
        for (int k = 0; k < TILE; k++)
            for (int i = 0; i < ROWS; i++) sums[i] += (Wrapping<X>)xs[first + i][k] * ws[column][k];
        __syncthreads();
    }
    for (int i = 0; i < ROWS; i++) {
        const i64 m = m0 + first + i, n = n0 + column;
        if (m < a.m && n < a.n) a.product.finish<1>(sums + i, y_at + n, y_at + m * a.y_row + n);
    }
}
