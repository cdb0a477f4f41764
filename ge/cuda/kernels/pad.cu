// A thread writes V neighbours of the last axis, each from x or else the fill value.
struct Args {
    const T *x, *fill;
    T *y;
    i64 count;
    struct {
        i64 size, before, own_size, stride;
    } axis[RANK];
};

KERNEL(THREADS) {
    await_inputs();
    const Index first = thread_number<Index>() * V;
    if (first >= a.count) return;
    Index position = first;
    const auto last = a.axis[RANK - 1];
    const i64 column = (i64)take_digit(position, last.size) - last.before;
    i64 at = 0;
    bool inside = true;
#pragma unroll
    for (int i = RANK - 2; i >= 0; i--) {
        const i64 digit = (i64)take_digit(position, a.axis[i].size) - a.axis[i].before;
        inside &= (u64)digit < (u64)a.axis[i].own_size;
        at += digit * a.axis[i].stride;
    }
    Pack<T, V> y;
#pragma unroll
    for (int i = 0; i < V; i++)
        y.at[i] = inside && (u64)(column + i) < (u64)last.own_size ? a.x[at + column + i] : *a.fill;
    store(a.y + first, y);
}
