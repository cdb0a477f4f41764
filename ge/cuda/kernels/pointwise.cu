// A formula of strided inputs, for V neighbouring results a thread. Broadcasts, slices and
// transposes are strides, with a formula that does nothing. With RAGGED, the last thread has fewer.
struct Args {
    const void *x[INPUTS];
    T *y;
    i64 count;
    Divisor size[RANK];
    struct {
        i64 offset, stride[RANK];
    } view[INPUTS];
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

// Where an input holds the operand of a result. Negative strides wrap around, and back.
DEVICE Index place(const Args &a, int input, Index position) {
    Index at = a.view[input].offset;
#pragma unroll
    for (int axis = RANK - 1; axis >= 0; axis--)
        at += (axis ? take_digit(position, a.size[axis]) : position) *
              (Index)a.view[input].stride[axis];
    return at;
}

enum Walk { SAME, NEIGHBOURS, SCATTERED }; // the V elements of an input that a thread reads

template <class Item, Walk walk> DEVICE Pack<Item, V> fetch(const Args &a, int input, Index first) {
    const Item *x = (const Item *)a.x[input];
    if (walk == NEIGHBOURS) return load<V>(x + place(a, input, first));
    Pack<Item, V> pack;
#pragma unroll
    for (int i = 0; i < V; i++)
        pack.at[i] =
            x[place(a, input, walk == SAME ? first : minimum<Index>(first + i, a.count - 1))];
    return pack;
}

KERNEL(THREADS) {
    await_inputs();
    const Index first = thread_number<Index>() * V;
    if (first >= a.count) return;
    FETCH_INPUTS
    Pack<T, V> y;
#pragma unroll
    for (int lane = 0; lane < V; lane++) {
        FORMULA
    }
    if (!RAGGED || first + V <= a.count) return store(a.y + first, y);
#pragma unroll
    for (int lane = 0; lane < V; lane++)
        if (first + lane < a.count) a.y[first + lane] = T(y.at[lane]);
}
