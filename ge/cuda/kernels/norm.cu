// LayerNorm, or with RMS RMSNorm, on rows of any length, in packs of V elements.
#include "lines.cuh"

struct Args {
    const T *x, *gamma, *beta;
    T *y;
    Lines lines;
    double epsilon;
};

KERNEL(THREADS) {
    await_inputs();
    using X = Wide<T>;
    Line line(a.lines);
    const i64 length = a.lines.length * V;
    X mean = 0, squares = 0;
    if (!RMS) {
        line.each_pack<V>(a.x, [&](i64, Pack<T, V> x) {
            EACH(j, V) mean += x.at[j];
        });
        mean = line.sum(mean) / length;
    }
    line.each_pack<V>(a.x, [&](i64, Pack<T, V> x) {
        EACH(j, V) squares += (x.at[j] - mean) * (x.at[j] - mean);
    });
    const X factor = 1 / sqrt(line.sum(squares) / length + (X)a.epsilon);
    line.each_pack<V>(a.x, [&](i64 i, Pack<T, V> x) {
        Pack<T, V> gamma, beta;
        if (a.gamma) gamma = load<V>(a.gamma + i * V);
        if (a.beta) beta = load<V>(a.beta + i * V);
        EACH(j, V) {
            X y = (x.at[j] - mean) * factor;
            if (a.gamma) y *= gamma.at[j];
            if (a.beta) y += beta.at[j];
            x.at[j] = T(y);
        }
        store(a.y + line.at(i) * V, x);
    });
}
