// Attention in float32 arithmetic. A block takes ROWS queries, and its warps share out the keys:
// a lane scores one key, and then sums some columns of the values.
#include "attention.cuh"

constexpr int COLUMNS = (VALUE_SIZE + 31) / 32;

struct Shared {
    Pack<float, V> q[ROWS][HEAD_SIZE / V];
    Pack<float, ROWS> weights[WARPS][32];
    float peaks[WARPS][ROWS], totals[WARPS][ROWS], sums[WARPS][ROWS][32 * COLUMNS];
};

KERNEL(32 * WARPS) {
    await_inputs();
    Shared &shared = *(Shared *)shared_memory();
    const Head head(a, ROWS, blockIdx.x);
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, keys = a.kv_length,
              last = a.q_length - 1;
    const T *q = head.in(a.q, a.q_view), *k = head.among(a.k, a.k_view),
            *v = head.among(a.v, a.v_view);
    const Mask *mask = head.in(a.mask, a.mask_view);
    for (int i = threadIdx.x; i < ROWS * HEAD_SIZE; i += 32 * WARPS)
        ((float *)shared.q)[i] =
            q[minimum(head.first + i / HEAD_SIZE, last) * a.q_view.row + i % HEAD_SIZE];
    __syncthreads();

#define FOR_ROWS _Pragma("unroll") for (int r = 0; r < ROWS; r++)
#define FOR_COLUMNS _Pragma("unroll") for (int c = 0; c < COLUMNS; c++)
    float peaks[ROWS], totals[ROWS] = {}, sums[ROWS][COLUMNS] = {};
    FOR_ROWS peaks[r] = -INF;
    for (int start = 32 * warp; start < keys; start += 32 * WARPS) {
        const int key = minimum(start + lane, keys - 1);
        Pack<float, ROWS> scores = {};
#pragma unroll 8
        for (int d = 0; d < HEAD_SIZE / V; d++) {
            const auto part = load<V>(k + key * a.k_view.row + d * V);
            FOR_ROWS {
                const auto query = shared.q[r][d];
                for (int i = 0; i < V; i++) scores.at[r] += query.at[i] * part.at[i];
            }
        }
        FOR_ROWS {
            const int row = minimum(head.first + r, last);
            float score = head.if_shown(a, scores.at[r], row, key) * (float)a.scale;
            if (MASKED) score += mask[row * a.mask_view.row + key * a.mask_step];
            if (start + lane >= keys) score = -INF;
            const float peak = fmaxf(peaks[r], max_of_lanes(score)),
                        decay = expf(peaks[r] - shift_for(peak));
            scores.at[r] = expf(score - shift_for(peak));
            peaks[r] = peak, totals[r] = totals[r] * decay + scores.at[r];
            FOR_COLUMNS sums[r][c] *= decay;
        }
        __syncwarp();
        shared.weights[warp][lane] = scores;
        __syncwarp();
#pragma unroll 16
        for (int i = 0; i < 32; i++) {
            const auto weights = shared.weights[warp][i];
            FOR_COLUMNS {
                const bool valid = start + i < keys && 32 * c + lane < VALUE_SIZE;
                const float value =
                    valid ? (float)v[(start + i) * a.v_view.row + 32 * c + lane] : 0;
                FOR_ROWS sums[r][c] += weights.at[r] * value;
            }
        }
    }
    FOR_ROWS {
        const float total = sum_of_lanes(totals[r]);
        if (!lane) shared.peaks[warp][r] = peaks[r], shared.totals[warp][r] = total;
        FOR_COLUMNS shared.sums[warp][r][32 * c + lane] = sums[r][c];
    }
    __syncthreads();

    for (int i = threadIdx.x; i < ROWS * VALUE_SIZE; i += 32 * WARPS) {
        const int r = i / VALUE_SIZE, column = i % VALUE_SIZE;
        float peak = -INF, total = 0, sum = 0;
        for (int w = 0; w < WARPS; w++) peak = fmaxf(peak, shared.peaks[w][r]);
        for (int w = 0; w < WARPS; w++) {
            const float factor = expf(shared.peaks[w][r] - shift_for(peak));
            total += shared.totals[w][r] * factor, sum += shared.sums[w][r][column] * factor;
        }
        if (head.first + r <= last)
            head.result(a, head.first + r)[column] = T(normalised(a, sum, total));
    }
}
