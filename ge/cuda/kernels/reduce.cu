// Folds each line with COMBINE(x, y), from START, and ends with FINISH(x, length).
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
    const auto combine = [](X x, X y) -> X { return COMBINE; };
    X x = START;
    FOR_LINE(i) x = combine(x, a.x[line.at(i)]);
    x = line.across(x, combine);
    const i64 length = a.lines.length;
    if (line.concludes()) a.y[line.number] = T(FINISH);
}
