// A row that fits the registers of LANES lanes of one warp: PACKS packs of V elements in each.
#pragma once

struct Row {
    i64 start;
    int first, length; // of this lane's elements. `length` is 0 beyond the last row.

    DEVICE Row(i64 rows, i64 size) : first(threadIdx.x % LANES * V) {
        const i64 number = (i64)blockIdx.x * (BLOCK / LANES) + threadIdx.x / LANES;
        start = number * size, length = number < rows ? size : 0;
    }
};

#define FOR_PACKS                                                                                  \
    _Pragma("unroll") for (int p = 0, at = row.first; p < PACKS;                                   \
                           p++, at += LANES * V) if (at < row.length)
#define FOR_ITEMS EACH(i, V)
