// Attention for one query, as in decoding, which is bound by fetching the keys and values. A block
// takes ROWS heads that share them. LANES lanes take a key, in PACKS packs of V elements each.
//
// The rows of the grid share out the keys. If there are several, they leave their shares in
// scratch.
#include "single_query.cuh"

constexpr int TEAMS = THREADS / LANES, WARPS = THREADS / 32;
constexpr int AT_ONCE = PACKS > 1 ? 1 : 4; // keys of a team

KERNEL(THREADS) {
    const int lane = threadIdx.x % LANES, team = threadIdx.x / LANES, keys = a.kv_length;
    const Head leader(a, 1, blockIdx.x * ROWS);
    const auto head = [&](int r) {
        Head own = leader;
        own.head += r;
        return own;
    };
    const auto fetch = [&](Pack<T, V>(&packs)[PACKS], const T *row, int size) {
        EACH(p, PACKS) {
            const int at = (p * LANES + lane) * V;
            packs[p] = at < size ? load<V>(row + at) : Pack<T, V>{};
        }
    };
    const T *k = head(0).among(a.k, a.k_view), *v = head(0).among(a.v, a.v_view);
    await_inputs();

    Pack<T, V> q[ROWS][PACKS];
    float peaks[ROWS], totals[ROWS] = {}, sums[ROWS][PACKS][V] = {};
    EACH(r, ROWS) fetch(q[r], head(r).in(a.q, a.q_view), HEAD_SIZE), peaks[r] = -INF;
    const auto rescale = [&](int r, float peak) {
        const float decay = expf(peaks[r] - shift_for(peak));
        peaks[r] = peak, totals[r] *= decay;
        EACH(p, PACKS)
            EACH(i, V) sums[r][p][i] *= decay;
    };
    for (int start = blockIdx.y * TEAMS * AT_ONCE; start < keys;
         start += (int)a.parts * TEAMS * AT_ONCE) {
        const auto key = [&](int j) { return minimum(start + j * TEAMS + team, keys - 1); };
        Pack<T, V> ks[AT_ONCE][PACKS], vs[AT_ONCE][PACKS];
        float scores[ROWS][AT_ONCE];
        EACH(j, AT_ONCE) {
            fetch(ks[j], k + key(j) * a.k_view.row, HEAD_SIZE);
            fetch(vs[j], v + key(j) * a.v_view.row,
                  start + j * TEAMS + team < keys ? VALUE_SIZE : 0);
            EACH(r, ROWS)
                scores[r][j] =
                    MASKED ? (float)head(r).in(a.mask, a.mask_view)[key(j) * a.mask_step] : 0;
        }
        EACH(r, ROWS) {
            float peak = peaks[r];
            EACH(j, AT_ONCE) {
                float score = 0;
                EACH(p, PACKS)
                    EACH(i, V) score += (float)q[r][p].at[i] * ks[j][p].at[i];
                score = head(r).if_shown(a, sum_of_lanes<LANES>(score), 0, key(j));
                score = score * (float)a.scale + scores[r][j];
                scores[r][j] = start + j * TEAMS + team < keys ? score : -INF;
                peak = fmaxf(peak, scores[r][j]);
            }
            rescale(r, peak);
            EACH(j, AT_ONCE) {
                const float weight = expf(scores[r][j] - shift_for(peak));
                totals[r] += weight;
                EACH(p, PACKS)
                    EACH(i, V) sums[r][p][i] += weight * vs[j][p].at[i];
            }
        }
    }

    const auto shares = (Share(*)[WARPS])shared_memory();
    EACH(r, ROWS) {
        rescale(r, max_of_lanes<32, LANES>(peaks[r]));
        Share &share = shares[r][threadIdx.x / 32];
        const float total = sum_of_lanes<32, LANES>(totals[r]);
        if (threadIdx.x % 32 == 0) share.peak = peaks[r], share.total = total;
        EACH(p, PACKS)
            EACH(i, V) {
                const float sum = sum_of_lanes<32, LANES>(sums[r][p][i]);
                const int column = (p * LANES + lane) * V + i;
                if (threadIdx.x % 32 < LANES && column < VALUE_SIZE) share.sums[column] = sum;
            }
    }
    __syncthreads();
    for (int i = threadIdx.x; i < ROWS * VALUE_SIZE; i += THREADS) {
        const int r = i / VALUE_SIZE, column = i % VALUE_SIZE;
        const Merged all(shares[r], WARPS, column);
        if ((int)a.parts == 1) {
            head(r).result(a, 0)[column] = T(normalised(a, all.sum, all.total));
        } else {
            Share &share =
                ((Share *)a.scratch)[(blockIdx.x * ROWS + r) * (int)a.parts + blockIdx.y];
            share.sums[column] = all.sum;
            if (!column) share.peak = all.peak, share.total = all.total;
        }
    }
}
