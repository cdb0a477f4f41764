// Softmax or its LOGARITHM, on lines of any length, in packs of V elements that lie along them.
#include "exponentials.cuh"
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
    X peak = -INF;
    line.each_pack<V>(a.x, [&](i64, Pack<T, V> x) {
        EACH(j, V) peak = maximum<X>(peak, x.at[j]);
    });
    peak = line.across(peak, [](X x, X y) { return maximum(x, y); });
    Exponentials sums = {};
    line.each_pack<V>(a.x, [&](i64, Pack<T, V> x) {
        EACH(j, V) sums.add(x.at[j] - peak);
    });
    sums = line.across(sums, [](Exponentials x, Exponentials y) {
        return Exponentials{x.rest + y.rest, x.peaks + y.peaks};
    });
    const X total = sums.total();
    line.each_pack<V>(a.x, [&](i64 i, Pack<T, V> x) {
        EACH(j, V) x.at[j] = softened(x.at[j] - peak, total);
        store(a.y + line.at(i) * V, x);
    });
}
