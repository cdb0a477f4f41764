// The position of each line's first extreme. A NaN beats every number.
#include "lines.cuh"

struct Args {
    const T *x;
    i64 *y;
    Lines lines;
};

struct Entry {
    Wide<T> value;
    i64 position;
};

DEVICE bool beats(Wide<T> x, Wide<T> y) { return y == y && (x != x || (LARGEST ? x > y : x < y)); }

KERNEL(THREADS) {
    await_inputs();
    Line line(a.lines);
    const auto better = [](Entry x, Entry y) {
        const bool second =
            beats(y.value, x.value) || (!beats(x.value, y.value) && y.position < x.position);
        return second ? y : x;
    };
    Entry best = {};
    if (line.end) best.value = a.x[line.at(0)];
    line.each_pack<1>(a.x, [&](i64 i, Pack<T, 1> x) { best = better(best, Entry{x.at[0], i}); });
    best = line.across(best, better);
    if (line.concludes()) a.y[line.number] = best.position;
}
