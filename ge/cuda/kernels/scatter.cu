// Writes updates[i] to y[indices[i]], in units of T, for the rows from `first_row` to `end_row`.
// Where a row has several updates the last must win, so they first claim their rows.
enum Phase : i64 { FORGET, CLAIM, WRITE }; // a launch apiece

struct Args {
    const Position *indices;
    const T *updates;
    T *y;
    u64 *claims;
    Fault *fault;
    u64 tag;
    Phase phase;
    i64 count, inner, rows, first_row, end_row;
};

KERNEL(THREADS) {
    await_inputs();
    const Index i = thread_number<Index>();
    if (i >= a.count) return;
    Index update = i;
    const Index column = take_digit(update, a.inner);
    const i64 row = a.indices[update];
    if (row < 0 || row >= a.rows) return report(a.fault, a.tag, row);
    if (row < a.first_row || row >= a.end_row) return;
    u64 *claim = a.claims + (row - a.first_row);
    if (a.phase == FORGET)
        *claim = 0;
    else if (a.phase == CLAIM)
        atomicMax(claim, (u64)update);
    else if (*claim == update)
        a.y[row * a.inner + column] = a.updates[i];
}
