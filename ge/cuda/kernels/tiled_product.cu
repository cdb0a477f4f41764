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
constexpr int EFFORT = sizeof(T) * PARTS_M * PARTS_N; // which the registers follow
constexpr int FEWEST_BLOCKS = EFFORT > 32 ? 1 : (EFFORT > 8 || sizeof(T) == 4 ? 512 : 768) / BLOCK;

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

// A lane's first row and first column among 8 by 8 sums. For floats, neighbouring lanes share one
// or the other, which lets shared memory serve their loads in half the time.
DEVICE int row_of(int lane) { return sizeof(T) == 2 ? lane / 4 : (lane & 1) | (lane >> 1 & 6); }
DEVICE int column_of(int lane) {
    return sizeof(T) == 2 ? lane % 4 * 2 : (lane & 2) | (lane >> 2 & 4);
}

DEVICE void multiply(Sums &sums, const char *xs, const char *ws, int lane, float) {
#pragma unroll 2
    for (int k = 0; k < 128; k += 16) {
        Pack<float, 4> x[2 * PARTS_M];
#pragma unroll
        for (int i = 0; i < 2 * PARTS_M; i++)
            x[i] = load<4>((const float *)(xs + (8 * i + row_of(lane)) * PITCH + k));
#pragma unroll
        for (int j = 0; j < 2 * PARTS_N; j++) {
            const auto w =
                load<4>((const float *)(ws + (j / 2 * 8 + column_of(lane) + j % 2) * PITCH + k));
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
    static constexpr int AT_ONCE = 4;                 // blocks of the cluster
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
#pragma unroll 1
        for (unsigned first = 0; first < gridDim.z; first += AT_ONCE) {
            Pack<float, V> parts[AT_ONCE] = {};
            EACH(z, AT_ONCE)
                if (first + z < gridDim.z) parts[z] = load<V>(in_block(own, first + z));
            EACH(z, AT_ONCE)
                EACH(i, V) sums.at[i] += parts[z].at[i];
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

KERNEL(BLOCK, FEWEST_BLOCKS) {
    const int rows = a.m, columns = a.n, depth = a.k, across = (columns + TILE_N - 1) / TILE_N;
    const int m0 = blockIdx.x / across * TILE_M, n0 = blockIdx.x % across * TILE_N;
    const int all_steps = (depth + TILE_K - 1) / TILE_K,
              first_step = all_steps * blockIdx.z / gridDim.z;
    const int steps = all_steps * (blockIdx.z + 1) / gridDim.z - first_step;
    const int row = threadIdx.x / 8, chunk = threadIdx.x % 8,
              first_k = first_step * TILE_K + chunk * V;
    char *const stages = shared_memory(), *const mine = stages + row * PITCH + chunk * 16;
    Results results(a, m0, n0);

    // A small product is bound by its instructions, so all that can be is worked out here. Rows
    // beyond the ends repeat the last, since their results are dropped.
    const Window &w = a.window;
    const int channels = a.channels, pixel_size = channels * gridDim.y;
    const T *weights[TILE_N / SWEEP], *xs[TILE_M / SWEEP];
    Corner corners[TILE_M / SWEEP];
    EACH(i, TILE_N / SWEEP) {
        const int n = blockIdx.y * columns + minimum(n0 + row + i * SWEEP, columns - 1);
        weights[i] = a.product.weights + (i64)n * depth + first_k;
    }
    EACH(i, TILE_M / SWEEP) {
        const unsigned m = minimum(m0 + row + i * SWEEP, rows - 1);
        if (CONVOLUTION) {
            const Corner &corner = corners[i] = Corner(w, m);
            const i64 pixel = corner.first_pixel + corner.top * w.image[1] + corner.left;
            xs[i] = a.product.x + pixel * pixel_size + blockIdx.y * channels;
        } else {
            xs[i] = a.product.x + (i64)m * depth + first_k;
        }
    }

    const auto copy_weights = [&](int step, int stage) {
        EACH(i, TILE_N / SWEEP)
            start_copy<false>(mine + stage + (TILE_M + i * SWEEP) * PITCH,
                              weights[i] + step * TILE_K, first_k + step * TILE_K < depth);
    };
    const auto copy_x = [&](int step, int stage) {
        const unsigned k = first_k + step * TILE_K, cell = k * a.by_channels >> 32;
        const int i = cell * a.by_width >> 32, j = cell - i * (int)w.size[1];
        const int down = i * (int)w.dilation[0], across = j * (int)w.dilation[1];
        const i64 at = CONVOLUTION ? (i64)(down * (unsigned)w.image[1] + across) * pixel_size +
                                         (k - cell * channels)
                                   : step * TILE_K;
        EACH(r, TILE_M / SWEEP) {
            const bool is_inside =
                !CONVOLUTION || ((unsigned)(corners[r].top + down) < (unsigned)w.image[0]) &
                                    ((unsigned)(corners[r].left + across) < (unsigned)w.image[1]);
            start_copy<CONVOLUTION>(mine + stage + r * SWEEP * PITCH, xs[r] + at,
                                    is_inside & (k < depth));
        }
    };

    EACH(step, STAGES - 1)
        if (step < steps) copy_weights(step, step * STAGE);
    if (m0 == 0)
        for (int step = STAGES - 1 + chunk; step < steps; step += 8)
            EACH(i, TILE_N / SWEEP) prefetch(weights[i] - chunk * V + step * TILE_K);
    await_inputs();
    EACH(step, STAGES - 1) {
        if (step < steps) copy_x(step, step * STAGE);
        close_copy_group();
    }
    constexpr bool has_registers = TILE_M * TILE_N <= 64 * 64;
    if (has_registers) results.fetch_addends();

    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int warp_m = warp / WARPS_N * PARTS_M * 16, warp_n = warp % WARPS_N * PARTS_N * 8;
    Sums sums = {};
    for (int step = STAGES - 1, stage = 0, spent = (STAGES - 1) * STAGE; step < steps + STAGES - 1;
         step++, spent = stage, stage = stage < (STAGES - 1) * STAGE ? stage + STAGE : 0) {
        await_copies<STAGES - 2>();
        __syncthreads();
        if (step < steps) copy_weights(step, spent), copy_x(step, spent);
        close_copy_group();
        const char *tiles = stages + stage;
        multiply(sums, tiles + warp_m * PITCH, tiles + (TILE_M + warp_n) * PITCH, lane, T());
    }

    if (!has_registers) results.fetch_addends();
    __syncthreads();
    float *const tile = (float *)stages;
#pragma unroll
    for (int i = 0; i < 2 * PARTS_M; i++)
#pragma unroll
        for (int j = 0; j < PARTS_N; j++)
            store(tile + (warp_m + 8 * i + row_of(lane)) * SUMS_PITCH + warp_n + 8 * j +
                      column_of(lane),
                  Pack<float, 2>{{sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]}});
    if (gridDim.z > 1)
        sync_cluster();
    else
        __syncthreads();
    results.write(tile);
    if (gridDim.z > 1) leave_cluster(); // the others may still be reading this block's sums
}
