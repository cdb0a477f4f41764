/* AVX-512: 32 registers of 16 floats. A tile has 24 sums, from 6 rows and 4 panels.
 *
 * Tests define EMULATED and supply the intrinsics themselves, so that any host runs this. */
#ifdef __x86_64__
#include "../isa.h"

#ifndef EMULATED
#include <immintrin.h>
#endif

#include "target.h"

#ifdef DOT_PRODUCTS
BEGIN_TARGET("avx512f,avx512dq,avx512bw,avx512vl,fma,avx512vnni")
#define INTEGER_TABLE avx512_vnni_integers
#define INTEGER_ROWS 8
#define INTEGER_PANELS 2
#define PAIR_COST 2.4
#define PAIRS_SATURATE false
#else
BEGIN_TARGET("avx512f,avx512dq,avx512bw,avx512vl,fma")
#define INTEGER_TABLE avx512_integers
#define INTEGER_ROWS 4
#define PAIR_COST 1
#define PAIRS_SATURATE true
#endif

#define ISA_TABLE avx512_isa
#define LANES 16
#define TILE_ROWS 6
#define TILE_VECS 4
#define WIDE_ROWS 0
#define WIDE_VECS(rows) TILE_VECS
#define SPARSE_PANELS 8
#define SPARSE_DEPTH 64
#define SPARSE_DENSITY 0.55f
#define LEVEL_SHIFT 0

#include "../leaves/vec_types.h"
#include "avx_square.h"

INLINE __mmask16 first_lanes(int64_t count) { return (__mmask16)((1u << count) - 1); }

INLINE vec vec_set(float x) { return _mm512_set1_ps(x); }
INLINE vec vec_load_half(const void *p) { return _mm512_cvtph_ps(_mm256_loadu_si256(p)); }
INLINE void vec_store_half(void *p, vec x) {
    _mm256_storeu_si256(p, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
INLINE vec vec_load_part(const float *p, int64_t n) {
    return _mm512_maskz_loadu_ps(first_lanes(n), p);
}
INLINE void vec_store_part(float *p, vec x, int64_t n) {
    _mm512_mask_storeu_ps(p, first_lanes(n), x);
}

INLINE vec vec_fma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }

/* Assembly for the same reason as in avx2.c: with the intrinsic, gcc spills sums. */
INLINE vec vec_accumulate_lanes(vec sum, vec a, vec b) {
#ifdef EMULATED
    return vec_fma(a, b, sum);
#else
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#endif
}

INLINE vec vec_accumulate(vec sum, float a, vec b) {
    return vec_accumulate_lanes(sum, vec_set(a), b);
}

INLINE vec vec_accumulate_from(vec sum, vec a, const float *b) {
    return vec_fma(a, vec_load(b), sum);
}

#ifdef DOT_PRODUCTS
INLINE bits vec_accumulate_quads(bits sum, bits a, bits b) {
    return (bits)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
}

INLINE bits vec_accumulate_pairs(bits sum, bits a, bits b) {
    return (bits)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
}
#else
#define X86(name) _mm512_##name
typedef __m512i Words;
#include "avx_bytes.h"

INLINE bool any_negative_short(pairs x) { return _mm512_movepi16_mask((__m512i)x); }

INLINE pairs pair_sums(bits a, bits b) {
    return (pairs)_mm512_maddubs_epi16((__m512i)a, (__m512i)b);
}

INLINE bits vec_sum_pairs(bits x) {
    return (bits)_mm512_madd_epi16((__m512i)x, _mm512_set1_epi16(1));
}

INLINE bits vec_accumulate_quads(bits sum, bits a, bits b) {
    return sum + vec_sum_pairs((bits)pair_sums(a, b));
}

INLINE pairs vec_accumulate_shorts(pairs sum, pairs x) { return sum + x; }

INLINE bits vec_accumulate_pairs(bits sum, bits a, bits b) {
    return sum + (bits)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}
#endif

INLINE uint32_t vec_nonzero_bits(vec x) {
    return (uint16_t)~_mm512_cmp_ps_mask(x, vec_set(0), _CMP_EQ_OQ);
}

INLINE vec vec_min(vec a, vec b) { return _mm512_min_ps(a, b); }
INLINE vec vec_max(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec vec_select(mask m, vec a, vec b) { return (vec)((m & (mask)a) | (~m & (mask)b)); }
INLINE vec vec_sqrt(vec x) { return _mm512_sqrt_ps(x); }
INLINE vec vec_floor(vec x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF); }
INLINE vec vec_round(vec x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT); }

INLINE vec vec_swap(vec x, const int distance) {
    mask lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return _mm512_permutexvar_ps((__m512i)(lanes ^ distance), x);
}

#include "../leaves/table.h"

END_TARGET
#endif
