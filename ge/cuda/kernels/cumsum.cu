// Each lane sums one stretch of a line, and then writes it after the sum of the earlier ones.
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
    X *mine = (X *)shared_memory() + threadIdx.x, total = 0;
    for (i64 i = first; i < end; i++) total += a.x[at(i)];
    *mine = total;
    __syncthreads();
    total = 0;
    for (int back = line.lane; back; back--) total += mine[-back * line.spacing];
    for (i64 i = first; i < end; i++) {
        const X before = total;
        total += a.x[at(i)];
        a.y[at(i)] = T(a.exclusive ? before : total);
    }
}
