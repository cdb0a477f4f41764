/* NEON, which every aarch64 core has: 32 registers of 4 floats. A tile has 24 sums. */
#ifdef __aarch64__
#include <arm_neon.h>

#include "target.h"

#if defined(DOT_PRODUCTS) && defined(__clang__)
BEGIN_TARGET("dotprod")
#elif defined(DOT_PRODUCTS) /* which replaces the build's own target, so it precedes all helpers */
BEGIN_TARGET("arch=armv8.2-a+dotprod")
#endif

#include "../isa.h"

#ifdef DOT_PRODUCTS
#define INTEGER_TABLE neon_dot_integers
#define PAIR_COST 8
#define LEVEL_SHIFT 128
#else
#define INTEGER_TABLE neon_integers
#define PAIR_COST 1.5
#define LEVEL_SHIFT 0
#endif

#define ISA_TABLE neon_isa
#define LANES 4
#define TILE_ROWS 6
#define TILE_VECS 4
#define WIDE_ROWS 2
#define WIDE_VECS(rows) 8
#define SPARSE_PANELS 4
#define SPARSE_DEPTH 64
#define SPARSE_DENSITY 0.4f
#define PAIRS_SATURATE false
#define INTEGER_ROWS 4
#define SQUARE 4

#include "../leaves/vec_types.h"

INLINE vec vec_set(float x) { return vdupq_n_f32(x); }
INLINE vec vec_load_half(const void *p) { return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(p))); }
INLINE void vec_store_half(void *p, vec x) { vst1_u8(p, vreinterpret_u8_f16(vcvt_f16_f32(x))); }

INLINE vec vec_load_part(const float *p, int64_t n) {
    return (vec){n > 0 ? p[0] : 0, n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, 0};
}

INLINE void vec_store_part(float *p, vec x, int64_t n) {
    if (n > 0) p[0] = x[0];
    if (n > 1) p[1] = x[1];
    if (n > 2) p[2] = x[2];
}

INLINE vec vec_fma(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }

/* By element, since a load that broadcasts would take a turn of the units that multiply. */
INLINE vec vec_accumulate(vec sum, float a, vec b) {
    __asm__ volatile("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sum) : "w"(b), "w"(a));
    return sum;
}

INLINE vec vec_accumulate_lanes(vec sum, vec a, vec b) { return vec_fma(a, b, sum); }
INLINE vec vec_accumulate_from(vec sum, vec a, const float *b) {
    return vec_fma(a, vec_load(b), sum);
}

#ifdef DOT_PRODUCTS
/* Both operands are signed. Older compilers have the intrinsic only for a whole file. */
INLINE bits vec_accumulate_quads(bits sum, bits a, bits b) {
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a ^ 0x80808080u), "w"(b));
    return sum;
}
#else
/* One product of an unsigned and a signed byte fits 16 bits. */
INLINE bits vec_accumulate_quads(bits sum, bits a, bits b) {
    int16x8_t even = (int16x8_t)signed_bytes(b, false), odd = (int16x8_t)signed_bytes(b, true);
    int32x4_t total = vpadalq_s16((int32x4_t)sum, even * (int16x8_t)((uint16x8_t)a & 0xFF));
    return (bits)vpadalq_s16(total, odd * (int16x8_t)((uint16x8_t)a >> 8));
}
#endif

INLINE bits vec_accumulate_pairs(bits sum, bits a, bits b) {
    int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
    return sum + (bits)vpaddq_s32(low, vmull_high_s16((int16x8_t)a, (int16x8_t)b));
}

INLINE uint32_t vec_nonzero_bits(vec x) {
    return vaddvq_u32((uint32x4_t)((x != 0) & (mask){1, 2, 4, 8}));
}

INLINE vec vec_select(mask m, vec a, vec b) { return vbslq_f32((uint32x4_t)m, a, b); }
/* Neither fmin nor fminnm gives b for a NaN on either side. */
INLINE vec vec_min(vec a, vec b) { return vec_select(a < b, a, b); }
INLINE vec vec_max(vec a, vec b) { return vec_select(a > b, a, b); }
INLINE vec vec_sqrt(vec x) { return vsqrtq_f32(x); }
INLINE vec vec_floor(vec x) { return vrndmq_f32(x); }
INLINE vec vec_round(vec x) { return vrndnq_f32(x); }

INLINE vec vec_swap(vec x, const int distance) {
    return distance == 2 ? vextq_f32(x, x, 2) : vrev64q_f32(x);
}

INLINE void transpose_square(const float *x, int64_t x_stride, float *y, int64_t y_stride) {
    float32x4x2_t even = vzipq_f32(vec_load(x), vec_load(x + 2 * x_stride));
    float32x4x2_t odd = vzipq_f32(vec_load(x + x_stride), vec_load(x + 3 * x_stride));
    EACH(half, 2) {
        vec_store(y + 2 * half * y_stride, vzip1q_f32(even.val[half], odd.val[half]));
        vec_store(y + (2 * half + 1) * y_stride, vzip2q_f32(even.val[half], odd.val[half]));
    }
}

#include "../leaves/table.h"

#ifdef DOT_PRODUCTS
END_TARGET
#endif
#endif
