// Ends what `single_query.cu` has begun: a block takes a head, whose keys were cut into `parts`.
#include "single_query.cuh"

KERNEL(BLOCK) {
    await_inputs();
    const Head head(a, 1, blockIdx.x);
    for (int column = threadIdx.x; column < VALUE_SIZE; column += BLOCK) {
        const Merged all((const Share *)a.scratch + blockIdx.x * a.parts, a.parts, column);
        head.result(a, 0)[column] = T(normalised(a, all.sum, all.total));
    }
}
