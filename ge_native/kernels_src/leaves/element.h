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
    case OP_SIN: sine_step(step, count, 0); break;
    case OP_COS: sine_step(step, count, 0.5); break;
    case OP_EQUAL: MAP(uint8_t, float, a[i] == b[i]); break;
    case OP_LESS: MAP(uint8_t, float, a[i] < b[i]); break;
    case OP_LESS_EQUAL: MAP(uint8_t, float, a[i] <= b[i]); break;
    default: MAP(uint8_t, float, a[i] != a[i]);
    }
#undef CASE
}

/* Sums and products are unsigned, so that they wrap. Dividing the lowest value by -1 would trap. */
#define DEFINE_INTEGER_STEP(name, Int, Unsigned)                                                   \
    static void name(const ElementStep *step, int64_t count) {                                     \
        switch (step->op) {                                                                        \
        case OP_ADD: MAP(Unsigned, Unsigned, a[i] + b[i]); break;                                  \
        case OP_SUB: MAP(Unsigned, Unsigned, a[i] - b[i]); break;                                  \
        case OP_MUL: MAP(Unsigned, Unsigned, a[i] * b[i]); break;                                  \
        case OP_DIV:                                                                               \
            MAP(Int, Int, b[i] == 0 ? 0 : b[i] == -1 ? (Int) - (Unsigned)a[i] : a[i] / b[i]);      \
            break;                                                                                 \
        case OP_MIN: MAP(Int, Int, a[i] < b[i] ? a[i] : b[i]); break;                              \
        case OP_MAX: MAP(Int, Int, a[i] > b[i] ? a[i] : b[i]); break;                              \
        case OP_NEG: MAP(Unsigned, Unsigned, -a[i]); break;                                        \
        case OP_ABS: MAP(Int, Int, a[i] < 0 ? (Int) - (Unsigned)a[i] : a[i]); break;               \
        case OP_EQUAL: MAP(uint8_t, Int, a[i] == b[i]); break;                                     \
        case OP_LESS: MAP(uint8_t, Int, a[i] < b[i]); break;                                       \
        default: MAP(uint8_t, Int, a[i] <= b[i]);                                                  \
        }                                                                                          \
    }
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
    case DT_BOOL: SELECT(uint8_t); break;
    case DT_INT64: SELECT(uint64_t); break;
    default: SELECT(uint32_t);
    }
}

#define CAST_FROM(Operand, value, as_int32, as_int64)                                              \
    switch (step->dtype) {                                                                         \
    case DT_FLOAT: MAP(float, Operand, (float)(value)); break;                                     \
    case DT_INT32: MAP(int32_t, Operand, as_int32(value)); break;                                  \
    case DT_INT64: MAP(int64_t, Operand, as_int64(value)); break;                                  \
    default: MAP(uint8_t, Operand, a[i] != 0);                                                     \
    }

/* NaN and what is out of range become the lowest value, on every architecture. */
INLINE int32_t truncate32(float x) { return (int32_t)(fabsf(x) < 0x1p31f ? x : -0x1p31f); }
INLINE int64_t truncate64(float x) { return (int64_t)(fabsf(x) < 0x1p63f ? x : -0x1p63f); }

static void narrow_step(const ElementStep *step, int64_t count) {
    const float *a = step->a;
    uint16_t *y = step->y, rest[LANES];
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) vec_store_half(y + i, vec_load(a + i));
    if (i == count) return;
    vec_store_half(rest, vec_load_part(a + i, count - i));
    memcpy(y + i, rest, (count - i) * sizeof *y);
}

static void widen_step(const ElementStep *step, int64_t count) {
    const uint16_t *a = step->a;
    float *y = step->y;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) vec_store(y + i, vec_load_half(a + i));
    if (i == count) return;
    uint16_t rest[LANES] = {0};
    memcpy(rest, a + i, (count - i) * sizeof *a);
    vec_store_part(y + i, vec_load_half(rest), count - i);
}

static void cast_step(const ElementStep *step, int64_t count) {
    switch (step->dtype) {
    case DT_FLOAT16: narrow_step(step, count); return;
    case DT_INT8:
    case DT_UINT8: MAP(uint8_t, float, (uint8_t)truncate32(a[i])); return;
    }
    switch (step->operand_dtype) {
    case DT_FLOAT16: widen_step(step, count); break;
    case DT_FLOAT: CAST_FROM(float, a[i], truncate32, truncate64) break;
    case DT_INT32: CAST_FROM(int32_t, a[i], (int32_t), (int64_t)) break;
    case DT_INT64: CAST_FROM(int64_t, a[i], (int32_t), (int64_t)) break;
    case DT_INT8: CAST_FROM(int8_t, a[i], (int32_t), (int64_t)) break;
    case DT_UINT8: CAST_FROM(uint8_t, a[i], (int32_t), (int64_t)) break;
    default: CAST_FROM(uint8_t, a[i] != 0, (int32_t), (int64_t))
    }
}

static void element_step(const ElementStep *step, int64_t count) {
    if (step->op == OP_CAST)
        cast_step(step, count);
    else if (step->op == OP_SELECT)
        select_step(step, count);
    else if (step->operand_dtype == DT_FLOAT)
        float_step(step, count);
    else if (step->operand_dtype == DT_INT32)
        int32_step(step, count);
    else if (step->operand_dtype == DT_INT64)
        int64_step(step, count);
    else
        bool_step(step, count);
}
