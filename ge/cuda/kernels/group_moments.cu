// Makes the moments of one group of one image a block, from the sums of its `size` channels.
#include "moments.cuh"

struct Args {
    const Sums *sums;
    T *y;
    i64 pixels, size, parts, plane;
};

KERNEL(BLOCK) {
    await_inputs();
    const i64 count = a.size * a.parts;
    Sums *shared = (Sums *)shared_memory(), own = {};
    for (i64 i = threadIdx.x; i < count; i += BLOCK) own += a.sums[blockIdx.x * count + i];
    shared[threadIdx.x] = own;
    for (int reach = BLOCK / 2; reach; reach /= 2) {
        __syncthreads();
        if (threadIdx.x < reach) shared[threadIdx.x] += shared[threadIdx.x + reach];
    }
    __syncthreads();
    const double values = a.pixels * a.size, mean = shared->plain / values;
    const double variance = maximum(shared->squares / values - mean * mean, 0.0);
    for (i64 i = threadIdx.x; i < a.size; i += BLOCK) {
        T *y = a.y + blockIdx.x * a.size + i;
        y[0] = T(mean), y[a.plane] = T(mean - (Wide<T>)T(mean)), y[2 * a.plane] = T(variance);
    }
}
