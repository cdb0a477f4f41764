/* The compiler's generic vectors of 4 floats, which every target has: SSE2, NEON or scalar code. */
#include "../isa.h"

#define ISA_TABLE portable_isa
#define ISA_NAME "portable"
#define LANES 4
#ifdef __aarch64__ /* 32 registers */
#define TILE_ROWS 6
#else
#define TILE_ROWS 3
#endif
#define TILE_VECS 4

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
INLINE vec vec_accumulate(vec sum, vec a, vec b) { return a * b + sum; }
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

INLINE void vec_load_transposed(const float *x, int64_t stride, vec columns[LANES]) {
    vec a = vec_load(x), b = vec_load(x + stride);
    vec c = vec_load(x + 2 * stride), d = vec_load(x + 3 * stride);
    EACH(i, LANES) columns[i] = (vec){a[i], b[i], c[i], d[i]};
}

#include "../leaves/table.h"
