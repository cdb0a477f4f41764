/* The transpose that AVX2 and AVX-512 share. A larger square would leave more shapes too thin. */
#define SQUARE 8

INLINE void transpose_square(const float *x, int64_t x_stride, float *y, int64_t y_stride) {
    UNROLLED for (int half = 0; half < SQUARE; half += 4) {
        __m256 r[4];
        EACH(i, 4)
            r[i] = _mm256_loadu2_m128(x + (i + 4) * x_stride + half, x + i * x_stride + half);
        __m256 low01 = _mm256_shuffle_ps(r[0], r[1], 0x44);
        __m256 low23 = _mm256_shuffle_ps(r[2], r[3], 0x44);
        __m256 high01 = _mm256_shuffle_ps(r[0], r[1], 0xEE);
        __m256 high23 = _mm256_shuffle_ps(r[2], r[3], 0xEE);
        _mm256_storeu_ps(y + half * y_stride, _mm256_shuffle_ps(low01, low23, 0x88));
        _mm256_storeu_ps(y + (half + 1) * y_stride, _mm256_shuffle_ps(low01, low23, 0xDD));
        _mm256_storeu_ps(y + (half + 2) * y_stride, _mm256_shuffle_ps(high01, high23, 0x88));
        _mm256_storeu_ps(y + (half + 3) * y_stride, _mm256_shuffle_ps(high01, high23, 0xDD));
    }
}
