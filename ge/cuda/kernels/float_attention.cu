// Attention in float32, for heads that fit its tiles. A team of 8 lanes takes ROWS queries. Each
// lane scores an eighth of a tile of keys, and then sums an eighth of the values' columns. The
// values arrive while the keys are in use, and the next keys while the values are.
#include "attention.cuh"

constexpr int BLOCK = 32 * WARPS, TEAM = 8, TEAMS = BLOCK / TEAM, V = 4;
constexpr int DEPTH = (HEAD_SIZE + 7) / 8 * 8, PACKS = (VALUE_SIZE + TEAM * V - 1) / (TEAM * V);

// Rows are padded so that 8 of them meet every bank once.
struct Shared {
    float q[ROWS * TEAMS][DEPTH + V], k[KEYS][DEPTH + V], v[KEYS][PACKS * TEAM * V + V];
    float weights[ROWS * TEAMS][KEYS + TEAM];
};

KERNEL(BLOCK, 1) {
    Shared &shared = *(Shared *)shared_memory();
    const Head head(a, ROWS * TEAMS, blockIdx.x);
    // Two teams alternate, which lets shared memory serve their loads in half the time.
    const int lane = threadIdx.x / 2 % TEAM, team = threadIdx.x / (2 * TEAM) * 2 + threadIdx.x % 2;
    const int keys = a.kv_length, queries = a.q_length;
    const T *k = head.among(a.k, a.k_view), *v = head.among(a.v, a.v_view);
    const auto row_of = [&](int r) { return minimum(head.first + r * TEAMS + team, queries - 1); };
    await_inputs();
    copy_rows<BLOCK>(shared.q, head.in(a.q, a.q_view), a.q_view.row, head.first, queries,
                     HEAD_SIZE);
    copy_rows<BLOCK>(shared.k, k, a.k_view.row, 0, keys, HEAD_SIZE);
    close_copy_group();

    float peaks[ROWS], totals[ROWS] = {}, sums[ROWS][PACKS][V] = {};
    EACH(r, ROWS) peaks[r] = -INF;
    for (int start = 0; start < keys; start += KEYS) {
        const auto key_of = [&](int j) { return minimum(start + j * TEAM + lane, keys - 1); };
        float masks[ROWS][KEYS / TEAM], scores[ROWS][KEYS / TEAM] = {};
        EACH(r, MASKED ? ROWS : 0) {
            const Mask *mask = head.in(a.mask, a.mask_view) + row_of(r) * a.mask_view.row;
            EACH(j, KEYS / TEAM) masks[r][j] = mask[key_of(j) * MASK_STEP];
        }
        await_copies<0>();
        __syncthreads();
        copy_rows<BLOCK>(shared.v, v, a.v_view.row, start, keys, VALUE_SIZE);
        close_copy_group();

#pragma unroll 2
        for (int d = 0; d < DEPTH; d += V) {
            Pack<float, V> q[ROWS];
            EACH(r, ROWS) q[r] = load<V>(&shared.q[r * TEAMS + team][d]);
            EACH(j, KEYS / TEAM) {
                const auto key = load<V>(&shared.k[j * TEAM + lane][d]);
                EACH(i, V)
                    EACH(r, ROWS) scores[r][j] += q[r].at[i] * key.at[i];
            }
        }
        EACH(r, ROWS) {
            float peak = peaks[r];
            EACH(j, KEYS / TEAM) {
                float &score = scores[r][j];
                score = head.if_shown(a, score, row_of(r), key_of(j)) * (float)a.scale;
                if (MASKED) score += masks[r][j];
                if (start + j * TEAM + lane >= keys) score = -INF;
                peak = fmaxf(peak, score);
            }
            peak = max_of_lanes<2 * TEAM, 2>(peak);
            const float shift = shift_for(peak), decay = expf(peaks[r] - shift);
            peaks[r] = peak, totals[r] *= decay;
            EACH(j, KEYS / TEAM)
                totals[r] += shared.weights[r * TEAMS + team][j * TEAM + lane] =
                    expf(scores[r][j] - shift);
            EACH(p, PACKS)
                EACH(i, V) sums[r][p][i] *= decay;
        }
        await_copies<0>();
        __syncthreads();
        if (start + KEYS < keys)
            copy_rows<BLOCK>(shared.k, k, a.k_view.row, start + KEYS, keys, HEAD_SIZE);
        close_copy_group();

#pragma unroll 2
        for (int first = 0; first < minimum(KEYS, keys - start); first += V) {
            Pack<float, V> weights[ROWS];
            EACH(r, ROWS) weights[r] = load<V>(&shared.weights[r * TEAMS + team][first]);
            EACH(j, V)
                EACH(p, PACKS) {
                    const auto value = load<V>(&shared.v[first + j][(p * TEAM + lane) * V]);
                    EACH(r, ROWS)
                        EACH(i, V) sums[r][p][i] += weights[r].at[j] * value.at[i];
                }
        }
    }
    EACH(r, ROWS) {
        const float total = sum_of_lanes<2 * TEAM, 2>(totals[r]);
        EACH(p, PACKS) {
            const int row = head.first + r * TEAMS + team, column = (p * TEAM + lane) * V;
            Pack<float, V> y;
            EACH(i, V) y.at[i] = normalised(a, sums[r][p][i], total);
            if (row < queries && column < VALUE_SIZE) store(head.result(a, row) + column, y);
        }
    }
}
