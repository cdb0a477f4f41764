// Running SUMS, or else products. Each lane folds one stretch of a line, and then writes it after
// the total of the earlier ones.
#include "lines.cuh"

struct Args {
    const T *x;
    T *y;
    Lines lines;
    i64 exclusive, reverse;
};

KERNEL(THREADS) {
    await_inputs();
    using X = Wide<T>;
    const Line line(a.lines);
    const i64 share = (line.end + line.lanes - 1) / line.lanes;
    const i64 first = share * line.lane, end = minimum(first + share, line.end);
    const auto at = [&](i64 i) { return line.at(a.reverse ? line.end - 1 - i : i); };
    X *mine = (X *)shared_memory() + threadIdx.x, total = !SUMS;
    const auto take = [&](Wrapping<X> x) { total = SUMS ? total + x : total * x; };
    for (i64 i = first; i < end; i++) take(a.x[at(i)]);
    *mine = total;
    __syncthreads();
    total = !SUMS;
    for (int back = line.lane; back; back--) take(mine[-back * line.spacing]);
    for (i64 i = first; i < end; i++) {
        const X before = total;
        take(a.x[at(i)]);
        a.y[at(i)] = T(a.exclusive ? before : total);
    }
}
