// The positions of each line's k extremes, best first. A block takes one line. It collects the
// entries that could still be among the best, and sorts them whenever its room runs out. A k above
// MOST takes several rounds, each of which finds those that follow the round before.
constexpr int LOADS = 4, BATCH = LOADS * THREADS, MOST = BATCH;
static_assert(ROOM >= MOST + BATCH);

struct Args {
    const T *x;
    i64 *y;
    i64 length, inner, k;
};

struct Entry {
    Wide<T> value;
    Index position;
};

struct Shared {
    unsigned count;
    alignas(16) Entry entries[ROOM]; // a short line gets only as many as its sort needs
};

constexpr Index NOWHERE = ~Index(0); // the position of an entry that follows all others

DEVICE bool exceeds(Wide<T> x, Wide<T> y) { return y == y && (x != x || x > y); }

DEVICE bool precedes(Entry x, Entry y) {
    if (x.position != NOWHERE && y.position != NOWHERE) {
        if (exceeds(x.value, y.value)) return LARGEST;
        if (exceeds(y.value, x.value)) return !LARGEST;
    }
    return x.position < y.position;
}

// A bitonic network, on the next power of two.
DEVICE void sort(Entry *entries, int count) {
    int size = 1;
    while (size < count) size *= 2;
    for (int i = count + threadIdx.x; i < size; i += THREADS) entries[i] = {0, NOWHERE};
    __syncthreads();
    for (int run = 2; run <= size; run *= 2)
        for (int reach = run / 2; reach; reach /= 2) {
            for (int pair = threadIdx.x; pair < size / 2; pair += THREADS) {
                const int i = 2 * pair - (pair & (reach - 1));
                const Entry first = entries[i], second = entries[i + reach];
                if (precedes(second, first) == !(i & run))
                    entries[i] = second, entries[i + reach] = first;
            }
            __syncthreads();
        }
}

KERNEL(THREADS) {
    await_inputs();
    Shared &shared = *(Shared *)shared_memory();
    i64 outer = blockIdx.x;
    const i64 column = take_digit(outer, a.inner);
    const T *x = a.x + outer * a.length * a.inner + column;
    i64 *y = a.y + outer * a.k * a.inner + column;
    Entry latest = {}; // of the round before
    for (i64 done = 0; done < a.k; done += MOST) {
        const int wanted = minimum<i64>(a.k - done, MOST);
        Entry bar = {0, NOWHERE};
        if (!threadIdx.x) shared.count = 0;
        __syncthreads();
        for (i64 start = 0; start < a.length; start += BATCH) {
            Entry own[LOADS];
#pragma unroll
            for (int i = 0; i < LOADS; i++) {
                const i64 at = start + i * THREADS + threadIdx.x;
                own[i] = at < a.length ? Entry{x[at * a.inner], (Index)at} : Entry{0, NOWHERE};
            }
#pragma unroll
            for (int i = 0; i < LOADS; i++)
                if (precedes(own[i], bar) && (!done || precedes(latest, own[i])))
                    shared.entries[atomicAdd(&shared.count, 1u)] = own[i];
            __syncthreads();
            const int count = shared.count;
            __syncthreads();
            if (count + BATCH <= ROOM && start + BATCH < a.length) continue;
            sort(shared.entries, count);
            bar = shared.entries[wanted - 1];
            if (!threadIdx.x) shared.count = wanted;
            __syncthreads();
        }
        for (int i = threadIdx.x; i < wanted; i += THREADS)
            y[(done + i) * a.inner] = shared.entries[i].position;
        latest = bar;
    }
}
