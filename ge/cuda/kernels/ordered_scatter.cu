// Folds updates[i] into y[indices[i]] with COMBINE(x, y), in the order of i. Atomics would round
// differently in every run. Here a warp owns 32 columns of some rows, and reads all the indices.
constexpr int LOADS = 8;

struct Args {
    const Position *indices;
    const T *updates;
    T *y;
    Fault *fault;
    u64 tag;
    i64 count, inner, rows, owners;
};

// By a hash, so that rows at a regular distance are shared out too.
DEVICE i64 owner_of(i64 row, i64 owners) { return (unsigned)row * 2654435769u * owners >> 32; }

KERNEL(THREADS) {
    await_inputs();
    const int lane = threadIdx.x % 32;
    i64 warp = thread_number<i64>() / 32;
    const i64 owner = take_digit(warp, a.owners), column = 32 * warp + lane;
    if (32 * warp >= a.inner) return;
    for (i64 start = 0; start < a.count; start += 32 * LOADS) {
        i64 rows[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            rows[i] = a.indices[minimum(start + 32 * i + lane, a.count - 1)];
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            const i64 first = start + 32 * i;
            const bool inside = 0 <= rows[i] && rows[i] < a.rows;
            const bool own = first + lane < a.count && owner_of(rows[i], a.owners) == owner;
            if (own && !inside) report(a.fault, a.tag, rows[i]);
            for (unsigned left = __ballot_sync(ALL_LANES, own && inside); left; left &= left - 1) {
                const i64 update = first + __ffs(left) - 1;
                if (column >= a.inner) continue;
                T &target = a.y[a.indices[update] * a.inner + column];
                const Wide<T> x = target, y = a.updates[update * a.inner + column];
                target = T(COMBINE);
            }
        }
    }
}
