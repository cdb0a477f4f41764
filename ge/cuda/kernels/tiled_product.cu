// y[m, n] = x[m, k] . weights[n, k], a tile of TILE_M by TILE_N a block. With CONVOLUTION, a row of
// x is the pixels under a window, and each row of the grid takes a group of their channels. Halves
// go through the tensor cores, and floats through plain FMA.
//
// It is built for products too small to fill the card. Its weights are on their way before the
// previous kernel has ended, and the blocks of a cluster each take a part of k.
#include "epilogue.cuh"
#include "window.cuh"

constexpr int BLOCK = 32 * WARPS_M * WARPS_N;
constexpr int V = 16 / sizeof(T), TILE_K = 8 * V;
constexpr int PITCH = 144; // bytes of a row of TILE_K, padded so that 8 rows meet every bank once
constexpr int STAGE = (TILE_M + TILE_N) * PITCH;
constexpr int SWEEP = BLOCK / 8; // rows that the block copies at once
constexpr int PARTS_M = TILE_M / WARPS_M / 16, PARTS_N = TILE_N / WARPS_N / 8;
constexpr int SUMS_PITCH = TILE_N + 8;

struct Args {
    Product product;
    i64 m, n, k, channels;     // of one group
    u64 by_channels, by_width; // reciprocals, scaled by 2^32
    Window window;
};

using Sums = float[PARTS_M][PARTS_N][4];

DEVICE void multiply(Sums &sums, const char *xs, const char *ws, int lane, half) {
#pragma unroll
    for (int k = 0; k < 128; k += 32) {
        unsigned x[PARTS_M][4], w[4];
#pragma unroll
        for (int i = 0; i < PARTS_M; i++)
            load_matrices<false>(x[i], xs + (16 * i + lane % 16) * PITCH + k + lane / 16 * 16);
#pragma unroll
        for (int j = 0; j < PARTS_N; j += 2) {
            load_matrices<false>(w, ws + (8 * j + lane / 16 * 8 + lane % 8) * PITCH + k +
                                        (lane & 8) * 2);
#pragma unroll
            for (int i = 0; i < PARTS_M; i++) {
                multiply_matrices(sums[i][j], x[i], w[0], w[1]);
                multiply_matrices(sums[i][j + 1], x[i], w[2], w[3]);
            }
        }
    }
}

// Each lane computes the sums that the tensor cores would have given it.
DEVICE void multiply(Sums &sums, const char *xs, const char *ws, int lane, float) {
#pragma unroll 2
    for (int k = 0; k < 128; k += 16) {
        Pack<float, 4> x[2 * PARTS_M];
#pragma unroll
        for (int i = 0; i < 2 * PARTS_M; i++)
            x[i] = load<4>((const float *)(xs + (8 * i + lane / 4) * PITCH + k));
#pragma unroll
        for (int j = 0; j < 2 * PARTS_N; j++) {
            const auto w =
                load<4>((const float *)(ws + (j / 2 * 8 + lane % 4 * 2 + j % 2) * PITCH + k));
#pragma unroll
            for (int step = 0; step < 4; step++)
#pragma unroll
                for (int i = 0; i < 2 * PARTS_M; i++)
                    sums[i / 2][j / 2][i % 2 * 2 + j % 2] += x[i].at[step] * w.at[step];
        }
    }
}

// This thread's share of the tile's results: V neighbours in each of several rows.
struct Results {
    static constexpr int ACROSS = TILE_N / V, DOWN = BLOCK / ACROSS, MOST = TILE_M / DOWN;
    static constexpr int EARLY = MOST < 4 ? MOST : 4; // rows whose residuals are fetched first
    const Args &a;
    int column, first, end;     // in the tile
    i64 channel, origin, pitch; // in y
    int width;
    Pack<T, V> biases, residuals[EARLY];

    DEVICE Results(const Args &a, int m0, int n0) : a(a), column(threadIdx.x % ACROSS * V) {
        const int share = TILE_M / gridDim.z;
        first = blockIdx.z * share + threadIdx.x / ACROSS;
        end = minimum<i64>((blockIdx.z + 1) * share, a.m - m0);
        pitch = a.n * gridDim.y, channel = a.n * blockIdx.y + n0 + column;
        origin = m0 * pitch + channel, width = a.n - n0 - column;
        if (width <= 0) end = 0;
    }

    DEVICE bool are_whole() const { return a.n % V == 0; }

    DEVICE void fetch_addends() {
        if (!are_whole() || first >= end) return;
        biases = a.product.biases<V>(channel);
        EACH(i, EARLY)
            if (const int row = first + i * DOWN; row < end)
                residuals[i] = a.product.residuals<V>(origin + row * pitch);
    }

    // Adds up the cluster's sums.
    DEVICE Pack<float, V> sums_of(const float *tile, int row) const {
        const float *own = tile + row * SUMS_PITCH + column;
        if (gridDim.z == 1) return load<V>(own);
        Pack<float, V> sums = {};
        EACH(z, 8) {
            Pack<float, V> part = {};
            if (z < gridDim.z) part = load<V>(in_block(own, z));
            EACH(i, V) sums.at[i] += part.at[i];
        }
        return sums;
    }

    DEVICE void write(const float *tile) {
#pragma unroll 1
        for (int row = first; row < end; row += DOWN) {
            const auto sums = sums_of(tile, row);
            const i64 at = origin + row * pitch;
            if (are_whole()) {
                const auto own = residuals[0];
                EACH(i, EARLY - 1) residuals[i] = residuals[i + 1];
                if (row + EARLY * DOWN < end)
                    residuals[EARLY - 1] = a.product.residuals<V>(at + EARLY * DOWN * pitch);
                a.product.finish(sums.at, biases, own, at);
            } else {
                EACH(i, V)
                    if (i < width) a.product.finish<1>(sums.at + i, channel + i, at + i);
            }
        }
    }
};

KERNEL(BLOCK) {
    const int rows = a.m, columns = a.n, depth = a.k, across = (columns + TILE_N - 1) / TILE_N;
    const int m0 = blockIdx.x / across * TILE_M, n0 = blockIdx.x % across * TILE_N;
    const int all_steps = (depth + TILE_K - 1) / TILE_K,
              first_step = all_steps * blockIdx.z / gridDim.z;
    const int steps = all_steps * (blockIdx.z + 1) / gridDim.z - first_step;
    const int row = threadIdx.x / 8, chunk = threadIdx.x % 8,
              first_k = first_step * TILE_K + chunk * V;
    char *const stages = shared_memory(), *const mine = stages + row * PITCH + chunk * 16;

    const T *const x = a.product.x + blockIdx.y * a.channels;
    const T *const weights = a.product.weights + blockIdx.y * a.n * a.k;
    const i64 pixel_size = a.channels * gridDim.y;
    Results results(a, m0, n0);
    Corner corners[TILE_M / SWEEP];
    if (CONVOLUTION)
#pragma unroll
        for (int i = 0; i < TILE_M / SWEEP; i++)
            corners[i] = Corner(a.window, (unsigned)(m0 + row + i * SWEEP));

    const auto copy_weights = [&](int step) {
        const int k = first_k + step * TILE_K;
#pragma unroll
        for (int i = 0; i < TILE_N; i += SWEEP) {
            const int n = n0 + row + i;
            const bool valid = n < columns && k < depth;
            start_copy<false>(mine + step % STAGES * STAGE + (TILE_M + i) * PITCH,
                              weights + (valid ? (i64)n * depth + k : 0), valid);
        }
    };
    const auto copy_x = [&](int step) {
        const int k = first_k + step * TILE_K, channels = a.channels;
        const int cell = CONVOLUTION ? (unsigned)k * a.by_channels >> 32 : 0,
                  down = (unsigned)cell * a.by_width >> 32;
#pragma unroll
        for (int i = 0; i < TILE_M / SWEEP; i++) {
            const int m = m0 + row + i * SWEEP;
            const i64 pixel =
                CONVOLUTION ? corners[i].pixel(a.window, down, cell - down * (int)a.window.size[1])
                            : m;
            const bool valid = m < rows && k < depth && pixel >= 0;
            start_copy<CONVOLUTION>(mine + step % STAGES * STAGE + i * SWEEP * PITCH,
                                    x + (valid ? pixel * pixel_size + (k - cell * channels) : 0),
                                    valid);
        }
    };

    for (int step = 0; step < STAGES - 1 && step < steps; step++) copy_weights(step);
    if (m0 == 0)
        for (int step = STAGES - 1 + chunk; step < steps; step += 8)
            for (int n = n0 + row; n < n0 + TILE_N && n < columns; n += SWEEP)
                prefetch(weights + (i64)n * depth + (first_step + step) * TILE_K);
    await_inputs();
    for (int step = 0; step < STAGES - 1; step++) {
        if (step < steps) copy_x(step);
        close_copy_group();
    }
    constexpr bool has_registers = TILE_M * TILE_N <= 64 * 64;
    if (has_registers) results.fetch_addends();

    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int warp_m = warp / WARPS_N * PARTS_M * 16, warp_n = warp % WARPS_N * PARTS_N * 8;
    Sums sums = {};
    for (int step = 0; step < steps; step++) {
        await_copies<STAGES - 2>();
        __syncthreads();
        if (step + STAGES - 1 < steps) copy_weights(step + STAGES - 1), copy_x(step + STAGES - 1);
        close_copy_group();
        const char *stage = stages + step % STAGES * STAGE;
        multiply(sums, stage + warp_m * PITCH, stage + (TILE_M + warp_n) * PITCH, lane, T());
    }

    if (!has_registers) results.fetch_addends();
    __syncthreads();
    float *const tile = (float *)stages;
#pragma unroll
    for (int i = 0; i < 2 * PARTS_M; i++)
#pragma unroll
        for (int j = 0; j < PARTS_N; j++)
            store(tile + (warp_m + 8 * i + lane / 4) * SUMS_PITCH + warp_n + 8 * j + lane % 4 * 2,
                  Pack<float, 2>{{sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]}});
    if (gridDim.z > 1)
        sync_cluster();
    else
        __syncthreads();
    results.write(tile);
    if (gridDim.z > 1) sync_cluster(); // the others may still be reading this block's sums
}
