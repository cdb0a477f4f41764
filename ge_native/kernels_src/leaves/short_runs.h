/* Exact products of bytes whose sums stay in 16 bits for a run of steps.
 *
 * Without VNNI, widening each step's sums to 32 bits costs as much as multiplying. Yet most weights
 * are small, and so are the distances of the levels from their column's centre: the mean of some
 * rows. A run starts from minus the centres' products and adds those of a row, modulo 2^16. So it
 * ends with the dot product of weights and distances, which is exact if it fits. By Cauchy and
 * Schwarz, that is certain if the norm of the weights times the norm of the distances is below
 * 2^15. Each tile takes the longest runs that are safe by this test, or else widens every step.
 *
 * An energy is at least a quarter of either norm's square. UINT16_MAX stands for any larger
 * one. A lane has two, as it has two sums: for the first and the last two bytes of its quads. */

enum {
    RUN_ROWS = PAIR_ROWS,
    MAX_ENERGY_PRODUCT = INT16_MAX * INT16_MAX / (4 * 4),
    CENTRE_SAMPLES = 16, /* rows */
};

/* Smaller products would not repay measuring their operands. */
enum { MIN_RUN_ROWS = 16, MIN_RUN_DEPTH = 64, MIN_RUN_COLS = 64 };

INLINE bool suits_runs(const IntegerProduct *p) {
    return p->rows >= MIN_RUN_ROWS && p->cols >= MIN_RUN_COLS && p->depth >= MIN_RUN_DEPTH;
}

INLINE pairs load_shorts(const void *p) { return (pairs)load_quads(p); }
INLINE void store_shorts(void *p, pairs shorts) { store_quads(p, (bits)shorts); }
INLINE pairs energy_of(bits sizes) { return pair_sums(sizes, halve_bytes(halve_bytes(sizes))); }

/* No centre is above its column's peak, so its products saturate no sooner than a row's. */
static void find_centres(const IntegerProduct *p, uint8_t *centres) {
    for (int64_t k = 0; k < p->depth; k += sizeof(bits)) {
        pairs even = {0}, odd = {0};
        EACH(i, CENTRE_SAMPLES) {
            pairs levels = load_shorts(p->a + i * p->rows / CENTRE_SAMPLES * p->depth + k);
            even += levels & 0xFF;
            odd += levels >> 8;
        }
        store_shorts(centres + k, (even + CENTRE_SAMPLES / 2) / CENTRE_SAMPLES |
                                      (odd + CENTRE_SAMPLES / 2) / CENTRE_SAMPLES << 8);
    }
}

/* From the energies of the shortest runs, which it destroys: each lane's most, by size of run. */
INLINE void fold_energies(RunRoom *runs, int64_t count, uint16_t most[RUN_SIZES][2 * PANEL]) {
    EACH(v, PANEL_VECS) {
        int64_t at = v * 2 * LANES, left = count;
        for (int size = 0; size < RUN_SIZES; size++, left = (left + 1) >> 1) {
            pairs largest = {0};
            store_shorts(runs->energies[left] + at, largest);
            for (int64_t i = 0; i < left; i += 2) {
                pairs first = load_shorts(runs->energies[i] + at);
                pairs second = load_shorts(runs->energies[i + 1] + at);
                largest = max_shorts(largest, max_shorts(first, second));
                store_shorts(runs->energies[i >> 1] + at, add_saturating(first, second));
            }
            store_shorts(most[size] + at, largest);
        }
    }
}

/* A cache line of PANEL rows is transposed, so that they lie in lanes as the weights' columns do.
 * What it holds beyond the depth can only add to an energy. */
INLINE void measure_line(const IntegerProduct *p, int64_t first, int64_t k, RunRoom *runs) {
    float by_row[PANEL][PANEL], by_step[PANEL][PANEL];
    EACH(v, PANEL_VECS) {
        int64_t at = k + v * sizeof(bits);
        bits centres = load_quads(runs->centres + at);
        for (int64_t r = 0; r < PANEL; r++) {
            bits levels = load_quads(p->a + min64(first + r, p->rows - 1) * p->depth + at);
            store_shorts(by_row[r] + v * LANES, energy_of(byte_distances(levels, centres)));
        }
    }
    EACH(i, PANEL / SQUARE)
        EACH(j, PANEL / SQUARE)
            transpose_square(by_row[i * SQUARE] + j * SQUARE, PANEL,
                             by_step[j * SQUARE] + i * SQUARE, PANEL);
    EACH(run, PANEL / SHORTEST_RUN)
        EACH(v, PANEL_VECS) {
            pairs energy = {0};
            EACH(i, SHORTEST_RUN)
                energy = add_saturating(energy,
                                        load_shorts(by_step[run * SHORTEST_RUN + i] + v * LANES));
            store_shorts(runs->energies[k / (SHORTEST_RUN * QUAD) + run] + v * 2 * LANES, energy);
        }
}

INLINE uint32_t largest_energy(const uint16_t *energies, const int count) {
    uint16_t most = 0;
    for (int i = 0; i < count; i++) most = energies[i] > most ? energies[i] : most;
    return most == UINT16_MAX ? UINT32_MAX : most;
}

static void measure_rows(const IntegerProduct *p, RunRoom *runs) {
    uint16_t by_row[RUN_SIZES][2 * (MAX_INTEGER_ROWS + PANEL + RUN_ROWS)];
    find_centres(p, runs->centres);
    int64_t row = 0;
    for (; row < p->rows; row += PANEL) {
        uint16_t most[RUN_SIZES][2 * PANEL];
        for (int64_t k = 0; k < p->depth; k += CACHE_LINE) measure_line(p, row, k, runs);
        fold_energies(runs, ceil_div(p->depth, SHORTEST_RUN * QUAD), most);
        EACH(size, RUN_SIZES) memcpy(by_row[size] + 2 * row, most[size], sizeof most[size]);
    }
    EACH(size, RUN_SIZES) memset(by_row[size] + 2 * row, 0, 2 * RUN_ROWS * sizeof(uint16_t));
    for (int64_t tile = 0; tile * RUN_ROWS < p->rows; tile++)
        EACH(size, RUN_SIZES)
            runs->tiles[size][tile] =
                largest_energy(by_row[size] + 2 * tile * RUN_ROWS, 2 * RUN_ROWS);
}

/* Finds the energies of the panel in the room, and its products with the centres. */
static void measure_panel(IntegerRoom *room, int64_t steps, uint32_t energies[RUN_SIZES],
                          bits centre_sums[PANEL_VECS]) {
    RunRoom *runs = &room->runs;
    int64_t count = ceil_div(steps, SHORTEST_RUN);
    EACH(i, SHORTEST_RUN - 1) memset(room->first[steps + i], 0, QUAD_ROW);
    memset(runs->centre_shorts[0], 0, sizeof runs->centre_shorts[0]);
    EACH(v, PANEL_VECS) {
        bits sums = {0};
        pairs shorts = {0};
        for (int64_t run = 0; run < count; run++) {
            pairs energy = {0};
            EACH(i, SHORTEST_RUN) {
                int64_t step = run * SHORTEST_RUN + i;
                bits quads = load_quads(room->first[step] + v * sizeof(bits));
                pairs products = pair_sums(repeat_word(runs->centres + step * QUAD), quads);
                shorts += products;
                sums += vec_sum_pairs((bits)products);
                energy = add_saturating(energy, energy_of(byte_sizes(quads)));
            }
            store_shorts(runs->centre_shorts[run + 1] + v * 2 * LANES, shorts);
            store_shorts(runs->energies[run] + v * 2 * LANES, energy);
        }
        centre_sums[v] = sums;
    }
    uint16_t most[RUN_SIZES][2 * PANEL];
    fold_energies(runs, count, most);
    EACH(size, RUN_SIZES) energies[size] = largest_energy(most[size], 2 * PANEL);
}

/* What the tiles of a strip share. */
typedef struct {
    bits start[RUN_ROWS][PANEL_VECS]; /* the offsets with the centres' products, in every row */
    uint32_t safe_sizes[MAX_INTEGER_ROWS]; /* how many sizes of run each tile allows */
} StripRuns;

static __attribute__((noinline)) void add_second_steps(const IntegerStrip *strip, int64_t row,
                                                       int64_t rows, bits (*from)[PANEL_VECS],
                                                       bits (*to)[PANEL_VECS]) {
    const IntegerRoom *room = strip->room;
    for (int64_t r = 0; r < rows; r++) {
        const uint8_t *a = strip->product->a + (row + r) * strip->product->depth;
        bits sums[INTEGER_ROWS][PANEL_VECS];
        EACH(v, PANEL_VECS) sums[0][v] = from[r][v];
        for (int64_t i = 0; i < strip->second_steps; i++)
            step_panels(&sums, 1, 1, a + room->depths[i], 0, room->second[i], 0);
        EACH(v, PANEL_VECS) to[r][v] = sums[0][v];
    }
}

INLINE void short_step(pairs sums[RUN_ROWS][PANEL_VECS], const int rows, const uint8_t *a,
                       int64_t a_stride, const int8_t *b) {
    bits right[PANEL_VECS];
    EACH(v, PANEL_VECS) right[v] = load_quads(b + v * sizeof(bits));
    EACH(r, rows) {
        bits left = repeat_word(a + r * a_stride);
        pairs products[PANEL_VECS]; /* before any is added, which suits AMD's schedulers */
        EACH(v, PANEL_VECS) products[v] = pair_sums(left, right[v]);
        EACH(v, PANEL_VECS) sums[r][v] = vec_accumulate_shorts(sums[r][v], products[v]);
    }
}

/* A run is `length` of the shortest ones. The registers hold its sums, and memory those so far. */
INLINE void tile_in_runs(IntegerStrip *strip, StripRuns *shared, int64_t length, int64_t row,
                         const int rows) {
    const IntegerProduct *p = strip->product;
    const RunRoom *runs = &strip->room->runs;
    int64_t stride = p->depth, steps = ceil_div(p->depth, QUAD), ahead_step = strip->ahead_step;
    int64_t count = ceil_div(steps, SHORTEST_RUN);
    const uint8_t *a = p->a + row * stride;
    const int8_t *b = strip->b;
    uintptr_t ahead = strip->ahead;
    bits sums[RUN_ROWS][PANEL_VECS], memory[RUN_ROWS][PANEL_VECS];
    bits(*so_far)[PANEL_VECS] = shared->start;
    prefetch_results(strip, rows, row);
    if (strip->second_steps) add_second_steps(strip, row, rows, shared->start, so_far = memory);
    for (int64_t begin = 0, end;; begin = end, so_far = memory) {
        end = min64(begin + length, count);
        pairs shorts[RUN_ROWS][PANEL_VECS];
        EACH(v, PANEL_VECS) {
            pairs start = load_shorts(runs->centre_shorts[begin] + v * 2 * LANES) -
                          load_shorts(runs->centre_shorts[end] + v * 2 * LANES);
            EACH(r, rows) shorts[r][v] = start;
        }
        const int8_t *last = strip->b + min64(end * SHORTEST_RUN, steps) * QUAD_ROW;
        do { /* an odd step at the end is followed by zeros */
            OPAQUE(a);
            OPAQUE(b);
            __builtin_prefetch((const void *)ahead, 0, 2);
            ahead += ahead_step;
            EACH(k, 2) short_step(shorts, rows, a + k * QUAD, stride, b + k * QUAD_ROW);
            a += 2 * QUAD;
        } while ((b += 2 * QUAD_ROW) < last);
        OPAQUE(so_far);
        EACH(r, rows)
            EACH(v, PANEL_VECS) sums[r][v] = so_far[r][v] + vec_sum_pairs((bits)shorts[r][v]);
        if (end == count) break;
        EACH(r, rows)
            EACH(v, PANEL_VECS) memory[r][v] = sums[r][v];
    }
    strip->ahead = ahead;
    end_tile(strip, sums, rows, row, rows == RUN_ROWS);
}

static void plan_runs(const IntegerStrip *strip, IntegerRoom *room, StripRuns *shared) {
    int64_t tiles = ceil_div(strip->product->rows, RUN_ROWS);
    uint32_t energies[RUN_SIZES], limits[RUN_SIZES];
    bits centre_sums[PANEL_VECS];
    measure_panel(room, ceil_div(strip->product->depth, QUAD), energies, centre_sums);
    EACH(r, RUN_ROWS)
        EACH(v, PANEL_VECS) shared->start[r][v] = strip->offsets[v] + centre_sums[v];
    EACH(size, RUN_SIZES) limits[size] = MAX_ENERGY_PRODUCT / (energies[size] ? energies[size] : 1);
    /* Energies grow with the size of a run, so the safe sizes are the first ones. */
    for (int64_t tile = 0; tile < tiles; tile++) {
        uint32_t safe = 0;
        EACH(size, RUN_SIZES) safe += room->runs.tiles[size][tile] <= limits[size];
        shared->safe_sizes[tile] = safe;
    }
}

/* Returns whether any tile was safe in runs. */
static __attribute__((noinline)) bool strip_in_runs(IntegerStrip *strip, IntegerRoom *room) {
    int64_t rows = strip->product->rows, done = 0;
    StripRuns shared;
    plan_runs(strip, room, &shared);
    for (int64_t tile = 0, row = 0; row < rows; tile++, row += RUN_ROWS) {
        int64_t length = 1 << shared.safe_sizes[tile] >> 1;
        if (!length) continue;
        if (done < row) integer_strip(strip, done, row);
        done = min64(row + RUN_ROWS, rows);
        if (done - row == RUN_ROWS) tile_in_runs(strip, &shared, length, row, RUN_ROWS);
        EACH(rest, RUN_ROWS)
            if (rest && done - row == rest) tile_in_runs(strip, &shared, length, row, rest);
    }
    if (done < rows) integer_strip(strip, done, rows);
    return done;
}
