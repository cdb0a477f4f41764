/* The compiler's generic vectors of 4 floats, which every target has: SSE2, NEON or scalar code. */
#include "../isa.h"

#define ISA_TABLE portable_isa
#define INTEGER_TABLE portable_integers
#define LANES 4
#define TILE_ROWS 3
#define TILE_VECS 4
#define WIDE_ROWS 1
#define WIDE_VECS(rows) 8
#define SPARSE_PANELS 3
#define SPARSE_DEPTH 64
#define SPARSE_DENSITY 0.6f
#define PAIRS_SATURATE false
#define INTEGER_ROWS 4
#define PAIR_COST 2
#define LEVEL_SHIFT 0
#define SQUARE 4

#include "../leaves/vec_types.h"

INLINE vec vec_set(float x) { return (vec){x, x, x, x}; }

INLINE vec vec_load_part(const float *p, int64_t n) {
    return (vec){n > 0 ? p[0] : 0, n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, 0};
}

INLINE void vec_store_part(float *p, vec x, int64_t n) {
    if (n > 0) p[0] = x[0];
    if (n > 1) p[1] = x[1];
    if (n > 2) p[2] = x[2];
}

INLINE vec vec_fma(vec a, vec b, vec c) { return a * b + c; }
INLINE vec vec_accumulate(vec sum, float a, vec b) { return a * b + sum; }
INLINE vec vec_accumulate_lanes(vec sum, vec a, vec b) { return a * b + sum; }
INLINE vec vec_accumulate_from(vec sum, vec a, const float *b) { return a * vec_load(b) + sum; }

/* One product of an unsigned and a signed byte fits 16 bits. */
INLINE bits vec_accumulate_quads(bits sum, bits a, bits b) {
    pairs even = signed_bytes(b, false) * ((pairs)a & 0xFF);
    pairs odd = signed_bytes(b, true) * ((pairs)a >> 8);
    mask low = ((mask)((bits)even << 16) >> 16) + ((mask)((bits)odd << 16) >> 16);
    return sum + (bits)(low + ((mask)even >> 16) + ((mask)odd >> 16));
}

INLINE bits vec_accumulate_pairs(bits sum, bits a, bits b) {
    mask low = ((mask)(a << 16) >> 16) * ((mask)(b << 16) >> 16);
    return sum + (bits)low + (bits)(((mask)a >> 16) * ((mask)b >> 16));
}

INLINE uint32_t vec_nonzero_bits(vec x) {
    mask each = (x != 0) & (mask){1, 2, 4, 8};
    return each[0] | each[1] | each[2] | each[3];
}

INLINE vec vec_select(mask m, vec a, vec b) { return (vec)((m & (mask)a) | (~m & (mask)b)); }
INLINE vec vec_min(vec a, vec b) { return vec_select(a < b, a, b); }
INLINE vec vec_max(vec a, vec b) { return vec_select(a > b, a, b); }
INLINE vec vec_sqrt(vec x) { return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }
INLINE vec vec_round(vec x) { return (vec){rintf(x[0]), rintf(x[1]), rintf(x[2]), rintf(x[3])}; }
INLINE vec vec_floor(vec x) {
    return (vec){floorf(x[0]), floorf(x[1]), floorf(x[2]), floorf(x[3])};
}

INLINE vec vec_swap(vec x, const int distance) {
    return (vec){x[distance], x[1 ^ distance], x[2 ^ distance], x[3 ^ distance]};
}

INLINE vec vec_load_half(const void *p) {
    uint16_t __attribute__((vector_size(LANES * sizeof(uint16_t)))) stored;
    memcpy(&stored, p, sizeof stored);
    mask half = __builtin_convertvector(stored, mask), size = half & 0x7FFF;
    mask normal = (size << 13) + ((127 - 15) << 23), not_finite = (size >= 0x7C00) & 0x7F800000;
    vec subnormal = __builtin_convertvector(size, vec) * 0x1p-24f;
    vec magnitude = vec_select(size < 0x400, subnormal, (vec)(normal | not_finite));
    return (vec)((bits)magnitude | (bits)(half ^ size) << 16);
}

INLINE void vec_store_half(void *p, vec x) {
    typedef uint16_t halves __attribute__((vector_size(LANES * sizeof(uint16_t))));
    mask size = (mask)x & 0x7FFFFFFF;
    mask normal = (mask)(((bits)size + 0xFFF + ((bits)size >> 13 & 1)) >> 13) - ((127 - 15) << 10);
    mask subnormal = (mask)((vec)size + 0.5f) - (mask)vec_set(0.5f); /* the addition rounds */
    mask not_finite = 0x7C00 | ((x != x) & 0x200);
    vec chosen = vec_select(size < (127 - 14) << 23, (vec)subnormal, (vec)normal);
    chosen = vec_select(size < (127 + 16) << 23, chosen, (vec)not_finite);
    halves narrow = __builtin_convertvector((bits)chosen | ((bits)x >> 16 & 0x8000), halves);
    memcpy(p, &narrow, sizeof narrow);
}

INLINE void transpose_square(const float *x, int64_t x_stride, float *y, int64_t y_stride) {
    vec a = vec_load(x), b = vec_load(x + x_stride);
    vec c = vec_load(x + 2 * x_stride), d = vec_load(x + 3 * x_stride);
    EACH(i, SQUARE) vec_store(y + i * y_stride, (vec){a[i], b[i], c[i], d[i]});
}

#include "../leaves/table.h"
