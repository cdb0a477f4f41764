// The epilogue that a library could not apply itself, in place on its result.
#include "epilogue.cuh"

struct Args {
    Product product;
    i64 count, channels;
};

KERNEL(THREADS) {
    await_inputs();
    const Index first = thread_number<Index>() * V;
    if (first >= a.count) return;
    const auto y = load<V>(a.product.y + first);
    Wide<T> sums[V];
    for (int i = 0; i < V; i++) sums[i] = y.at[i];
    a.product.finish<V>(sums, first % (Index)a.channels, first);
}
