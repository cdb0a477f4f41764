// The end of every product: y = ACTIVATION(x), where x is the sum with bias and residual.
#pragma once

struct Product {
    const T *x, *weights, *bias, *residual;
    T *y;

    // Finishes N neighbouring results, at `channel` of their row and `at` in y.
    template <int N> DEVICE void finish(const Wide<T> *sums, i64 channel, i64 at) const {
        using X = Wide<T>;
        Pack<T, N> biases, residuals, results;
        if (bias) biases = load<N>(bias + channel);
        if (residual) residuals = load<N>(residual + at);
#pragma unroll
        for (int i = 0; i < N; i++) {
            X x = sums[i];
            if (bias) x += biases.at[i];
            if (residual) x += residuals.at[i];
            results.at[i] = T(ACTIVATION);
        }
        store(y + at, results);
    }
};
