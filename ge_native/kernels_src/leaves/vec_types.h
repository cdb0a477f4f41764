/* The leaves are written once, over vectors of any width, and compiled by each file in isa/.
 *
 * Such a file defines LANES (which divides PANEL), TILE_ROWS (at most 6) and TILE_VECS (the
 * product's register tile), ISA_TABLE and ISA_NAME. It includes this header, supplies the
 * primitives below and then includes table.h. Arithmetic and comparisons are the compiler's.
 *
 *     vec_set(x), vec_fma(a, b, c), vec_select(mask, a, b), vec_sqrt, vec_floor, vec_round
 *     vec_accumulate(sum, a, b)         vec_fma(a, b, sum), with the sum kept in its register
 *     vec_min(a, b), vec_max(a, b)      b if either is NaN
 *     vec_load_part(p, n)               the first n < LANES lanes, and zeros
 *     vec_store_part(p, x, n)           likewise; neither touches memory beyond them
 *     vec_swap(x, distance)             lane i gets lane i ^ distance
 *     vec_load_transposed(p, stride, columns)    a square of LANES rows
 */

/* Loops over constant counts, unrolled so that the arrays they index become registers. */
#define UNROLLED _Pragma("GCC unroll 32")
#define EACH(i, count) UNROLLED for (int i = 0; i < (count); i++)
#define EACH_HALVING(distance) UNROLLED for (int distance = LANES / 2; distance; distance /= 2)

typedef float vec __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t mask __attribute__((vector_size(LANES * sizeof(float))));
typedef uint32_t bits __attribute__((vector_size(LANES * sizeof(float))));
typedef float unaligned_vec __attribute__((vector_size(LANES * sizeof(float)), aligned(4)));

INLINE vec vec_load(const float *p) { return *(const unaligned_vec *)p; }
INLINE void vec_store(float *p, vec x) { *(unaligned_vec *)p = x; }
