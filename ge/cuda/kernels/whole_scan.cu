// All steps of a recurrent layer whose weights fit the registers of one cluster, which takes ROWS
// sequences. Each of its PARTS blocks has some of the HIDDEN units, and SLICES lanes share a unit's
// sums. After a step, each block mails its part of the state to all the others, with the step's
// number in the same word, which spares them a fence.
#include "gates.cuh"

constexpr int V = 4, PACKS = (HIDDEN + SLICES * V - 1) / (SLICES * V);

struct Args : Layer {
    i64 steps, batch, reverse;
};

// Each for even and for odd steps.
struct Shared {
    T states[2][ROWS][PACKS * SLICES * V];
    u64 mail[2][ROWS * HIDDEN];
};

KERNEL(BLOCK) {
    const int slice = threadIdx.x % SLICES, unit = (blockIdx.z * BLOCK + threadIdx.x) / SLICES;
    const i64 number = (i64)blockIdx.x * ROWS + slice; // of the sequence that this thread advances
    const bool advances = slice < ROWS && number < a.batch && unit < HIDDEN;
    auto &[states, mail] = *(Shared *)shared_memory();
    const int letters = minimum<i64>(a.batch - (i64)blockIdx.x * ROWS, ROWS) * HIDDEN;
    for (int i = threadIdx.x; i < letters; i += BLOCK) mail[0][i] = mail[1][i] = 0;
    await_inputs();

    T weights[PACKS][V][GATES];
    EACH(p, PACKS)
        EACH(i, V)
            EACH(g, GATES) {
                const int k = (p * SLICES + slice) * V + i;
                weights[p][i][g] =
                    k < HIDDEN && unit < HIDDEN ? a.weights[(k * GATES + g) * HIDDEN + unit] : 0;
            }
    for (int i = threadIdx.x; i < ROWS * PACKS * SLICES * V; i += BLOCK) {
        const int r = i / (PACKS * SLICES * V), k = i % (PACKS * SLICES * V);
        const i64 row = (i64)blockIdx.x * ROWS + r;
        states[0][r][k] = k < HIDDEN && row < a.batch ? a.state[row * HIDDEN + k] : 0;
        states[1][r][k] = 0;
    }
    Unit own(advances ? a.extra : nullptr, HIDDEN, unit);
    const i64 place = number * HIDDEN + unit, all = a.batch * HIDDEN;
    const i64 length = advances && a.lengths ? a.lengths[number] : a.steps;
    if (length < 0 || length > a.steps) report(a.fault, a.tag, length);
    own.hidden = advances ? a.state[place] : 0;
    own.cell = advances && GATES == 4 ? a.state[all + place] : 0;

    const auto time_of = [&](i64 step) { return a.reverse ? a.steps - 1 - step : step; };
    T x[GATES], next[GATES] = {};
    const auto fetch = [&](i64 step) {
        if (advances && step < a.steps)
            EACH(g, GATES)
                next[g] = a.x[((time_of(step) * a.batch + number) * GATES + g) * HIDDEN + unit];
    };
    fetch(0);
    PARTS > 1 ? sync_cluster() : __syncthreads();
    for (i64 step = 0; step < a.steps; step++) {
        EACH(g, GATES) x[g] = next[g];
        fetch(step + 1);
        T sums[ROWS][GATES] = {}, mine[GATES] = {};
        EACH(p, PACKS)
            EACH(r, ROWS) {
                const auto state = load<V>(&states[step % 2][r][(p * SLICES + slice) * V]);
                EACH(i, V)
                    EACH(g, GATES) sums[r][g] += state.at[i] * weights[p][i][g];
            }
        EACH(r, ROWS)
            EACH(g, GATES) {
                const T sum = sum_of_lanes<SLICES>(sums[r][g]);
                if (slice == r) mine[g] = sum;
            }
        const bool runs = time_of(step) < length;
        const int after = 1 - step % 2;
        const unsigned stamp = step + 1;
        if (advances) {
            if (runs) own.advance(x, mine);
            const u64 letter = (u64)stamp << 32 | __float_as_uint(own.hidden);
            if (PARTS == 1) states[after][slice][unit] = own.hidden;
            EACH(z, PARTS > 1 ? PARTS : 0)
                *(volatile u64 *)in_block(&mail[after][slice * HIDDEN + unit], z) = letter;
            a.y[time_of(step) * all + place] = runs ? own.hidden : 0;
        }
        for (int i = threadIdx.x; PARTS > 1 && i < letters; i += BLOCK) {
            u64 letter;
            while ((letter = *(volatile u64 *)&mail[after][i]) >> 32 != stamp) keep_waiting();
            states[after][i / HIDDEN][i % HIDDEN] = __int_as_float((unsigned)letter);
        }
        __syncthreads();
    }
    if (PARTS > 1) leave_cluster();
    if (!advances) return;
    a.y[a.steps * all + place] = own.hidden;
    if (GATES == 4) a.y[(a.steps + 1) * all + place] = own.cell;
}
