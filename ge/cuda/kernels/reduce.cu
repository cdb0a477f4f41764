// Folds each line with COMBINE(x, y), from START, and ends with FINISH(x, length). It reads packs
// of V elements, which lie ALONG a line, or else belong to V neighbouring lines.
#include "lines.cuh"

struct Args {
    const T *x;
    T *y;
    Lines lines;
};

KERNEL(THREADS) {
    await_inputs();
    using X = Wide<T>;
    constexpr int LINES = ALONG ? 1 : V;
    Line line(a.lines);
    const auto combine = [](X x, X y) -> X { return COMBINE; };
    Pack<X, LINES> totals;
    EACH(j, LINES) totals.at[j] = START;
    line.each_pack<V>(a.x, [&](i64, Pack<T, V> x) {
        EACH(j, V) totals.at[j % LINES] = combine(totals.at[j % LINES], x.at[j]);
    });
    totals = line.across(totals, [&](Pack<X, LINES> x, Pack<X, LINES> y) {
        EACH(j, LINES) x.at[j] = combine(x.at[j], y.at[j]);
        return x;
    });
    const i64 length = a.lines.length * (V / LINES);
    Pack<T, LINES> y;
    EACH(j, LINES) {
        const X x = totals.at[j];
        y.at[j] = T(FINISH);
    }
    if (line.concludes()) store(a.y + line.number * LINES, y);
}
