// The sum that a softmax, or with LOGARITHM its logarithm, makes of a line less its peak.
#pragma once

struct Exponentials {
    // For a logarithm, the peak's own 1 stays out of the sum, where it would swallow the rest.
    Wide<T> rest, peaks;

    DEVICE void add(Wide<T> x) {
        if (LOGARITHM && x == 0)
            peaks += 1;
        else
            rest += exp(x);
    }

    DEVICE Wide<T> total() const { return LOGARITHM ? log1p(rest + (peaks - 1)) : 1 / rest; }
};

DEVICE T softened(Wide<T> x, Wide<T> total) { return T(LOGARITHM ? x - total : exp(x) * total); }
