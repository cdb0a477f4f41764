/* AVX2 with FMA and F16C: 16 registers of 8 floats. */
#ifdef __x86_64__
#include <immintrin.h>

#include "../isa.h"
#include "target.h"

#ifdef DOT_PRODUCTS
BEGIN_TARGET("avx2,fma,f16c,avxvnni")
#define INTEGER_TABLE avx2_vnni_integers
#define INTEGER_ROWS 6
#define PAIR_COST 2
#define PAIRS_SATURATE false
#else
BEGIN_TARGET("avx2,fma,f16c")
#define INTEGER_TABLE avx2_integers
#define INTEGER_ROWS 4
#define PAIR_COST 1
#define PAIRS_SATURATE true
#endif

#define ISA_TABLE avx2_isa
#define LANES 8
#define TILE_ROWS 6
#define TILE_VECS 2
#define WIDE_ROWS 3
#define WIDE_VECS(rows) ((rows) == 1 ? 8 : 4)
#define SPARSE_PANELS 6
#define SPARSE_DEPTH 64
#define SPARSE_DENSITY 0.6f
#define LEVEL_SHIFT 0

#include "../leaves/vec_types.h"
#include "avx_square.h"

INLINE __m256i first_lanes(int64_t count) {
    return (__m256i)((mask){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count);
}

INLINE vec vec_set(float x) { return _mm256_set1_ps(x); }
INLINE vec vec_load_half(const void *p) { return _mm256_cvtph_ps(_mm_loadu_si128(p)); }
INLINE void vec_store_half(void *p, vec x) {
    _mm_storeu_si128(p, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
INLINE vec vec_load_part(const float *p, int64_t n) {
    return _mm256_maskload_ps(p, first_lanes(n));
}

/* Masked stores are microcoded on AMD cores. */
INLINE void vec_store_part(float *p, vec x, int64_t n) {
    __m128 rest = _mm256_castps256_ps128(x);
    if (n & 4) {
        _mm_storeu_ps(p, rest);
        rest = _mm256_extractf128_ps(x, 1);
    }
    if (n & 2) {
        _mm_storeu_si64(p + (n & 4), _mm_castps_si128(rest));
        rest = _mm_movehl_ps(rest, rest);
    }
    if (n & 1) _mm_store_ss(p + (n & 6), rest);
}

INLINE vec vec_fma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }

/* Left to choose among the three forms of FMA, gcc moves sums about and ends up spilling one. */
INLINE vec vec_accumulate_lanes(vec sum, vec a, vec b) {
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
}

INLINE vec vec_accumulate(vec sum, float a, vec b) {
    return vec_accumulate_lanes(sum, vec_set(a), b);
}

INLINE vec vec_accumulate_from(vec sum, vec a, const float *b) {
    __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "m"(*(const unaligned_vec *)b));
    return sum;
}

#ifdef DOT_PRODUCTS
INLINE bits vec_accumulate_quads(bits sum, bits a, bits b) {
    return (bits)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)a, (__m256i)b);
}

INLINE bits vec_accumulate_pairs(bits sum, bits a, bits b) {
    return (bits)_mm256_dpwssd_avx_epi32((__m256i)sum, (__m256i)a, (__m256i)b);
}
#else
#define X86(name) _mm256_##name
typedef __m256i Words;
#include "avx_bytes.h"

INLINE bool any_negative_short(pairs x) { return _mm256_movemask_epi8((__m256i)x) & 0xAAAAAAAA; }

/* Assembly for the same reason, and so that the products do not pile up in registers. */
INLINE bits vec_accumulate_quads(bits sum, bits a, bits b) {
    bits products;
    __asm__ volatile("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
                     : "+x"(sum), "=&x"(products)
                     : "x"(a), "x"(b), "x"(_mm256_set1_epi16(1)));
    return sum;
}

INLINE bits vec_accumulate_pairs(bits sum, bits a, bits b) {
    bits products;
    __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                     : "+x"(sum), "=&x"(products)
                     : "x"(a), "x"(b));
    return sum;
}

INLINE pairs pair_sums(bits a, bits b) {
    pairs sums;
    __asm__ volatile("vpmaddubsw %2, %1, %0" : "=x"(sums) : "x"(a), "x"(b));
    return sums;
}

INLINE pairs vec_accumulate_shorts(pairs sum, pairs x) {
    __asm__ volatile("vpaddw %1, %0, %0" : "+x"(sum) : "x"(x));
    return sum;
}

INLINE bits vec_sum_pairs(bits x) {
    return (bits)_mm256_madd_epi16((__m256i)x, _mm256_set1_epi16(1));
}
#endif

INLINE uint32_t vec_nonzero_bits(vec x) { return _mm256_movemask_ps((vec)(x != 0)); }
INLINE vec vec_min(vec a, vec b) { return _mm256_min_ps(a, b); }
INLINE vec vec_max(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec vec_select(mask m, vec a, vec b) { return _mm256_blendv_ps(b, a, (vec)m); }
INLINE vec vec_sqrt(vec x) { return _mm256_sqrt_ps(x); }
INLINE vec vec_floor(vec x) { return _mm256_floor_ps(x); }
INLINE vec vec_round(vec x) {
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

INLINE vec vec_swap(vec x, const int distance) {
    if (distance == 4) return _mm256_permute2f128_ps(x, x, 1);
    return distance == 2 ? _mm256_permute_ps(x, 0x4E) : _mm256_permute_ps(x, 0xB1);
}

#include "../leaves/table.h"

END_TARGET
#endif
