/* The integer leaves for AVX2 with AVX-VNNI. */
#include "../isa.h"

#if HAS_AVX2_VNNI
#define DOT_PRODUCTS
#include "avx2.c"
#endif
