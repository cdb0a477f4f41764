/* The steps of elementwise programs. Any byte but 0 is a true bool. */

#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed" /* a few of the loops have no vector form */
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

/* y[i] = expression of a[i], b[i] and c[i], as a loop that the compiler vectorises. */
#define MAP(Result, Operand, expression)                                                           \
    do {                                                                                           \
        const Operand *a = step->a, *b __attribute__((unused)) = step->b;                          \
        Result *y = step->y;                                                                       \
        INDEPENDENT for (int64_t i = 0; i < count; i++) y[i] = (expression);                       \
    } while (0)

INLINE vec apply_float_op(const ElementOp op, vec a) {
    switch (op) {
    case OP_RECIPROCAL: return 1 / a;
    case OP_EXP: return vec_exp(a);
    case OP_LOG: return vec_log(a);
    case OP_ERF: return vec_erf(a);
    case OP_ATAN: return vec_atan(a);
    case OP_ASIN: return vec_asin(a);
    case OP_ACOS: return vec_acos(a);
    case OP_FLOOR: return vec_floor(a);
    default: return -vec_floor(-a);
    }
}

INLINE void map_floats(const ElementOp op, const ElementStep *step, int64_t count) {
    const float *a = step->a;
    float *y = step->y;
    int64_t i = 0;
    for (; i + 2 * LANES <= count; i += 2 * LANES) {
        vec first = apply_float_op(op, vec_load(a + i));
        vec second = apply_float_op(op, vec_load(a + i + LANES));
        vec_store(y + i, first);
        vec_store(y + i + LANES, second);
    }
    for (; i < count; i += LANES)
        store_first(y + i, apply_float_op(op, load_first(a + i, count - i)), count - i);
}

/* All elements go through the loop that vectorises. Those that it does not suit are done again. */
static void any_powers(const float *a, const float *b, float *y, int64_t count) {
    enum { PIECE = 128 };
    float powers[PIECE]; /* y may be an operand */
    for (; count > 0; count -= PIECE, a += PIECE, b += PIECE, y += PIECE) {
        int64_t length = min64(count, PIECE);
        int unusual = 0;
        for (int64_t i = 0; i < length; i++) powers[i] = usual_power(a[i], b[i]);
        for (int64_t i = 0; i < length; i++)
            unusual |= !is_usual_power(a[i], b[i]) | (b[i] == 2) | (b[i] == 3);
        for (int64_t i = 0; unusual && i < length; i++) {
            if (b[i] == 2 || b[i] == 3) /* as power_step has them, whatever the shapes */
                powers[i] = b[i] == 2 ? a[i] * a[i] : a[i] * a[i] * a[i];
            else if (!is_usual_power(a[i], b[i]))
                powers[i] = powf(a[i], b[i]);
        }
        memcpy(y, powers, length * sizeof *y);
    }
}

static void power_step(const ElementStep *step, int64_t count) {
    float exponent = step->b_repeats ? *(const float *)step->b : NAN;
    if (exponent == 2)
        MAP(float, float, a[i] * a[i]);
    else if (exponent == 3)
        MAP(float, float, a[i] * a[i] * a[i]);
    else
        any_powers(step->a, step->b, step->y, count);
}

INLINE void sine_step(const ElementStep *step, int64_t count, const double shift) {
    const float *angles = step->a;
    int large = 0;
    for (int64_t i = 0; i < count; i++) large |= fabsf(angles[i]) > SINE_LIMIT;
    if (large)
        MAP(float, float,
            fabsf(a[i]) > SINE_LIMIT ? (shift ? cosf(a[i]) : sinf(a[i]))
                                     : shifted_sine(a[i], shift));
    else
        MAP(float, float, shifted_sine(a[i], shift));
}

/* Float64 finds the whole part of such a quotient, and holds its product with the divisor. */
INLINE bool has_small_quotient(float a, float b) {
    return (fabsf(a) * 0x1p-28f < fabsf(b)) & (fabsf(b) < INFINITY);
}

INLINE float small_remainder(float a, float b) {
    return copysignf((float)(a - (int32_t)((double)a / b) * (double)b), a);
}

static void remainder_step(const ElementStep *step, int64_t count) {
    const float *dividends = step->a, *divisors = step->b;
    int large = 0;
    for (int64_t i = 0; i < count; i++) large |= !has_small_quotient(dividends[i], divisors[i]);
    if (large)
        MAP(float, float,
            has_small_quotient(a[i], b[i]) ? small_remainder(a[i], b[i]) : fmodf(a[i], b[i]));
    else
        MAP(float, float, small_remainder(a[i], b[i]));
}

static void float_step(const ElementStep *step, int64_t count) {
#define CASE(op)                                                                                   \
    case op: map_floats(op, step, count); break
    switch (step->op) {
        CASE(OP_RECIPROCAL);
        CASE(OP_EXP);
        CASE(OP_LOG);
        CASE(OP_ERF);
        CASE(OP_ATAN);
        CASE(OP_ASIN);
        CASE(OP_ACOS);
        CASE(OP_FLOOR);
        CASE(OP_CEIL);
    case OP_POW: power_step(step, count); break;
    case OP_MOD: remainder_step(step, count); break;
    case OP_SIGN: MAP(float, float, fabsf(a[i]) > 0 ? copysignf(1, a[i]) : a[i]); break;
    case OP_SIN: sine_step(step, count, 0); break;
    case OP_COS: sine_step(step, count, 0.5); break;
    case OP_EQUAL: MAP(uint8_t, float, a[i] == b[i]); break;
    case OP_LESS: MAP(uint8_t, float, a[i] < b[i]); break;
    case OP_LESS_EQUAL: MAP(uint8_t, float, a[i] <= b[i]); break;
    default: MAP(uint8_t, float, a[i] != a[i]);
    }
#undef CASE
}

/* Exact for integers of up to 16 bits, and unlike their own division it has a vector form. */
INLINE int32_t narrow_quotient(int32_t a, int32_t b) {
    return (int32_t)((float)a / (float)(b + !b)) & -(b != 0);
}

/* Sums and products are unsigned, so that they wrap. Dividing the lowest value by -1 would trap.
 * A shift by a negative count, or by the width or more, leaves at most the sign. */
#define DEFINE_INTEGER_STEP(name, Int, Unsigned)                                                   \
    static void name(const ElementStep *step, int64_t count) {                                     \
        enum { WIDTH = 8 * sizeof(Int) };                                                          \
        switch (step->op) {                                                                        \
        case OP_ADD: MAP(Unsigned, Unsigned, a[i] + b[i]); break;                                  \
        case OP_SUB: MAP(Unsigned, Unsigned, a[i] - b[i]); break;                                  \
        case OP_MUL: MAP(Unsigned, Unsigned, 1u * a[i] * b[i]); break;                             \
        case OP_DIV:                                                                               \
            if (WIDTH < 32)                                                                        \
                MAP(Int, Int, narrow_quotient(a[i], b[i]));                                        \
            else                                                                                   \
                MAP(Int, Int,                                                                      \
                    b[i] == 0         ? 0                                                          \
                    : b[i] == (Int)~0 ? (Int) - (Unsigned)a[i]                                     \
                                      : a[i] / b[i]);                                              \
            break;                                                                                 \
        case OP_MIN: MAP(Int, Int, a[i] < b[i] ? a[i] : b[i]); break;                              \
        case OP_MAX: MAP(Int, Int, a[i] > b[i] ? a[i] : b[i]); break;                              \
        case OP_NEG: MAP(Unsigned, Unsigned, -a[i]); break;                                        \
        case OP_ABS: MAP(Int, Int, a[i] < 0 ? (Int) - (Unsigned)a[i] : a[i]); break;               \
        case OP_SIGN: MAP(Int, Int, (a[i] > 0) - (a[i] < 0)); break;                               \
        case OP_AND: MAP(Unsigned, Unsigned, a[i] & b[i]); break;                                  \
        case OP_OR: MAP(Unsigned, Unsigned, a[i] | b[i]); break;                                   \
        case OP_XOR: MAP(Unsigned, Unsigned, a[i] ^ b[i]); break;                                  \
        case OP_NOT: MAP(Unsigned, Unsigned, ~a[i]); break;                                        \
        case OP_SHIFT_LEFT:                                                                        \
            MAP(Unsigned, Unsigned, (Unsigned)(a[i] << (b[i] & (WIDTH - 1))) & -(b[i] < WIDTH));   \
            break;                                                                                 \
        case OP_SHIFT_RIGHT:                                                                       \
            MAP(Int, Int, (a[i] >> ((Unsigned)b[i] < WIDTH ? b[i] : WIDTH - 1)));                  \
            break;                                                                                 \
        case OP_EQUAL: MAP(uint8_t, Int, a[i] == b[i]); break;                                     \
        case OP_LESS: MAP(uint8_t, Int, a[i] < b[i]); break;                                       \
        default: MAP(uint8_t, Int, a[i] <= b[i]);                                                  \
        }                                                                                          \
    }
DEFINE_INTEGER_STEP(int8_step, int8_t, uint8_t)
DEFINE_INTEGER_STEP(uint8_step, uint8_t, uint8_t)
DEFINE_INTEGER_STEP(int16_step, int16_t, uint16_t)
DEFINE_INTEGER_STEP(uint16_step, uint16_t, uint16_t)
DEFINE_INTEGER_STEP(int32_step, int32_t, uint32_t)
DEFINE_INTEGER_STEP(int64_step, int64_t, uint64_t)

static void bool_step(const ElementStep *step, int64_t count) {
    switch (step->op) {
    case OP_AND: MAP(uint8_t, uint8_t, (a[i] != 0) & (b[i] != 0)); break;
    case OP_OR: MAP(uint8_t, uint8_t, (a[i] | b[i]) != 0); break;
    case OP_XOR: MAP(uint8_t, uint8_t, !a[i] != !b[i]); break;
    case OP_EQUAL: MAP(uint8_t, uint8_t, !a[i] == !b[i]); break;
    default: MAP(uint8_t, uint8_t, !a[i]);
    }
}

/* Both choices are read first, so that the loop needs no branch. */
#define SELECT(Item)                                                                               \
    do {                                                                                           \
        const uint8_t *condition = step->a;                                                        \
        const Item *b = step->b, *c = step->c;                                                     \
        Item *y = step->y;                                                                         \
        INDEPENDENT for (int64_t i = 0; i < count; i++) {                                          \
            Item yes = b[i], no = c[i];                                                            \
            y[i] = condition[i] ? yes : no;                                                        \
        }                                                                                          \
    } while (0)

static void select_step(const ElementStep *step, int64_t count) {
    switch (step->dtype) {
    case DT_BOOL:
    case DT_INT8:
    case DT_UINT8: SELECT(uint8_t); break;
    case DT_INT16:
    case DT_UINT16: SELECT(uint16_t); break;
    case DT_INT64: SELECT(uint64_t); break;
    default: SELECT(uint32_t);
    }
}

#define CAST_FROM(Operand, value, as_int32, as_int64)                                              \
    switch (step->dtype) {                                                                         \
    case DT_FLOAT: MAP(float, Operand, (float)(value)); break;                                     \
    case DT_INT8:                                                                                  \
    case DT_UINT8: MAP(uint8_t, Operand, (uint8_t)as_int32(value)); break;                         \
    case DT_INT16:                                                                                 \
    case DT_UINT16: MAP(uint16_t, Operand, (uint16_t)as_int32(value)); break;                      \
    case DT_INT32: MAP(int32_t, Operand, as_int32(value)); break;                                  \
    case DT_INT64: MAP(int64_t, Operand, as_int64(value)); break;                                  \
    default: MAP(uint8_t, Operand, a[i] != 0);                                                     \
    }

/* NaN and what is out of range become the lowest value, on every architecture. */
INLINE int32_t truncate32(float x) { return (int32_t)(fabsf(x) < 0x1p31f ? x : -0x1p31f); }
INLINE int64_t truncate64(float x) { return (int64_t)(fabsf(x) < 0x1p63f ? x : -0x1p63f); }

/* Casts between float16 and float32 are links of a chain, which leaves only a copy here. */
static void cast_step(const ElementStep *step, int64_t count) {
    switch (step->operand_dtype) {
    case DT_FLOAT16: MAP(uint16_t, uint16_t, a[i]); break;
    case DT_FLOAT: CAST_FROM(float, a[i], truncate32, truncate64) break;
    case DT_INT8: CAST_FROM(int8_t, a[i], (int32_t), (int64_t)) break;
    case DT_UINT8: CAST_FROM(uint8_t, a[i], (int32_t), (int64_t)) break;
    case DT_INT16: CAST_FROM(int16_t, a[i], (int32_t), (int64_t)) break;
    case DT_UINT16: CAST_FROM(uint16_t, a[i], (int32_t), (int64_t)) break;
    case DT_INT32: CAST_FROM(int32_t, a[i], (int32_t), (int64_t)) break;
    case DT_INT64: CAST_FROM(int64_t, a[i], (int32_t), (int64_t)) break;
    default: CAST_FROM(uint8_t, a[i] != 0, (int32_t), (int64_t))
    }
}

static void element_step(const ElementStep *step, int64_t count) {
    static void (*const by_dtype[])(const ElementStep *, int64_t) = {
        [DT_FLOAT] = float_step, [DT_BOOL] = bool_step,   [DT_INT8] = int8_step,
        [DT_UINT8] = uint8_step, [DT_INT16] = int16_step, [DT_UINT16] = uint16_step,
        [DT_INT32] = int32_step, [DT_INT64] = int64_step,
    };
    if (step->op == OP_CAST)
        cast_step(step, count);
    else if (step->op == OP_SELECT)
        select_step(step, count);
    else
        by_dtype[step->operand_dtype](step, count);
}
