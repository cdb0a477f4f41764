// x is [outer, size, inner] and y [outer, picks, inner], in units of T. There is an index for each
// pick or, with BY_ELEMENT, for each element of y. A thread moves V units.
struct Args {
    const T *x;
    const Position *indices;
    T *y;
    Fault *fault;
    u64 tag;
    i64 count, size, lowest;
    Divisor picks, inner;
};

KERNEL(THREADS) {
    await_inputs();
    const Index first = (Index)blockIdx.x * (THREADS * V) + threadIdx.x;
    T units[V];
    bool is_bad = false;
    i64 bad;
    EACH(j, V) {
        const Index i = minimum<Index>(first + j * THREADS, a.count - 1);
        Index outer = i;
        const Index column = take_digit(outer, a.inner), pick = take_digit(outer, a.picks);
        const i64 index = a.indices[BY_ELEMENT ? i : pick];
        if (index < a.lowest || index >= a.size)
            is_bad = true, bad = index;
        else
            units[j] = a.x[(outer * a.size + (index < 0 ? index + a.size : index)) * a.inner.value +
                           column];
    }
    if (is_bad) return report(a.fault, a.tag, bad);
    EACH(j, V)
        if (first + j * THREADS < a.count) a.y[first + j * THREADS] = units[j];
}
