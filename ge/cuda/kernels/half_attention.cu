// Attention on the tensor cores. Each warp takes 16 queries, while tiles of KEYS keys and values
// pass through shared memory, the next arriving as one is used. Each row of the grid takes COLUMNS
// of the values, whose sums would not all fit in registers, and computes the scores again.
#include "attention.cuh"

constexpr int BLOCK = 32 * WARPS;
constexpr int DEPTH = (HEAD_SIZE + 15) / 16, WIDTH = (COLUMNS + 15) / 16; // in parts of 16

// Rows are padded so that 8 of them meet every bank once.
template <int rows, int parts> using Tile = half[rows][16 * parts + 8];

struct Shared {
    Tile<16 * WARPS, DEPTH> q;
    struct {
        Tile<KEYS, DEPTH> k;
        Tile<KEYS, WIDTH> v;
    } stages[2];
};

KERNEL(BLOCK) {
    Shared &shared = *(Shared *)shared_memory();
    const Head head(a, 16 * WARPS, blockIdx.x);
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, keys = a.kv_length,
              queries = a.q_length;
    const int first_row = head.first + 16 * warp + lane / 4;
    const int column = COLUMNS < VALUE_SIZE ? blockIdx.y * COLUMNS : 0,
              columns = minimum<int>(COLUMNS, VALUE_SIZE - column);
    const float scale = a.scale;
    const auto copy_stage = [&](int start) {
        auto &stage = shared.stages[start / KEYS % 2];
        copy_rows<BLOCK>(stage.k, head.among(a.k, a.k_view), a.k_view.row, start, keys, HEAD_SIZE);
        copy_rows<BLOCK>(stage.v, head.among(a.v, a.v_view) + column, a.v_view.row, start, keys,
                         columns);
        close_copy_group();
    };
    await_inputs();
    copy_rows<BLOCK>(shared.q, head.in(a.q, a.q_view), a.q_view.row, head.first, queries,
                     HEAD_SIZE);
    copy_stage(0);

    float peaks[2] = {-INF, -INF}, totals[2] = {}, sums[2 * WIDTH][4] = {};
    // Only the last tile can be ragged, and so needs its keys checked.
    const auto take_tile = [&](int start, bool is_ragged) {
        float masks[KEYS / 8][4] = {}, scores[KEYS / 8][4] = {};
        const auto key_of = [&](int j) { return start + 8 * j + lane % 4 * 2; };
        EACH(r, MASKED ? 2 : 0) {
            const Mask *mask = head.in(a.mask, a.mask_view) +
                               minimum(first_row + 8 * r, queries - 1) * a.mask_view.row;
            EACH(j, KEYS / 8)
                EACH(i, 2 / MASKS_AT_ONCE) {
                    const int key = key_of(j) + i;
                    if (is_ragged && key >= keys) continue;
                    const auto some = load<MASKS_AT_ONCE>(mask + key * MASK_STEP);
                    EACH(own, MASKS_AT_ONCE) masks[j][2 * r + i + own] = some.at[own];
                }
        }
        await_copies<0>();
        __syncthreads();
        if (start + KEYS < keys) copy_stage(start + KEYS);
        if (head.first + 16 * warp >= queries) return;
        const auto &stage = shared.stages[start / KEYS % 2];

        unsigned left[4], right[4];
        EACH(d, DEPTH) {
            load_matrices<false>(left, &shared.q[16 * warp + lane % 16][16 * d + lane / 16 * 8]);
            EACH(j, KEYS / 16) {
                if (is_ragged && start + 16 * j >= keys) break;
                load_matrices<false>(
                    right, &stage.k[16 * j + lane / 16 * 8 + lane % 8][16 * d + (lane & 8)]);
                multiply_matrices(scores[2 * j], left, right[0], right[1]);
                multiply_matrices(scores[2 * j + 1], left, right[2], right[3]);
            }
        }
        EACH(r, 2) {
            const int row = minimum(first_row + 8 * r, queries - 1);
            float peak = peaks[r];
            EACH(j, KEYS / 8)
                EACH(i, 2) {
                    float &score = scores[j][2 * r + i];
                    score = head.if_shown(a, score, row, minimum(key_of(j) + i, keys - 1));
                    score = MASKED ? score * scale + masks[j][2 * r + i] : score * scale;
                    if (is_ragged && key_of(j) + i >= keys) score = -INF;
                    peak = fmaxf(peak, score);
                }
            peak = max_of_lanes<4>(peak);
            const float shift = shift_for(peak), decay = rough_exp(peaks[r] - shift);
            peaks[r] = peak, totals[r] *= decay;
            EACH(j, KEYS / 8)
                EACH(i, 2)
                    totals[r] += scores[j][2 * r + i] = rough_exp(scores[j][2 * r + i] - shift);
            EACH(j, 2 * WIDTH)
                EACH(i, 2) sums[j][2 * r + i] *= decay;
        }
        EACH(j, KEYS / 16) {
            if (is_ragged && start + 16 * j >= keys) break;
            EACH(i, 4)
                left[i] = two_halves(scores[2 * j + i / 2][i % 2 * 2],
                                     scores[2 * j + i / 2][i % 2 * 2 + 1]);
            EACH(c, WIDTH) {
                load_matrices<true>(right, &stage.v[16 * j + lane % 16][16 * c + lane / 16 * 8]);
                multiply_matrices(sums[2 * c], left, right[0], right[1]);
                multiply_matrices(sums[2 * c + 1], left, right[2], right[3]);
            }
        }
    };
    for (int start = 0; start + KEYS <= keys; start += KEYS) take_tile(start, false);
    if (keys % KEYS) take_tile(keys / KEYS * KEYS, true);

    EACH(r, 2) {
        const float total = sum_of_lanes<4>(totals[r]);
        if (first_row + 8 * r >= queries) continue;
        unsigned *y = (unsigned *)(head.result(a, first_row + 8 * r) + column) + lane % 4;
        EACH(j, COLUMNS / 8)
            if (8 * j < columns)
                y[4 * j] = two_halves(normalised(a, sums[j][2 * r], total),
                                      normalised(a, sums[j][2 * r + 1], total));
    }
}
