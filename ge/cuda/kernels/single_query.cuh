// The attention of one query over some of the keys, before it is normalised.
#pragma once
#include "attention.cuh"

struct Share {
    float peak, total, sums[VALUE_SIZE];
};

// One column of what several shares make together.
struct Merged {
    float peak = -INF, total = 0, sum = 0;

    DEVICE Merged(const Share *shares, int count, int column) {
#pragma unroll 8
        for (int i = 0; i < count; i++) peak = fmaxf(peak, shares[i].peak);
#pragma unroll 8
        for (int i = 0; i < count; i++) {
            const float factor = expf(shares[i].peak - shift_for(peak));
            total += shares[i].total * factor, sum += shares[i].sums[column] * factor;
        }
    }
};
