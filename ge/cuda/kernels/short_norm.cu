// LayerNorm, or with RMS RMSNorm, on short rows.
#include "short_rows.cuh"

struct Args {
    const T *x, *gamma, *beta;
    T *y;
    i64 rows, length;
    double epsilon;
};

KERNEL(BLOCK) {
    const Row row(a.rows, a.length);
    if (!blockIdx.x) FOR_PACKS {
            if (a.gamma) prefetch(a.gamma + at);
            if (a.beta) prefetch(a.beta + at);
        }
    await_inputs();
    Pack<T, V> x[PACKS], gamma[PACKS], beta[PACKS];
    FOR_PACKS {
        x[p] = load<V>(a.x + row.start + at);
        if (a.gamma) gamma[p] = load<V>(a.gamma + at);
        if (a.beta) beta[p] = load<V>(a.beta + at);
    }
    const float length = (int)a.length;
    float mean = 0, squares = 0;
    if (!RMS) {
        FOR_PACKS FOR_ITEMS mean += x[p].at[i];
        mean = sum_of_lanes<LANES>(mean) / length;
    }
    FOR_PACKS FOR_ITEMS squares += (x[p].at[i] - mean) * (x[p].at[i] - mean);
    const float factor = 1 / sqrtf(sum_of_lanes<LANES>(squares) / length + (float)a.epsilon);
    FOR_PACKS {
        FOR_ITEMS {
            float y = (x[p].at[i] - mean) * factor;
            if (a.gamma) y *= gamma[p].at[i];
            if (a.beta) y += beta[p].at[i];
            x[p].at[i] = T(y);
        }
        store(a.y + row.start + at, x[p]);
    }
}
