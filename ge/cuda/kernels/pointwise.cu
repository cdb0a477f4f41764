// A formula of strided inputs, for V neighbouring results a thread. Broadcasts, slices and
// transposes are strides, with a formula that does nothing.
struct Args {
    const void *x[INPUTS];
    T *y;
    i64 count, offset, size[RANK], stride[INPUTS][RANK];
};

// Integer division as the references define it: by 0 it gives 0, and it never traps.
template <class X> DEVICE bool is_minus_one(X x) { return x < 0 && x == X(-1); }
template <class X> DEVICE X quotient(X x, X y) {
    return !y ? 0 : is_minus_one(y) ? -(u64)x : x / y;
}
template <class X> DEVICE X rest(X x, X y) { return !y || is_minus_one(y) ? 0 : x % y; }
template <class X> DEVICE X floored(X rest, X y) {
    return rest && (rest < 0) != (y < 0) ? rest + y : rest;
}

template <class X> DEVICE X power(X x, X y) {
    if (y < 0) return x == 1 || is_minus_one(x) ? (y & 1 ? x : 1) : 0;
    u64 result = 1;
    for (u64 factor = x; y; y >>= 1, factor *= factor) result *= y & 1 ? factor : 1;
    return result;
}

template <class Item, bool moves> DEVICE Pack<Item, V> fetch(const void *x, i64 at) {
    if (moves) return load<V>((const Item *)x + at);
    Pack<Item, V> pack;
    for (int i = 0; i < V; i++) pack.at[i] = ((const Item *)x)[at];
    return pack;
}

KERNEL(THREADS) {
    await_inputs();
    const Index first = thread_number<Index>() * V;
    if (first >= a.count) return;
    i64 at[INPUTS] = {a.offset};
    Index position = first;
#pragma unroll
    for (int axis = RANK - 1; axis >= 0; axis--) {
        const Index digit = axis ? take_digit(position, a.size[axis]) : position;
#pragma unroll
        for (int i = 0; i < INPUTS; i++) at[i] += (i64)digit * a.stride[i][axis];
    }
    FETCH_INPUTS
    Pack<T, V> y;
#pragma unroll
    for (int lane = 0; lane < V; lane++) {
        FORMULA
    }
    store(a.y + first, y);
}
