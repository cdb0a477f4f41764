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
    X peak = -INF, total = 0;
    FOR_LINE(i) peak = maximum<X>(peak, a.x[line.at(i)]);
    peak = line.across(peak, [](X x, X y) { return maximum(x, y); });
    FOR_LINE(i) total += exp(a.x[line.at(i)] - peak);
    total = line.sum(total);
    FOR_LINE(i) {
        const X x = a.x[line.at(i)] - peak;
        a.y[line.at(i)] = T(LOGARITHM ? x - log(total) : exp(x) / total);
    }
}
