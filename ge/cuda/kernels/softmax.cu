#include "lines.cuh"

struct Args {
    const T *x;
    T *y;
    Lines lines;
};

KERNEL(THREADS) {
    await_inputs();
    using X = Wide<T>;
    const Line line(a.lines);
    X peak = -INF, total = 0, peaks = 0;
    FOR_LINE(i) peak = maximum<X>(peak, a.x[line.at(i)]);
    peak = line.across(peak, [](X x, X y) { return maximum(x, y); });
    FOR_LINE(i) {
        const X x = a.x[line.at(i)] - peak;
        // For a logarithm, the peak's own 1 stays out of the sum, where it would swallow the rest.
        if (LOGARITHM && x == 0) peaks += 1;
        else total += exp(x);
    }
    total = line.sum(total);
    if (LOGARITHM) total = log1p(total + (line.sum(peaks) - 1));
    FOR_LINE(i) {
        const X x = a.x[line.at(i)] - peak;
        a.y[line.at(i)] = T(LOGARITHM ? x - total : exp(x) / total);
    }
}
