/* Bytes and int16 in AVX2 and AVX-512, for the leaves that work around saturating pairs.
 * The file that includes this defines X86(name) for its intrinsics, and Words as their type. */

#define BYTEWISE(name, a, b) X86(name)((Words)(a), (Words)(b))

/* These take signed values, and give unsigned ones. */
INLINE bits byte_sizes(bits x) { return (bits)X86(abs_epi8)((Words)x); }
INLINE pairs short_sizes(pairs x) { return (pairs)X86(abs_epi16)((Words)x); }

/* The rest are unsigned. Halves are rounded up. */
INLINE bits halve_bytes(bits x) { return (bits)BYTEWISE(avg_epu8, x, (bits){0}); }
INLINE bits max_bytes(bits a, bits b) { return (bits)BYTEWISE(max_epu8, a, b); }
INLINE bits byte_distances(bits a, bits b) {
    return (bits)BYTEWISE(subs_epu8, a, b) | (bits)BYTEWISE(subs_epu8, b, a);
}
INLINE pairs max_shorts(pairs a, pairs b) { return (pairs)BYTEWISE(max_epu16, a, b); }
INLINE pairs add_saturating(pairs a, pairs b) { return (pairs)BYTEWISE(adds_epu16, a, b); }
