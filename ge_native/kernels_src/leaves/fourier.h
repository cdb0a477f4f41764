/* The steps of a Fourier transform, in double precision. Lanes never meet.
 *
 * Signals are interleaved, so a run of any width is dense. Its last vector may reach beyond it:
 * each step writes in such an order that the right values replace those lanes. */

enum { DOUBLE_LANES = LANES / 2 };

typedef double doubles __attribute__((vector_size(sizeof(vec)), aligned(8)));
typedef float narrowed __attribute__((vector_size(sizeof(vec) / 2), aligned(4)));
typedef struct {
    doubles re, im;
} Complexes;

INLINE Complexes load_complexes(Planes x, int64_t at) {
    return (Complexes){*(const doubles *)(x.re + at), *(const doubles *)(x.im + at)};
}

INLINE void store_complexes(Planes y, int64_t at, Complexes x) {
    *(doubles *)(y.re + at) = x.re;
    *(doubles *)(y.im + at) = x.im;
}

INLINE Complexes plus(Complexes a, Complexes b) { return (Complexes){a.re + b.re, a.im + b.im}; }
INLINE Complexes minus(Complexes a, Complexes b) { return (Complexes){a.re - b.re, a.im - b.im}; }
INLINE Complexes times_i(Complexes x) { return (Complexes){-x.im, x.re}; }
INLINE Complexes plus_scaled(Complexes sum, double factor, Complexes x) {
    return (Complexes){sum.re + factor * x.re, sum.im + factor * x.im};
}
INLINE Complexes times(Complexes x, Complex w) {
    return (Complexes){x.re * w.re - x.im * w.im, x.re * w.im + x.im * w.re};
}

INLINE doubles read_lanes(const Strand *s, const bool wide, int64_t at) {
    doubles lanes;
    narrowed floats;
    if (wide) {
        EACH(lane, DOUBLE_LANES) lanes[lane] = ((const double *)s->signals[lane])[at];
        return lanes;
    }
    EACH(lane, DOUBLE_LANES) floats[lane] = ((const float *)s->signals[lane])[at];
    EACH(lane, DOUBLE_LANES) lanes[lane] = floats[lane];
    return lanes;
}

INLINE void read_strand_of(const Strand *s, const bool wide, double *restrict plane) {
    for (int64_t i = 0; i < s->count; i++) {
        int64_t tap = s->first_tap + i * s->tap_stride;
        double weight = !s->window ? s->factor
                        : wide     ? ((const double *)s->window)[tap]
                                   : ((const float *)s->window)[tap];
        *(doubles *)(plane + i * s->width) = weight * read_lanes(s, wide, s->first + i * s->stride);
    }
}

static void read_strand(const Strand *strand, double *plane) {
    const Strand s = *strand;
    s.wide ? read_strand_of(&s, true, plane) : read_strand_of(&s, false, plane);
}

INLINE void write_strand_of(const Strand *s, const bool wide, const double *plane) {
    for (int64_t i = 0, at = s->first; i < s->count; i++, at += s->stride) {
        /* The sum turns -0 into 0, whose sign would choose between a phase of pi and of -pi. */
        doubles lanes = *(const doubles *)(plane + i * s->width) * s->factor + 0.0;
        narrowed floats = __builtin_convertvector(lanes, narrowed);
        EACH(back, DOUBLE_LANES) { /* so a spare lane is overwritten */
            const int lane = DOUBLE_LANES - 1 - back;
            if (wide)
                ((double *)s->signals[lane])[at] = lanes[lane];
            else
                ((float *)s->signals[lane])[at] = floats[lane];
        }
    }
}

static void write_strand(const Strand *strand, const double *plane) {
    const Strand s = *strand;
    s.wide ? write_strand_of(&s, true, plane) : write_strand_of(&s, false, plane);
}

/* The transform of `radix` points, which is 2, 4 or odd. It spoils x. */
INLINE void butterfly(const int radix, const Complex *roots, Complexes *x, Complexes *y) {
    if (radix == 2) {
        y[0] = plus(x[0], x[1]), y[1] = minus(x[0], x[1]);
    } else if (radix == 4) {
        Complexes even = plus(x[0], x[2]), odd = plus(x[1], x[3]);
        Complexes straight = minus(x[0], x[2]), turned = times_i(minus(x[1], x[3]));
        y[0] = plus(even, odd), y[1] = minus(straight, turned);
        y[2] = minus(even, odd), y[3] = plus(straight, turned);
    } else { /* sums of opposite points meet only cosines, and differences only sines */
        y[0] = x[0];
        for (int j = 1; j <= radix / 2; j++) {
            Complexes sum = plus(x[j], x[radix - j]);
            x[radix - j] = minus(x[j], x[radix - j]);
            y[0] = plus(y[0], x[j] = sum);
        }
        for (int k = 1; k <= radix / 2; k++) {
            Complexes cosines = plus_scaled(x[0], roots[k].re, x[1]);
            Complexes sines = {roots[k].im * x[radix - 1].re, roots[k].im * x[radix - 1].im};
            for (int j = 2, power = k; j <= radix / 2; j++) {
                power += power + k < radix ? k : k - radix;
                cosines = plus_scaled(cosines, roots[power].re, x[j]);
                sines = plus_scaled(sines, roots[power].im, x[radix - j]);
            }
            y[k] = plus(cosines, times_i(sines)), y[radix - k] = minus(cosines, times_i(sines));
        }
    }
}

INLINE void butterflies(const FourierPass *p, const int radix, const Complex *roots, int64_t i,
                        const bool twiddled) {
    for (int64_t at = round_up(p->run, DOUBLE_LANES); (at -= DOUBLE_LANES) >= 0;) {
        Complexes x[MAX_RADIX], y[MAX_RADIX];
        x[0] = load_complexes(p->x, i * p->run + at);
        for (int j = 1; j < radix; j++)
            x[j] = load_complexes(p->x, (i + j * p->count) * p->run + at);
        butterfly(radix, roots, x, y);
        for (int k = 0; k < radix; k++) {
            if (twiddled && k) y[k] = times(y[k], p->roots[i * k * p->root_stride]);
            store_complexes(p->y, (i * radix + k) * p->run + at, y[k]);
        }
    }
}

INLINE void pass_of(const FourierPass *p, const int radix) {
    Complex roots[MAX_RADIX];
    for (int j = 0; j < radix; j++) roots[j] = p->roots[j * p->count * p->root_stride];
    butterflies(p, radix, roots, 0, false);
    for (int64_t i = 1; i < p->count; i++) butterflies(p, radix, roots, i, true);
}

static void fourier_pass(const FourierPass *pass) {
    const FourierPass p = *pass;
    switch (p.radix) {
    case 2: pass_of(&p, 2); break;
    case 3: pass_of(&p, 3); break;
    case 4: pass_of(&p, 4); break;
    case 5: pass_of(&p, 5); break;
    default: pass_of(&p, p.radix);
    }
}

static void modulate(Planes x, const Complex *factors, int64_t count, int64_t width, Planes y) {
    for (int64_t i = 0; i < count; i++)
        store_complexes(y, i * width, times(load_complexes(x, i * width), factors[i]));
}

static void untangle(Planes x, const Complex *roots, int64_t half, int64_t width, Planes y) {
    for (int64_t i = 0; i <= half; i++) {
        Complexes a = load_complexes(x, i * width), b = load_complexes(x, (half - i) * width);
        b.im = -b.im;
        store_complexes(y, i * width, minus(plus(a, b), times_i(times(minus(a, b), roots[i]))));
    }
}
