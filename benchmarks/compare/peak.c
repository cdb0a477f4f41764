/* Multiply-adds from registers alone, at the host's widest vectors: what no kernel can exceed. */
#if defined(__AVX512F__)
enum { LANES = 16, SUMS = 16 };
#elif defined(__AVX__)
enum { LANES = 8, SUMS = 12 };
#elif defined(__aarch64__)
enum { LANES = 4, SUMS = 24 };
#else
enum { LANES = 4, SUMS = 12 };
#endif

typedef float vec __attribute__((vector_size(LANES * sizeof(float))));

float spend(long flops, float factor) {
    vec sums[SUMS], total = {0};
    for (int i = 0; i < SUMS; i++) sums[i] = total + (float)i;
    for (long rounds = flops / (2 * LANES * SUMS); rounds; rounds--) {
#pragma GCC unroll 24
        for (int i = 0; i < SUMS; i++) sums[i] = sums[i] * factor + factor;
    }
    for (int i = 0; i < SUMS; i++) total += sums[i];
    for (int lane = 1; lane < LANES; lane++) total[0] += total[lane];
    return total[0];
}
