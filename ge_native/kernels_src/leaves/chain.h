/* Cheap steps on floats, of which each takes the result of the one before it from registers. */

enum { CHAIN_VECS = 8 };

INLINE vec combine_floats(const ElementOp op, vec a, vec b) {
    switch (op) {
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_MUL: return a * b;
    case OP_DIV: return a / b;
    default: return combine(op == OP_MIN ? REDUCE_MIN : REDUCE_MAX, a, b);
    }
}

INLINE void combine_with(const ElementOp op, const bool is_second, const ChainLink *link, vec *x,
                         const int vecs, int64_t at, int64_t lanes) {
#define COMBINE(other)                                                                             \
    EACH(v, vecs)                                                                                  \
    x[v] = is_second ? combine_floats(op, other, x[v]) : combine_floats(op, x[v], other)
    if (link->repeats) {
        vec scalar = vec_set(*link->other);
        COMBINE(scalar);
    } else {
        COMBINE(load_first(link->other + at + v * LANES, lanes));
    }
#undef COMBINE
}

INLINE vec load_first_half(const uint16_t *p, int64_t count) {
    if (count >= LANES) return vec_load_half(p);
    uint16_t rest[LANES] = {0};
    memcpy(rest, p, count * sizeof *p);
    return vec_load_half(rest);
}

INLINE void store_first_half(uint16_t *p, vec x, int64_t count) {
    uint16_t rest[LANES];
    vec_store_half(count >= LANES ? p : rest, x);
    if (count < LANES) memcpy(p, rest, count * sizeof *p);
}

INLINE vec round_to_half(vec x) {
    uint16_t halves[LANES];
    vec_store_half(halves, x);
    return vec_load_half(halves);
}

/* Each link is a turn of the loop, so no product is contracted with a sum. */
INLINE void follow_links(const Chain *chain, const bool halves, int64_t at, const int vecs,
                         int64_t lanes) {
    const ChainLink *link = chain->links, *end = link + chain->count;
    vec x[CHAIN_VECS];
    if (halves && link->kind == LINK_WIDEN) {
        EACH(v, vecs) x[v] = load_first_half((const uint16_t *)chain->x + at + v * LANES, lanes);
        link++;
    } else {
        EACH(v, vecs) x[v] = load_first((const float *)chain->x + at + v * LANES, lanes);
    }
    for (; link < end; link++) {
        if (halves && link->kind == LINK_NARROW) {
            if (++link == end) {
                EACH(v, vecs) store_first_half((uint16_t *)chain->y + at + v * LANES, x[v], lanes);
                return;
            }
            EACH(v, vecs) x[v] = round_to_half(x[v]); /* for the LINK_WIDEN too */
            continue;
        }
        switch (link->kind) {
        case LINK_ADD: combine_with(OP_ADD, false, link, x, vecs, at, lanes); break;
        case LINK_SUB: combine_with(OP_SUB, false, link, x, vecs, at, lanes); break;
        case LINK_SUB_FROM: combine_with(OP_SUB, true, link, x, vecs, at, lanes); break;
        case LINK_MUL: combine_with(OP_MUL, false, link, x, vecs, at, lanes); break;
        case LINK_DIV: combine_with(OP_DIV, false, link, x, vecs, at, lanes); break;
        case LINK_DIV_INTO: combine_with(OP_DIV, true, link, x, vecs, at, lanes); break;
        case LINK_MIN: combine_with(OP_MIN, false, link, x, vecs, at, lanes); break;
        case LINK_MAX: combine_with(OP_MAX, false, link, x, vecs, at, lanes); break;
        case LINK_NEG:
            EACH(v, vecs) x[v] = -x[v];
            break;
        case LINK_ABS:
            EACH(v, vecs) x[v] = vec_abs(x[v]);
            break;
        case LINK_SQRT:
            EACH(v, vecs) x[v] = vec_sqrt(x[v]);
            break;
        case LINK_ROUND:
            EACH(v, vecs) x[v] = vec_round(x[v]);
            break;
        case LINK_CLIP:
            EACH(v, vecs) x[v] = vec_clip(x[v], vec_set(link->low), vec_set(link->high));
            break;
        case LINK_ROUND_CLIP:
            EACH(v, vecs) x[v] = round_clip(x[v], vec_set(link->low), vec_set(link->high));
            break;
        default: __builtin_unreachable();
        }
    }
    EACH(v, vecs) store_first((float *)chain->y + at + v * LANES, x[v], lanes);
}

INLINE void follow_as(const Chain *given, const bool halves, int64_t count) {
    const Chain chain = *given;
    int64_t i = 0;
    for (; i + CHAIN_VECS * LANES <= count; i += CHAIN_VECS * LANES)
        follow_links(&chain, halves, i, CHAIN_VECS, LANES);
    for (; i < count; i += LANES) follow_links(&chain, halves, i, 1, count - i);
}

static void follow_chain(const Chain *chain, int64_t count) { follow_as(chain, false, count); }
static void follow_half_chain(const Chain *chain, int64_t count) { follow_as(chain, true, count); }
