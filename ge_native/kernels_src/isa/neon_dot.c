/* The integer leaves for NEON with the dot products of Armv8.2. */
#define DOT_PRODUCTS
#include "neon.c"
