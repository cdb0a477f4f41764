// Work along the middle axis of [outer, length, inner]. A block takes several lines, with `lanes`
// threads on each, placed so that neighbouring threads read neighbouring elements. For a
// kernel that reads packs, the sizes count those.
//
// A few long lines are cut into `parts`, one for each row of the grid. A kernel is then launched
// once for each of its passes, which `across` separates. A launch makes only its own pass, and
// finds what the parts have made of the earlier ones in scratch.
#pragma once

using Partial = Pack<u64, 4>; // room for any value that lanes combine

struct Lines {
    Partial *scratch;
    i64 count, length, inner, lanes, parts, pass;
};

struct Line {
    const Lines &all;
    i64 number, start, step, end; // `end` is 0 where a block has fewer lines than it could take
    int lane, lanes, spacing, pass = 0;

    DEVICE explicit Line(const Lines &all) : all(all), step(all.inner), lanes(all.lanes) {
        const int lines = THREADS / lanes;
        spacing = all.inner == 1 ? 1 : lines;
        lane = threadIdx.x / spacing % lanes;
        number =
            (i64)blockIdx.x * lines + (all.inner == 1 ? threadIdx.x / lanes : threadIdx.x % lines);
        start = number / all.inner * all.length * all.inner + number % all.inner;
        end = number < all.count ? all.length : 0;
    }

    DEVICE i64 at(i64 i) const { return start + i * step; }

    DEVICE bool is_due() const { return all.parts == 1 || pass == all.pass; }

    // Calls take(i, pack) for this lane's share of the line.
    template <int N, class Item, class Take> DEVICE void each_pack(const Item *x, Take take) const {
        const i64 first = blockIdx.y * lanes + lane;
        for_packs<N>(x + start * N, step * N, first, is_due() ? end : 0, lanes * all.parts, take);
    }

    // Whether this thread is the one to write a result of the whole line.
    DEVICE bool concludes() const { return is_due() && number < all.count && !lane && !blockIdx.y; }

    // Combines the values of all the line's lanes, and gives each the result. Outside its pass, a
    // lane still has the value that it started with, which must be neutral.
    template <class X, class Combine> DEVICE X across(X value, Combine combine) {
        static_assert(sizeof(X) <= sizeof(Partial));
        const int own = pass++;
        if (all.parts == 1) return within_block(value, combine);
        if (own > all.pass) return value;
        Partial *partials = all.scratch + (own * all.count + number) * all.parts;
        for (int part = lane; end && own < all.pass && part < all.parts; part += lanes)
            value = combine(value, *(const X *)&partials[part]);
        value = within_block(value, combine);
        if (end && own == all.pass && !lane) *(X *)&partials[blockIdx.y] = value;
        return value;
    }

    template <class X> DEVICE X sum(X value) {
        return across(value, [](X x, X y) { return x + y; });
    }

    template <class X, class Combine> DEVICE X within_block(X value, Combine combine) const {
        if (lanes == 1) return value;
        X *mine = (X *)shared_memory() + threadIdx.x;
        __syncthreads();
        *mine = value;
        for (int reach = lanes / 2; reach; reach /= 2) {
            __syncthreads();
            if (lane < reach) *mine = combine(*mine, mine[reach * spacing]);
        }
        __syncthreads();
        return mine[-lane * spacing];
    }
};
