// x is [outer, size, inner] and y [outer, picks, inner], in units of T. There is an index for each
// pick or, with BY_ELEMENT, for each element of y.
struct Args {
    const T *x;
    const Position *indices;
    T *y;
    Fault *fault;
    u64 tag;
    i64 count, size, picks, inner, lowest;
};

KERNEL(THREADS) {
    await_inputs();
    const Index i = thread_number<Index>();
    if (i >= a.count) return;
    Index outer = i;
    const Index column = take_digit(outer, a.inner), pick = take_digit(outer, a.picks);
    const i64 index = a.indices[BY_ELEMENT ? i : pick];
    if (index < a.lowest || index >= a.size) return report(a.fault, a.tag, index);
    a.y[i] = a.x[(outer * a.size + (index < 0 ? index + a.size : index)) * a.inner + column];
}
