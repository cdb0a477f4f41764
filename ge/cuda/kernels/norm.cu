// LayerNorm, or with RMS RMSNorm, on rows of any length.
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
    X mean = 0, squares = 0;
    if (!RMS) {
        FOR_LINE(i) mean += a.x[line.at(i)];
        mean = line.sum(mean) / a.lines.length;
    }
    FOR_LINE(i) {
        const X x = a.x[line.at(i)] - mean;
        squares += x * x;
    }
    const X factor = 1 / sqrt(line.sum(squares) / a.lines.length + (X)a.epsilon);
    FOR_LINE(i) {
        X y = (a.x[line.at(i)] - mean) * factor;
        if (a.gamma) y *= a.gamma[i];
        if (a.beta) y += a.beta[i];
        a.y[line.at(i)] = T(y);
    }
}
