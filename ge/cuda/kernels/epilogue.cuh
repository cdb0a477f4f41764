// The end of every product: y = ACTIVATION(x), where x is the sum with bias and residual.
#pragma once

// Each function is for N neighbouring results, at `channel` of their row and `at` in y. A kernel
// that fetches the addends before it sums need not wait for them afterwards.
struct Product {
    const T *x, *weights, *bias, *residual;
    T *y;

    template <int N> DEVICE Pack<T, N> biases(i64 channel) const {
        return bias ? load<N>(bias + channel) : Pack<T, N>{};
    }

    template <int N> DEVICE Pack<T, N> residuals(i64 at) const {
        return residual ? load<N>(residual + at) : Pack<T, N>{};
    }

    template <int N>
    DEVICE void finish(const Wide<T> *sums, Pack<T, N> biases, Pack<T, N> residuals, i64 at) const {
        using X = Wide<T>;
        Pack<T, N> results;
        EACH(i, N) {
            X x = sums[i];
            if (bias) x += biases.at[i];
            if (residual) x += residuals.at[i];
            results.at[i] = T(ACTIVATION);
        }
        store(y + at, results);
    }

    template <int N> DEVICE void finish(const Wide<T> *sums, i64 channel, i64 at) const {
        finish(sums, biases<N>(channel), residuals<N>(at), at);
    }
};
