#include "lines.cuh"

struct Args {
    const T *x;
    T *y;
    Lines lines;
};

KERNEL(THREADS) {
    await_inputs();
    using X = Wide<T>;
    Line line(a.lines);
    struct Sums {
        X rest, peaks;
    } sums = {};
    X peak = -INF;
    FOR_LINE(i) peak = maximum<X>(peak, a.x[line.at(i)]);
    peak = line.across(peak, [](X x, X y) { return maximum(x, y); });
    FOR_LINE(i) {
        const X x = a.x[line.at(i)] - peak;
        // For a logarithm, the peak's own 1 stays out of the sum, where it would swallow the rest.
        if (LOGARITHM && x == 0)
            sums.peaks += 1;
        else
            sums.rest += exp(x);
    }
    sums =
        line.across(sums, [](Sums x, Sums y) { return Sums{x.rest + y.rest, x.peaks + y.peaks}; });
    const X total = LOGARITHM ? log1p(sums.rest + (sums.peaks - 1)) : sums.rest;
    FOR_LINE(i) {
        const X x = a.x[line.at(i)] - peak;
        a.y[line.at(i)] = T(LOGARITHM ? x - total : exp(x) / total);
    }
}
