// Every instruction that C++ cannot name. The tests replace this one file to run the kernels on
// the host, so no other holds assembly.
#pragma once

#define DEVICE __device__ __forceinline__
// It takes a block's threads and, to let NVRTC spend registers, how few blocks may share a
// multiprocessor. Without __grid_constant__, each thread would copy all the args in order to index
// an array there.
#define KERNEL(...)                                                                                \
    extern "C" __global__ void __launch_bounds__(__VA_ARGS__) NAME(const __grid_constant__ Args a)
#define SHARED_ADDRESS(pointer) ((unsigned)__cvta_generic_to_shared(pointer))

DEVICE float half_to_float(unsigned short bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

DEVICE unsigned short float_to_half(float x) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

DEVICE unsigned two_halves(float low, float high) {
    unsigned bits;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

// Within a few units of the last place. A result below the normal floats is 0.
DEVICE float rough_exp(float x) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.4426950408889634f));
    return x;
}

DEVICE char *shared_memory() {
    extern __shared__ __align__(16) char memory[];
    return memory;
}

// A kernel may start while the one before it still runs, and read only constants until this call.
// It lets the next kernel start in turn.
DEVICE void await_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void prefetch(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Starts to copy 16 bytes to shared memory, or zeros, from nowhere, if they are not `valid`. Bytes
// that the block will read again are `cached` on its multiprocessor.
template <bool cached> DEVICE void start_copy(void *to, const void *from, bool valid) {
    if (cached)
        asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(SHARED_ADDRESS(to)),
                     "l"(from), "r"(valid ? 16 : 0)
                     : "memory");
    else
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(SHARED_ADDRESS(to)),
                     "l"(from), "r"(valid ? 16 : 0)
                     : "memory");
}

DEVICE void close_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for this thread's groups of copies, all but the latest few.
template <int latest> DEVICE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(latest) : "memory");
}

// Four 8x8 matrices of halves. Lane i points at row i % 8 of matrix i / 8, and gets elements
// 2 * (i % 4) and the next of row i / 4 of each.
template <bool transposed> DEVICE void load_matrices(unsigned (&m)[4], const void *row) {
    if (transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                     : "r"(SHARED_ADDRESS(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                     : "r"(SHARED_ADDRESS(row))
                     : "memory");
}

// sums[16x8] += a[16x16] * b[16x8] on the tensor cores, by a whole warp. Lane i holds the sums of
// rows i / 4 and i / 4 + 8, at columns 2 * (i % 4) and the next.
DEVICE void multiply_matrices(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// The blocks that differ only in z form a cluster, and can reach each other's shared memory.
DEVICE void sync_cluster() {
#if __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.arrive;\n\tbarrier.cluster.wait;" ::: "memory");
#endif
}

// As above, but only keeps shared memory alive, and so need not wait for this thread's stores.
DEVICE void leave_cluster() {
#if __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.arrive.relaxed;\n\tbarrier.cluster.wait;" ::: "memory");
#endif
}

// Between two looks at memory that another block is about to write.
DEVICE void keep_waiting() {}

template <class T> DEVICE T *in_block(T *shared, unsigned z) {
#if __CUDA_ARCH__ >= 900
    asm("mapa.u64 %0, %0, %1;" : "+l"(shared) : "r"(z));
#endif
    return shared;
}

DEVICE void fence_for_host() { __threadfence_system(); }
