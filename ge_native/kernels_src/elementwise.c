/* Interprets an elementwise program, a chunk at a time, with a scratch slot for each live value. */
#include "elementwise.h"

#include "bytes.h"

/* Holds a chunk and one more period. The odd size keeps slots in different cache sets. */
enum { SLOT_SIZE = 2 * CHUNK * sizeof(int64_t) + 33 * CACHE_LINE };

/* The `count` elements of an input that meet y from `position` on: in place or in the slot. */
static const char *read_strided(const ElementwisePlan *plan, const ElementInput *input,
                                const char *x, int64_t size, int64_t position, int64_t count,
                                char *slot) {
    const int64_t *dims = plan->dims, *strides = input->strides;
    int last = (int)plan->rank - 1;
    int64_t index[MAX_RANK] = {0}, offset = 0;
    for (int axis = last; position; axis--) {
        index[axis] = position % dims[axis];
        position /= dims[axis];
        offset += index[axis] * strides[axis];
    }
    if (strides[last] == 1 && index[last] + count <= dims[last]) return x + offset * size;

    for (char *to = slot;;) {
        /* The rest of a row, or as many whole rows as there are before the next axis turns. */
        Plane plane = {1, min64(count, dims[last] - index[last]), 0, strides[last], dims[last]};
        if (last && plane.cols == dims[last]) {
            plane.rows = min64(count / dims[last], dims[last - 1] - index[last - 1]);
            plane.from_row_stride = strides[last - 1];
        }
        copy_plane(to, x + offset * size, plane, size);
        to += plane.rows * plane.cols * size;
        count -= plane.rows * plane.cols;
        if (!count) return slot;
        offset += (plane.rows - 1) * plane.from_row_stride - index[last] * strides[last];
        index[last] = 0;
        index[last - 1] += plane.rows - 1;
        int axis = last - 1;
        for (; ++index[axis] == dims[axis]; axis--) {
            offset -= (dims[axis] - 1) * strides[axis];
            index[axis] = 0;
        }
        offset += strides[axis];
    }
}

/* Writes out the values that are the same for every chunk of the stretch at `start`. */
static void fill_invariants(const geLaunchContext *ctx, const ElementwisePlan *plan, int64_t start,
                            int64_t count) {
    for (uint32_t i = 0; i < plan->length; i++) {
        const Instruction *step = &plan->program[i];
        char *slot = (char *)ctx->scratch + step->slot * SLOT_SIZE;
        int64_t size = step->item_size;
        if (step->op == OP_CONST)
            copy_items(slot, (const char *)&step->constant, 0, step->is_spread ? count : 1, size);
        if (step->op != OP_INPUT || plan->inputs[step->a].access != ACCESS_PERIODIC) continue;

        const ElementInput *input = &plan->inputs[step->a];
        const char *x = geArg(ctx, step->a);
        if (input->period == 1) {
            copy_items(slot, x, 0, step->is_spread ? count : 1, size);
            continue;
        }
        int64_t filled = input->period * size, total = filled + count * size;
        const char *period = read_strided(plan, input, x, size, start, input->period, slot);
        if (period != slot) memcpy(slot, period, filled);
        for (; filled < total; filled *= 2)
            memcpy(slot + filled, slot, min64(filled, total - filled));
    }
}

/* `continues` says that the chunk before this one was of the same row, and at least as long. */
INLINE const char *read_input(const geLaunchContext *ctx, const ElementwisePlan *plan,
                              const Instruction *step, int64_t position, int64_t count,
                              bool continues, char *slot) {
    const ElementInput *input = &plan->inputs[step->a];
    const char *x = geArg(ctx, step->a);
    switch (input->access) {
    case ACCESS_DENSE: return x + position * step->item_size;
    case ACCESS_PERIODIC: return slot + position % input->period * step->item_size;
    default:
        if (continues && !input->strides[plan->rank - 1]) return slot;
        return read_strided(plan, input, x, step->item_size, position, step->is_spread ? count : 1,
                            slot);
    }
}

static void run_chunk(const geLaunchContext *ctx, const ElementwisePlan *plan, int64_t position,
                      int64_t count, bool continues) {
    const Isa *isa = current_isa();
    const Instruction *program = plan->program;
    uint32_t last = plan->length - 1;
    char *y = (char *)output_arg(ctx) + position * program[last].item_size;
    const void *values[MAX_INSTRUCTIONS];
    ChainLink links[MAX_INSTRUCTIONS];
    Chain chain = {.links = links};
    for (uint32_t i = 0; i <= last; i++) {
        const Instruction *step = &program[i];
        char *slot = (char *)ctx->scratch + step->slot * SLOT_SIZE;
        void *result = i == last ? y : slot;
        values[i] = result;
        if (step->link) {
            if (!chain.count) chain.x = values[step->a];
            ChainLink *link = &links[chain.count++];
            *link = (ChainLink){step->link, step->b_repeats, values[step->b]};
            if (step->op == OP_ACTIVATION) {
                link->low = program[step->b].constant.float32;
                link->high = program[step->b + 1].constant.float32;
            }
            if (step->goes_on) continue;
            chain.y = result;
            (plan->has_halves ? isa->follow_half_chain : isa->follow_chain)(&chain, count);
            chain.count = 0;
            continue;
        }
        switch (step->op) {
        case OP_CONST: values[i] = slot; break;
        case OP_INPUT:
            values[i] = read_input(ctx, plan, step, position, count, continues, slot);
            break;
        case OP_INDEX:
            for (int64_t j = 0; j < count; j++) ((int64_t *)result)[j] = position + j;
            break;
        case OP_ACTIVATION:
            isa->activate(&(Activation){step->c, program[step->b].constant.float32,
                                        program[step->b + 1].constant.float32},
                          values[step->a], result, 1, count, 0);
            break;
        default:
            isa->element_step(&(ElementStep){step->op, step->dtype, program[step->a].dtype,
                                             values[step->a], values[step->b], values[step->c],
                                             result, step->b_repeats},
                              count);
        }
    }
    if (values[last] != y) memcpy(y, values[last], count * program[last].item_size);
}

static void run_stretch(const geLaunchContext *ctx, const ElementwisePlan *plan, Span span) {
    int64_t row = plan->dims[plan->rank - 1];
    for (int64_t position = span.begin, count; position < span.end; position += count) {
        count = min64(plan->chunk, span.end - position);
        int64_t col = plan->by_rows ? position % row : 0;
        if (plan->by_rows) count = min64(count, row - col);
        run_chunk(ctx, plan, position, count, col && position > span.begin);
    }
}

int32_t run_elementwise(const geLaunchContext *ctx) {
    const ElementwisePlan *plan = geFlowtable(ctx);
    if (!plan->count) return 0;
    Span span = block_share(ctx, plan->count, CACHE_LINE);
    int64_t start = span.begin < plan->stretch ? 0 : span.begin - span.begin % plan->stretch;
    for (; start < span.end; start += plan->stretch) {
        Span part = {max64(start, span.begin), min64(start + plan->stretch, span.end)};
        fill_invariants(ctx, plan, start, min64(plan->chunk, span_size(part)));
        run_stretch(ctx, plan, part);
    }
    return 0;
}
