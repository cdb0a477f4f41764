// One step of a recurrent layer of any size. A block takes UNITS hidden units of ROWS sequences,
// and its threads share out the sums over the previous state.
//
// All state lives in the result: a step reads the row that the step before wrote, and the rows of
// the last state hold the LSTM's cell, or the GRU's reset state, until the end.
#include "gates.cuh"

enum Phase : i64 { RESET, STEP, END }; // a launch apiece

constexpr int SLICES = THREADS / UNITS;

struct Args : Layer {
    Phase phase;
    i64 time, steps, batch, hidden, reverse;
};

struct Sequence {
    i64 length;
    bool running;
    const T *hidden, *cell; // before this step
    T *last_hidden, *last_cell;

    DEVICE Sequence(const Args &a, i64 number) : length(a.lengths ? a.lengths[number] : a.steps) {
        const i64 own = number * a.hidden, all = a.batch * a.hidden;
        const i64 end = maximum<i64>(minimum(length, a.steps), 0);
        const i64 before = a.phase == END ? (a.reverse ? 0 : end - 1) : a.time + 2 * a.reverse - 1;
        const bool begun = 0 <= before && before < end;
        running = a.time < end;
        last_hidden = a.y + a.steps * all + own, last_cell = last_hidden + all;
        hidden = begun ? a.y + before * all + own : a.state + own;
        cell = begun ? last_cell : a.state + all + own;
    }
};

KERNEL(THREADS) {
    await_inputs();
    i64 block = blockIdx.x;
    const int column = threadIdx.x % UNITS, slice = threadIdx.x / UNITS;
    const i64 unit = take_digit(block, (a.hidden + UNITS - 1) / UNITS) * UNITS + column;
    auto parts = (T(*)[ROWS][GATES][UNITS])shared_memory();

    if (a.phase != END && unit < a.hidden) {
        const T *states[ROWS], *for_candidates[ROWS];
        for (int r = 0; r < ROWS; r++) {
            const Sequence s(a, minimum(block * ROWS + r, a.batch - 1));
            states[r] = s.hidden;
            for_candidates[r] = RESETS_FIRST && a.phase == STEP ? s.last_hidden : s.hidden;
        }
        T sums[ROWS][GATES] = {};
#pragma unroll 4
        for (i64 k = slice; k < a.hidden; k += SLICES)
            for (int g = 0; g < GATES; g++) {
                const T weight = a.weights[(k * GATES + g) * a.hidden + unit];
                for (int r = 0; r < ROWS; r++)
                    sums[r][g] += (RESETS_FIRST && g == 2 ? for_candidates : states)[r][k] * weight;
            }
        for (int r = 0; r < ROWS; r++)
            for (int g = 0; g < GATES; g++) parts[slice][r][g][column] = sums[r][g];
    }
    __syncthreads();

    const i64 number = block * ROWS + slice;
    if (slice >= ROWS || number >= a.batch || unit >= a.hidden) return;
    const Sequence s(a, number);
    if (a.phase == END) {
        if (s.length < 0 || s.length > a.steps) report(a.fault, a.tag, s.length);
        s.last_hidden[unit] = s.hidden[unit];
        if (GATES == 4) s.last_cell[unit] = s.cell[unit];
        return;
    }
    const i64 row = a.time * a.batch + number;
    T x[GATES], sums[GATES] = {};
    for (int g = 0; g < GATES; g++) {
        x[g] = a.x[(row * GATES + g) * a.hidden + unit];
        for (int i = 0; i < SLICES; i++) sums[g] += parts[i][slice][g][column];
    }
    Unit own(a.extra, a.hidden, unit);
    own.hidden = s.hidden[unit];
    if (GATES == 4) own.cell = s.cell[unit];
    own.advance(x, sums);
    if (a.phase == RESET)
        s.last_hidden[unit] = s.running ? own.cell : 0;
    else
        a.y[row * a.hidden + unit] = s.running ? own.hidden : 0;
    if (GATES == 4 && s.running) s.last_cell[unit] = own.cell;
}
