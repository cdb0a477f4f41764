// Work along the middle axis of [outer, length, inner]. A block takes several lines, with `lanes`
// threads on each, placed so that neighbouring threads read neighbouring elements.
#pragma once

struct Lines {
    i64 count, length, inner, lanes;
};

struct Line {
    i64 number, start, step, end; // `end` is 0 where a block has fewer lines than it could take
    int lane, lanes, spacing;

    DEVICE explicit Line(const Lines &all) : step(all.inner), lanes(all.lanes) {
        const int lines = THREADS / lanes;
        spacing = all.inner == 1 ? 1 : lines;
        lane = threadIdx.x / spacing % lanes;
        number =
            (i64)blockIdx.x * lines + (all.inner == 1 ? threadIdx.x / lanes : threadIdx.x % lines);
        start = number / all.inner * all.length * all.inner + number % all.inner;
        end = number < all.count ? all.length : 0;
    }

    DEVICE i64 at(i64 i) const { return start + i * step; }

    // Combines the values of all the line's lanes, and gives each the result.
    template <class X, class Combine> DEVICE X across(X value, Combine combine) const {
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

    template <class X> DEVICE X sum(X value) const {
        return across(value, [](X x, X y) { return x + y; });
    }
};

#define FOR_LINE(i) for (i64 i = line.lane; i < line.end; i += line.lanes)
