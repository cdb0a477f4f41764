/* The integer leaves for AVX-512 with VNNI. */
#define DOT_PRODUCTS
#include "avx512.c"
