/* AVX-512's intrinsics from SIMDe, and from Intel's definitions those that SIMDe 0.7 lacks. */
#define EMULATED
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>

#ifndef __mmask16
#define __mmask16 simde__mmask16
#endif

#ifndef _mm512_maskz_loadu_ps
#define _mm512_maskz_loadu_ps masked_load
static __attribute__((noinline)) simde__m512 masked_load(simde__mmask16 lanes, const float *p) {
    float values[16];
    for (int i = 0; i < 16; i++) values[i] = lanes >> i & 1 ? p[i] : 0;
    return simde_mm512_loadu_ps(values);
}
#endif

#ifndef _mm512_mask_storeu_ps
#define _mm512_mask_storeu_ps masked_store
static __attribute__((noinline)) void masked_store(float *p, simde__mmask16 lanes, simde__m512 x) {
    float values[16];
    simde_mm512_storeu_ps(values, x);
    for (int i = 0; i < 16; i++)
        if (lanes >> i & 1) p[i] = values[i];
}
#endif

#undef _mm512_cvtps_ph /* clang has its own as a macro */
#define _mm512_cvtps_ph(x, rounding) narrow_to_nearest(x)
static inline simde__m256i narrow_to_nearest(simde__m512 x) {
    float values[16];
    simde_mm512_storeu_ps(values, x);
    return simde_mm256_set_m128i(
        simde_mm256_cvtps_ph(simde_mm256_loadu_ps(values + 8), SIMDE_MM_FROUND_TO_NEAREST_INT),
        simde_mm256_cvtps_ph(simde_mm256_loadu_ps(values), SIMDE_MM_FROUND_TO_NEAREST_INT));
}

#ifndef _mm512_cvtph_ps
#define _mm512_cvtph_ps widen
static inline simde__m512 widen(simde__m256i x) {
    float values[16];
    simde_mm256_storeu_ps(values, simde_mm256_cvtph_ps(simde_mm256_extracti128_si256(x, 0)));
    simde_mm256_storeu_ps(values + 8, simde_mm256_cvtph_ps(simde_mm256_extracti128_si256(x, 1)));
    return simde_mm512_loadu_ps(values);
}
#endif

/* SIMDe 0.7 gives this alias the arguments of the masked form. */
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
