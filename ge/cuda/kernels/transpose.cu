// Swaps the innermost axis of x with that of y, by way of a tile in shared memory, so that a warp
// both reads and writes neighbours. The other axes are a batch.
constexpr int SWEEP = THREADS / TILE;

struct Args {
    const T *x;
    T *y;
    i64 offset, rows, columns; // of y's matrices, whose rows are neighbours in x
    i64 y_row, x_column;
    struct {
        i64 size, x, y;
    } batch[RANK];
};

KERNEL(THREADS) {
    await_inputs();
    unsigned block = blockIdx.x;
    const i64 column = (i64)take_digit(block, (a.columns + TILE - 1) / TILE) * TILE;
    const i64 row = (i64)take_digit(block, (a.rows + TILE - 1) / TILE) * TILE;
    const T *x = a.x + a.offset + column * a.x_column + row;
    T *y = a.y + row * a.y_row + column;
#pragma unroll
    for (int axis = RANK - 1; axis >= 0; axis--) {
        const i64 digit = take_digit(block, a.batch[axis].size);
        x += digit * a.batch[axis].x, y += digit * a.batch[axis].y;
    }
    const auto tile = (T(*)[TILE + 1]) shared_memory();
    const int lane = threadIdx.x % TILE, first = threadIdx.x / TILE;
    T items[TILE / SWEEP] = {};
    EACH(step, TILE / SWEEP)
        if (const int i = first + step * SWEEP; column + i < a.columns && row + lane < a.rows)
            items[step] = x[i * a.x_column + lane];
    EACH(step, TILE / SWEEP) tile[first + step * SWEEP][lane] = items[step];
    __syncthreads();
#pragma unroll
    for (int step = 0, i = first; step < TILE / SWEEP; step++, i += SWEEP)
        if (row + i < a.rows && column + lane < a.columns) y[i * a.y_row + lane] = tile[lane][i];
}
