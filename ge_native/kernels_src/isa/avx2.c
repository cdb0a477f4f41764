/* AVX2 with FMA: 16 registers of 8 floats. */
#ifdef __x86_64__
#include <immintrin.h>

#include "../isa.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

#define ISA_TABLE avx2_isa
#define ISA_NAME "avx2"
#define LANES 8
#define TILE_ROWS 6
#define TILE_VECS 2

#include "../leaves/vec_types.h"

INLINE __m256i first_lanes(int64_t count) {
    return (__m256i)((mask){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count);
}

INLINE vec vec_set(float x) { return _mm256_set1_ps(x); }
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
INLINE vec vec_accumulate(vec sum, vec a, vec b) {
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
}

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

INLINE void vec_load_transposed(const float *x, int64_t stride, vec columns[LANES]) {
    UNROLLED for (int half = 0; half < LANES; half += 4) {
        vec r[4];
        EACH(i, 4) r[i] = _mm256_loadu2_m128(x + (i + 4) * stride + half, x + i * stride + half);
        vec low01 = _mm256_shuffle_ps(r[0], r[1], 0x44),
            high01 = _mm256_shuffle_ps(r[0], r[1], 0xEE);
        vec low23 = _mm256_shuffle_ps(r[2], r[3], 0x44),
            high23 = _mm256_shuffle_ps(r[2], r[3], 0xEE);
        columns[half] = _mm256_shuffle_ps(low01, low23, 0x88);
        columns[half + 1] = _mm256_shuffle_ps(low01, low23, 0xDD);
        columns[half + 2] = _mm256_shuffle_ps(high01, high23, 0x88);
        columns[half + 3] = _mm256_shuffle_ps(high01, high23, 0xDD);
    }
}

#include "../leaves/table.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
