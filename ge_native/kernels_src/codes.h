/* Numbers that appear in params. Saved models hold them, so each list only grows at its end. */
#ifndef GE_KERNELS_CODES_H
#define GE_KERNELS_CODES_H

enum { DT_FLOAT, DT_FLOAT16, DT_INT8, DT_INT32, DT_UINT8, DT_INT16 = 6, DT_UINT16 };
enum { DT_INT64 = 9, DT_DOUBLE = 11, DT_BOOL };

typedef enum {
    ACT_NONE,
    ACT_CLIP,       /* between alpha and beta */
    ACT_LEAKY_RELU, /* slope alpha */
    ACT_GELU,
    ACT_GELU_TANH,
    ACT_SIGMOID,
    ACT_TANH,
    ACT_SWISH,        /* x * sigmoid(alpha * x) */
    ACT_HARD_SIGMOID, /* clip(alpha * x + beta, 0, 1) */
    ACT_HARD_SWISH,   /* x * clip(alpha * x + beta, 0, 1) */
    ACT_ROUND_CLIP,   /* clip(round(x), alpha, beta), and alpha for NaN */
    ACT_COUNT
} ActivationKind;

typedef enum {
    REDUCE_SUM,
    REDUCE_MEAN,
    REDUCE_MAX,
    REDUCE_MIN,
    REDUCE_PROD,
    REDUCE_COUNT
} Reduction;

typedef enum {
    OP_INPUT,
    OP_CONST,
    OP_INDEX,
    OP_CAST,
    OP_ADD,
    OP_SUB,
    OP_MUL,
    OP_DIV,
    OP_POW,
    OP_MIN,
    OP_MAX,
    OP_NEG,
    OP_ABS,
    OP_SQRT,
    OP_RECIPROCAL,
    OP_EXP,
    OP_LOG,
    OP_ERF,
    OP_SIN,
    OP_COS,
    OP_FLOOR,
    OP_CEIL,
    OP_ROUND,
    OP_EQUAL,
    OP_LESS,
    OP_LESS_EQUAL,
    OP_AND,
    OP_OR,
    OP_XOR,
    OP_NOT,
    OP_IS_NAN,
    OP_SELECT,
    OP_ACTIVATION,
    OP_ATAN,
    OP_ASIN,
    OP_ACOS,
    OP_MOD, /* with the sign of a */
    OP_SHIFT_LEFT,
    OP_SHIFT_RIGHT,
    OP_SIGN,
    OP_COUNT
} ElementOp;

#endif
