// What all kernels share. Each takes one `Args`: its addresses, then its sizes, 8 bytes apiece.
// Names in capitals, the element type T and the Index type are defined for each compile.
#pragma once
#include "hardware.cuh"

using i64 = long long;
using u64 = unsigned long long;

constexpr int THREADS = 256; // of a block, unless its kernel says otherwise
constexpr unsigned ALL_LANES = 0xffffffffu;
#define INF __int_as_float(0x7f800000)
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

struct half {
    unsigned short bits;
    half() = default;
    DEVICE explicit half(float x) : bits(float_to_half(x)) {}
    DEVICE operator float() const { return half_to_float(bits); }
};

// The type in which an element is computed.
template <class Stored> struct Widen {
    using type = Stored;
};
template <> struct Widen<half> {
    using type = float;
};
template <class Stored> using Wide = typename Widen<Stored>::type;

// The type of a sum or a product that may overflow. Integers must wrap, and NVRTC assumes that
// signed ones never do.
template <class X> struct Wrap {
    using type = u64;
};
template <> struct Wrap<float> {
    using type = float;
};
template <> struct Wrap<double> {
    using type = double;
};
template <class X> using Wrapping = typename Wrap<X>::type;

// NVRTC would fuse a plain product with a sum after it, and x * x - y * y would miss 0 for x = y.
DEVICE float rounded_product(float x, float y) { return __fmul_rn(x, y); }
DEVICE double rounded_product(double x, double y) { return __dmul_rn(x, y); }

// Elements that move in one instruction, or in a few of 16 bytes.
template <class Item, int N> struct alignas(sizeof(Item) * N < 16 ? sizeof(Item) * N : 16) Pack {
    Item at[N];
};

// Halves stay in pairs. Otherwise NVRTC would take a pack apart as soon as it may have been loaded,
// and so wait for each load before it starts the next.
template <int N> struct Pairs {
    unsigned words[N / 2];

    struct Half {
        unsigned &word;
        int shift;

        DEVICE operator float() const { return half_to_float(word >> shift); }
        DEVICE void operator=(half x) {
            word = (word & 0xffff0000u >> shift) | (unsigned)x.bits << shift;
        }
    };

    DEVICE Half operator[](int i) { return {words[i / 2], i % 2 * 16}; }
    DEVICE float operator[](int i) const { return half_to_float(words[i / 2] >> i % 2 * 16); }
};

template <int N> struct alignas(N < 8 ? 2 * N : 16) Pack<half, N> {
    Pairs<N> at;
};
template <> struct Pack<half, 1> {
    half at[1];
};

template <int N, class Item> DEVICE Pack<Item, N> load(const Item *from) {
    return *reinterpret_cast<const Pack<Item, N> *>(from);
}

template <int N, class Item> DEVICE void store(Item *to, const Pack<Item, N> &pack) {
    *reinterpret_cast<Pack<Item, N> *>(to) = pack;
}

// Calls take(i, the pack at x + i * pitch) for i in range(first, end, step). Memory is busy only if
// each thread asks for several before it waits for one.
template <int N, class Item, class Take>
DEVICE void for_packs(const Item *x, i64 pitch, i64 first, i64 end, i64 step, Take take) {
    constexpr int AT_ONCE = sizeof(Item) * N < 16 ? 8 : 4;
    for (i64 i = first; i < end; i += AT_ONCE * step) {
        Pack<Item, N> packs[AT_ONCE];
        EACH(j, AT_ONCE)
            if (i + j * step < end) packs[j] = load<N>(x + i * pitch + j * (step * pitch));
        EACH(j, AT_ONCE)
            if (i + j * step < end) take(i + j * step, packs[j]);
    }
}

template <class Number> DEVICE Number thread_number() {
    return (Number)blockIdx.x * THREADS + threadIdx.x;
}

// Takes the lowest digit, in the given base, off a number.
template <class Number> DEVICE Number take_digit(Number &number, i64 base) {
    const Number digit = number % (Number)base;
    number /= (Number)base;
    return digit;
}

// A base with its reciprocal, which divides the numbers below 2^31 in a few instructions.
struct Divisor {
    i64 value;
    unsigned factor, shift;
};

DEVICE u64 take_digit(u64 &number, const Divisor &base) { return take_digit(number, base.value); }

DEVICE unsigned take_digit(unsigned &number, const Divisor &base) {
    const unsigned whole = number;
    number = (unsigned)((u64)(2 * whole) * base.factor >> 32) >> base.shift;
    return whole - number * (unsigned)base.value;
}

// Unlike fmax and fmin, these keep a NaN.
template <class X> DEVICE X maximum(X x, X y) { return x > y || x != x ? x : y; }
template <class X> DEVICE X minimum(X x, X y) { return x < y || x != x ? x : y; }

template <class X> DEVICE X sigmoid(X x) { return 1 / (1 + exp(-x)); }

// Over the lanes of a run of `lanes` that lie a multiple of `apart` from this one.
template <int lanes = 32, int apart = 1> DEVICE float sum_of_lanes(float x) {
    for (int step = apart; step < lanes; step *= 2) x += __shfl_xor_sync(ALL_LANES, x, step);
    return x;
}

template <int lanes = 32, int apart = 1> DEVICE float max_of_lanes(float x) {
    for (int step = apart; step < lanes; step *= 2)
        x = fmaxf(x, __shfl_xor_sync(ALL_LANES, x, step));
    return x;
}

// How a kernel fails its task: the host reads this record after the run.
struct Fault {
    u64 tag;
    i64 value;
};

DEVICE void report(volatile Fault *fault, u64 tag, i64 value) {
    fault->value = value;
    fault->tag = tag;
    fence_for_host();
}
