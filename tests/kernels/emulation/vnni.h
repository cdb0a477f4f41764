/* VNNI's intrinsics from Intel's definitions, for vectors of any width. */
#define EMULATED
#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#define DOTS(sum, a, b, Left, Right)                                                               \
    ({                                                                                             \
        __auto_type total = (sum);                                                                 \
        __auto_type first = (a);                                                                   \
        __auto_type second = (b);                                                                  \
        uint32_t sums[sizeof total / 4];                                                           \
        Left left[sizeof total / sizeof(Left)];                                                    \
        Right right[sizeof total / sizeof(Right)];                                                 \
        memcpy(sums, &total, sizeof sums);                                                         \
        memcpy(left, &first, sizeof left);                                                         \
        memcpy(right, &second, sizeof right);                                                      \
        for (size_t i = 0; i < sizeof left / sizeof *left; i++)                                    \
            sums[i * sizeof *left / 4] += (uint32_t)(left[i] * right[i]);                          \
        memcpy(&total, sums, sizeof total);                                                        \
        total;                                                                                     \
    })

#undef _mm512_dpbusd_epi32
#undef _mm512_dpwssd_epi32
#define _mm512_dpbusd_epi32(sum, a, b) DOTS(sum, a, b, uint8_t, int8_t)
#define _mm512_dpwssd_epi32(sum, a, b) DOTS(sum, a, b, int16_t, int16_t)
#define _mm256_dpbusd_avx_epi32 _mm512_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32 _mm512_dpwssd_epi32
