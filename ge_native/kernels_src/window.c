#include "window.h"

static int32_t check_axis(geTiling *t, const char *name, const WindowAxis *axis) {
    REQUIRE(t, axis->size <= MAX_WINDOW_VALUE && axis->out_size <= MAX_WINDOW_VALUE,
            "the image %s is too large", name);
    REQUIRE(t, axis->taps >= 1 && axis->taps <= MAX_WINDOW_VALUE,
            "kernel %s %" PRId64 " is out of range", name, axis->taps);
    REQUIRE(t, axis->stride >= 1 && axis->stride <= MAX_WINDOW_VALUE,
            "stride %" PRId64 " along the %s is out of range", axis->stride, name);
    REQUIRE(t, axis->dilation >= 1 && axis->dilation <= MAX_WINDOW_VALUE,
            "dilation %" PRId64 " along the %s is out of range", axis->dilation, name);
    REQUIRE(t, axis->pad >= -MAX_WINDOW_VALUE && axis->pad <= MAX_WINDOW_VALUE,
            "padding %" PRId64 " along the %s is out of range", axis->pad, name);
    return 0;
}

int32_t plan_window(geTiling *t, const int64_t *params, Window *window) {
    const geOperand *x = &t->operands[0], *y = output_of(t);
    REQUIRE(t, x->rank == 4 && y->rank == 4, "x and y need rank 4, got %u and %u", x->rank,
            y->rank);
    REQUIRE(t, x->dims[0] == y->dims[0], "x has %" PRId64 " images, but y has %" PRId64, x->dims[0],
            y->dims[0]);
    *window = (Window){
        .batch = x->dims[0],
        .channels = x->dims[3],
        .out_channels = y->dims[3],
        .h = {x->dims[1], y->dims[1], params[0], params[2], params[4], params[6]},
        .w = {x->dims[2], y->dims[2], params[1], params[3], params[5], params[7]},
    };
    TRY(check_axis(t, "height", &window->h));
    return check_axis(t, "width", &window->w);
}
