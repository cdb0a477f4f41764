/* The leaves are written once, over vectors of any width, and compiled by each file in isa/.
 *
 * Such a file defines ISA_TABLE, INTEGER_TABLE, LANES (which divides PANEL), and the product's
 * register tile: TILE_ROWS (at most 6) by TILE_VECS. Up to WIDE_ROWS rows take WIDE_VECS(rows)
 * instead, to keep enough sums in flight. Both widths are whole panels, of at most 8 vectors and
 * MAX_TILE_COLS.
 * A sparse product keeps a row of SPARSE_PANELS in registers and SPARSE_DEPTH (32 or 64) such rows
 * in L1, and takes over where less than SPARSE_DENSITY of its left operand is nonzero.
 * An integer tile is INTEGER_ROWS by a panel, or by INTEGER_PANELS if that is defined, for which
 * pairs must not saturate. isa.h explains PAIR_COST.
 * With DOT_PRODUCTS defined, a file is compiled again, for an extension's INTEGER_TABLE alone.
 * The file includes this header, supplies the primitives below and then includes table.h.
 * Arithmetic and comparisons are the compiler's.
 *
 *     vec_set(x), vec_fma(a, b, c), vec_select(mask, a, b), vec_sqrt, vec_floor, vec_round
 *     vec_accumulate(sum, a, b)         sum + a * b for a scalar a; the sum stays in its register
 *     vec_accumulate_lanes(sum, a, b)   the same for a vector a
 *     vec_accumulate_from(sum, a, p)    the same, rounded alike, for a vector a and b at p
 *     vec_accumulate_quads(sum, a, b)   sum + a lane's four products of a's unsigned and b's signed
 *                                       bytes. If PAIRS_SATURATE, each two are summed in 16 bits.
 *                                       a's bytes count from LEVEL_SHIFT
 *     vec_accumulate_pairs(sum, a, b)   sum + a lane's two products of int16
 *     vec_nonzero_bits(x)               bit i is set unless lane i equals 0
 *     vec_min(a, b), vec_max(a, b)      b if either is NaN
 *     vec_load_part(p, n)               the first n < LANES lanes, and zeros
 *     vec_store_part(p, x, n)           likewise; neither touches memory beyond them
 *     vec_load_half(p)                  LANES float16 values, widened
 *     vec_store_half(p, x)              the reverse, rounded to the nearest even
 *     vec_swap(x, distance)             lane i gets lane i ^ distance
 *     transpose_square(x, x_stride, y, y_stride)    SQUARE rows and columns
 *
 * If PAIRS_SATURATE, it also supplies those of isa/avx_bytes.h, and:
 *
 *     pair_sums(a, b)                   each two of those products of bytes, as a saturated int16
 *     vec_accumulate_shorts(sum, x)     sum + x, as int16 that wrap
 *     vec_sum_pairs(x)                  the sum of a lane's two int16
 *     any_negative_short(x)
 */

/* Loops over constant counts, unrolled so that the arrays they index become registers. */
#ifdef __clang__ /* given a count, it decides before inlining has made the loop's a constant */
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif
#define EACH(i, count) UNROLLED for (int i = 0; i < (count); i++)
#define EACH_HALVING(distance)                                                                     \
    _Pragma("GCC unroll 4") for (int distance = LANES / 2; distance; distance /= 2)

/* Hides where a pointer came from. Otherwise the compiler derives an offset for every load of an
 * unrolled loop, and runs out of registers to keep them in. */
#define OPAQUE(pointer) __asm__("" : "+r"(pointer))

enum { PANEL_VECS = PANEL / LANES };

typedef float vec __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t mask __attribute__((vector_size(LANES * sizeof(float))));
typedef uint32_t bits __attribute__((vector_size(LANES * sizeof(float))));
typedef uint16_t pairs __attribute__((vector_size(LANES * sizeof(float))));
typedef int16_t signed_pairs __attribute__((vector_size(LANES * sizeof(float))));
typedef float unaligned_vec __attribute__((vector_size(LANES * sizeof(float)), aligned(4)));

INLINE vec vec_load(const float *p) { return *(const unaligned_vec *)p; }
INLINE void vec_store(float *p, vec x) { *(unaligned_vec *)p = x; }

/* The even or the odd bytes, widened with their signs. */
INLINE pairs signed_bytes(bits quads, const bool odd) {
    return (pairs)((signed_pairs)(odd ? (pairs)quads : (pairs)quads << 8) >> 8);
}
