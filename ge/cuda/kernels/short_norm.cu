// The same norms on rows that fit the registers of one warp: PACKS packs of V elements a lane.
struct Args {
    const T *x, *gamma, *beta;
    T *y;
    i64 rows, length;
    double epsilon;
};

KERNEL(32 * WARPS) {
    await_inputs();
    const i64 row = (i64)blockIdx.x * WARPS + threadIdx.x / 32;
    if (row >= a.rows) return;
    const int length = a.length, first = threadIdx.x % 32 * V;
#define FOR_PACKS                                                                                  \
    _Pragma("unroll") for (int p = 0, at = first; p < PACKS; p++, at += 32 * V) if (at < length)
#define FOR_ITEMS _Pragma("unroll") for (int i = 0; i < V; i++)
    Pack<T, V> x[PACKS], gamma[PACKS], beta[PACKS];
    FOR_PACKS {
        x[p] = load<V>(a.x + row * length + at);
        if (a.gamma) gamma[p] = load<V>(a.gamma + at);
        if (a.beta) beta[p] = load<V>(a.beta + at);
    }
    float mean = 0, squares = 0;
    if (!RMS) {
        FOR_PACKS FOR_ITEMS mean += x[p].at[i];
        mean = sum_of_lanes(mean) / length;
    }
    FOR_PACKS FOR_ITEMS squares += (x[p].at[i] - mean) * (x[p].at[i] - mean);
    const float factor = 1 / sqrtf(sum_of_lanes(squares) / length + (float)a.epsilon);
    FOR_PACKS {
        FOR_ITEMS {
            float y = (x[p].at[i] - mean) * factor;
            if (a.gamma) y *= gamma[p].at[i];
            if (a.beta) y += beta[p].at[i];
            x[p].at[i] = T(y);
        }
        store(a.y + row * length + at, x[p]);
    }
}
