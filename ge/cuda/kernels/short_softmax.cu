// Softmax or its LOGARITHM, on short rows. A NaN is no peak, but spoils the sum.
#include "exponentials.cuh"
#include "short_rows.cuh"

struct Args {
    const T *x;
    T *y;
    i64 rows, length;
};

KERNEL(BLOCK) {
    const Row row(a.rows, a.length);
    await_inputs();
    Pack<T, V> x[PACKS];
    FOR_PACKS x[p] = load<V>(a.x + row.start + at);
    float peak = -INF;
    FOR_PACKS FOR_ITEMS peak = fmaxf(peak, x[p].at[i]);
    peak = max_of_lanes<LANES>(peak);
    Exponentials sums = {};
    FOR_PACKS FOR_ITEMS sums.add(x[p].at[i] - peak);
    sums = {sum_of_lanes<LANES>(sums.rest), LOGARITHM ? sum_of_lanes<LANES>(sums.peaks) : 0};
    const float total = sums.total();
    FOR_PACKS {
        FOR_ITEMS x[p].at[i] = softened(x[p].at[i] - peak, total);
        store(a.y + row.start + at, x[p]);
    }
}
