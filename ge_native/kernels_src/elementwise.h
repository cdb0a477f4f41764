/* The plan of an elementwise program: made by elementwise_tiling.c, run by elementwise.c. */
#ifndef GE_KERNELS_ELEMENTWISE_H
#define GE_KERNELS_ELEMENTWISE_H

#include "tiling.h"

enum {
    MAX_INPUTS = 8,
    MAX_INSTRUCTIONS = 32,
    CHUNK = 512, /* floats that go through the program together, if it needs its slots */
};

/* How an input's elements follow y's. */
typedef enum {
    ACCESS_DENSE,
    ACCESS_PERIODIC, /* repeats within a chunk, as a bias does: written out once for each stretch */
    ACCESS_STRIDED,
} Access;

typedef struct {
    Access access;
    int64_t period;
    int64_t strides[MAX_RANK];
} ElementInput;

typedef struct {
    uint8_t op, dtype, item_size;
    uint8_t a, b, c;
    uint8_t slot;
    bool b_repeats; /* all its elements are equal */
    bool is_spread; /* y or a later instruction needs it as an array, even if it repeats */
    uint8_t link;   /* a LinkKind, for which a is x */
    bool goes_on;   /* only the next link reads it, and so it is never stored */
    union {
        int64_t int64;
        int32_t int32;
        int16_t int16;
        int8_t int8;
        float float32;
        bool boolean;
    } constant;
} Instruction;

typedef struct {
    int64_t count, chunk;
    int64_t stretch; /* of y, such as one image, within which no periodic input changes */
    uint32_t rank, length;
    bool by_rows; /* chunks end with the rows of y, so that strided inputs are read in place */
    bool has_halves;
    int64_t dims[MAX_RANK]; /* of y, merged as far as the inputs allow */
    ElementInput inputs[MAX_INPUTS];
    Instruction program[];
} ElementwisePlan;

#endif
