// Block row y copies one part, as `rows` runs of units of T, into its columns of the result.
struct Args {
    const T *x[PARTS];
    T *y;
    i64 rows, width;
    struct {
        i64 start, width;
    } part[PARTS];
};

KERNEL(THREADS) {
    await_inputs();
    const auto part = a.part[blockIdx.y];
    const Index i = thread_number<Index>();
    if (i >= a.rows * part.width) return;
    Index row = i;
    const Index column = take_digit(row, part.width);
    a.y[row * a.width + part.start + column] = a.x[blockIdx.y][i];
}
