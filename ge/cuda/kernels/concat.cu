// Copies each part, as `rows` runs of units of T, into its columns of the result. The parts' blocks
// follow each other.
struct Args {
    const T *x[PARTS];
    T *y;
    i64 rows, width;
    struct {
        i64 first_block, start;
        Divisor width;
    } part[PARTS];
};

KERNEL(THREADS) {
    int own = 0;
    EACH(i, PARTS - 1) own += blockIdx.x >= (unsigned)a.part[i + 1].first_block;
    const auto &part = a.part[own];
    const Index i = (Index)(blockIdx.x - part.first_block) * THREADS + threadIdx.x;
    await_inputs();
    if (i >= a.rows * part.width.value) return;
    Index row = i;
    const Index column = take_digit(row, part.width);
    a.y[row * a.width + part.start + column] = a.x[own][i];
}
