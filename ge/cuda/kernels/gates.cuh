// What an RNN, a GRU and an LSTM, which have 1, 3 and 4 GATES, make of one hidden unit in a step.
#pragma once

// What a kernel's args begin with.
struct Layer {
    const T *x, *weights, *state;
    const int *lengths;
    const T *extra;
    T *y;
    Fault *fault;
    u64 tag;
};

DEVICE T clipped(T x) { return minimum(maximum(x, -CLIP), CLIP); }
DEVICE T first(T x) { return FIRST; }
DEVICE T second(T x) { return SECOND; }
DEVICE T third(T x) { return THIRD; }

struct Unit {
    T hidden, cell;  // a GRU's cell is its state after the reset gate
    T extra[3] = {}; // a GRU's bias of the candidate's sum, or an LSTM's peepholes
    bool has_extra;

    DEVICE Unit(const T *rows, i64 size, i64 unit) : has_extra(rows) {
        EACH(i, GATES == 4 ? 3 : GATES / 3)
            if (rows) extra[i] = rows[i * size + unit];
    }

    // From each gate's input, and its sum over the previous state.
    DEVICE void advance(const T *x, const T *sums) {
        if constexpr (GATES == 1) {
            hidden = first(clipped(x[0] + sums[0]));
        } else if constexpr (GATES == 3) {
            const T update = first(clipped(x[0] + sums[0])), reset = first(clipped(x[1] + sums[1]));
            const T recurrent = (sums[2] + extra[0]) * (RESETS_FIRST ? 1 : reset);
            cell = reset * hidden;
            hidden = (1 - update) * second(clipped(x[2] + recurrent)) + update * hidden;
        } else {
            const auto gate = [&](int i) {
                return first(clipped(x[i] + sums[i] + (has_extra ? extra[i] * cell : 0)));
            };
            const T enter = gate(0), forget = INPUT_FORGET ? 1 - enter : gate(2);
            cell = forget * cell + enter * second(clipped(x[3] + sums[3]));
            hidden = gate(1) * third(cell);
        }
    }
};
