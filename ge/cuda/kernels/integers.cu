// Integers that follow from the input shapes: a list of COUNT, or else a start and a step.
struct Args {
    T *y;
    i64 count, values[COUNT ? COUNT : 2];
};

KERNEL(THREADS) {
    await_inputs();
    const i64 i = thread_number<i64>();
    if (i < a.count) a.y[i] = T(COUNT ? a.values[i] : a.values[0] + i * a.values[1]);
}
