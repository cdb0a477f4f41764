// The kernels' hardware, on the host. Each thread of a cluster is a fiber that yields at barriers.
// Shared memory starts as NaN and copies arrive as late as they may, so a missing wait shows.
#ifndef EMULATED_HARDWARE
#define EMULATED_HARDWARE
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define DEVICE inline
#define KERNEL(threads, ...)                                                                       \
    static void kernel(const Args a);                                                              \
    extern "C" int args_size() { return sizeof(Args); }                                            \
    extern "C" void NAME(const unsigned *dims, const void *args) {                                 \
        static const void *current;                                                                \
        current = args;                                                                            \
        emulation::launch(dims, threads, [] { kernel(*(const Args *)current); });                  \
    }                                                                                              \
    static void kernel(const Args a)

struct Dim {
    unsigned x, y, z;
};
static Dim threadIdx, blockIdx, gridDim;

namespace emulation {
namespace {

constexpr int STACK = 1 << 15, MAX_COPIES = 96, GUARD = 4096;

struct Barrier {
    unsigned waiting, round;
};

struct Fiber {
    ucontext_t context;
    bool done;
    unsigned groups, copy_count;
    struct {
        void *to;
        const void *from;
        unsigned group;
    } copies[MAX_COPIES];
};

struct Warp {
    Barrier barrier;
    alignas(8) unsigned slots[2][32][6];
};

struct Block {
    Barrier barrier;
    Warp warps[16];
    char *shared;
};

ucontext_t scheduler;
Fiber *fiber;
Block blocks[8];
Barrier cluster;
unsigned block_size;
void (*body)();

void require(bool condition, const char *what) {
    if (!condition) fprintf(stderr, "emulated kernel: %s\n", what), abort();
}

void wait(Barrier &barrier, unsigned threads) {
    const unsigned round = barrier.round;
    if (++barrier.waiting == threads) barrier.waiting = 0, barrier.round++;
    for (unsigned turns = 0; barrier.round == round; turns++) {
        require(turns < 1 << 20, "not every thread reaches a barrier");
        swapcontext(&fiber->context, &scheduler);
    }
}

// Gives every lane what all lanes have passed.
const unsigned (*exchange(const void *data, unsigned size))[6] {
    Warp &warp = blocks[blockIdx.z].warps[threadIdx.x / 32];
    auto *slots = warp.slots[warp.barrier.round % 2];
    memcpy(slots[threadIdx.x % 32], data, size);
    wait(warp.barrier, 32);
    return slots;
}

void run_cluster(Fiber *fibers, char *stacks) {
    const unsigned count = block_size * gridDim.z;
    for (unsigned i = 0; i < count; i++) {
        Fiber &f = fibers[i];
        f.done = false, f.groups = f.copy_count = 0;
        f.context.uc_stack = {stacks + (size_t)i * STACK, 0, STACK}, f.context.uc_link = &scheduler;
        makecontext(&f.context, [] { body(), fiber->done = true; }, 0);
    }
    for (unsigned left = count; left;)
        for (unsigned i = count; i--;) {
            if ((fiber = fibers + i)->done) continue;
            threadIdx.x = i % block_size, blockIdx.z = i / block_size;
            swapcontext(&scheduler, &fiber->context);
            left -= fiber->done;
        }
}

void launch(const unsigned *dims, unsigned threads, void (*kernel)()) {
    require(dims[3] == threads && dims[2] <= 8, "the launch does not suit the kernel");
    gridDim = {dims[0], dims[1], dims[2]}, block_size = threads, body = kernel;
    const unsigned count = threads * gridDim.z, size = dims[6];
    auto *fibers = (Fiber *)malloc(count * sizeof(Fiber));
    auto *stacks = (char *)malloc((size_t)count * STACK);
    for (unsigned i = 0; i < count; i++) getcontext(&fibers[i].context);
    for (unsigned z = 0; z < gridDim.z; z++) blocks[z].shared = (char *)malloc(size + GUARD);
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
            for (unsigned z = 0; z < gridDim.z; z++) memset(blocks[z].shared, -1, size + GUARD);
            run_cluster(fibers, stacks);
            for (unsigned z = 0; z < gridDim.z; z++)
                for (int i = 0; i < GUARD; i++)
                    require(blocks[z].shared[size + i] == (char)-1, "it overruns shared memory");
        }
    for (unsigned z = 0; z < gridDim.z; z++) free(blocks[z].shared);
    free(fibers), free(stacks);
}

template <class To, class From> To bits_as(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

} // namespace
} // namespace emulation

#define __int_as_float(bits) emulation::bits_as<float>(bits)
#define __float_as_uint(x) emulation::bits_as<unsigned>(x)
#define __longlong_as_double(bits) emulation::bits_as<double>(bits)
#define rough_exp expf
#define __dmul_rn __fmul_rn

template <class X> static X __fmul_rn(X x, X y) {
    const volatile X product = x * y;
    return product;
}

static void __syncthreads() {
    emulation::wait(emulation::blocks[blockIdx.z].barrier, emulation::block_size);
}

static void __syncwarp() { emulation::exchange("", 0); }

static float __shfl_xor_sync(unsigned, float x, int mask) {
    return __int_as_float(emulation::exchange(&x, sizeof x)[threadIdx.x % 32 ^ mask][0]);
}

static unsigned __ballot_sync(unsigned, unsigned vote) {
    const auto *votes = emulation::exchange(&vote, sizeof vote);
    unsigned all = 0;
    for (int lane = 0; lane < 32; lane++) all |= (votes[lane][0] != 0) << lane;
    return all;
}

#define __ffs __builtin_ffs
template <class X> static X atomicAdd(X *to, X x) { return (*to += x) - x; }
template <class X> static void atomicMax(X *to, X x) { *to = x > *to ? x : *to; }

static float half_to_float(unsigned short bits) { return emulation::bits_as<_Float16>(bits); }
static unsigned short float_to_half(float x) {
    return emulation::bits_as<unsigned short>((_Float16)x);
}
static unsigned two_halves(float low, float high) {
    return float_to_half(low) | float_to_half(high) << 16;
}
static char *shared_memory() { return emulation::blocks[blockIdx.z].shared; }
static void await_inputs() {}
static void prefetch(const void *) {}
static void fence_for_host() {}

template <bool cached> static void start_copy(void *to, const void *from, bool valid) {
    using namespace emulation;
    static const char zeros[16] = {};
    require(fiber->copy_count < MAX_COPIES, "too many copies are in flight");
    require(((size_t)to | (size_t)from) % 16 == 0, "a copy is not aligned");
    fiber->copies[fiber->copy_count++] = {to, valid ? from : zeros, fiber->groups};
}

static void close_copy_group() { emulation::fiber->groups++; }

template <int latest> static void await_copies() {
    emulation::Fiber &f = *emulation::fiber;
    unsigned kept = 0;
    for (unsigned i = 0; i < f.copy_count; i++)
        if (f.copies[i].group + latest < f.groups)
            memcpy(f.copies[i].to, f.copies[i].from, 16);
        else
            f.copies[kept++] = f.copies[i];
    f.copy_count = kept;
}

template <bool transposed> static void load_matrices(unsigned (&m)[4], const void *row) {
    emulation::require((size_t)row % 16 == 0, "a row of a matrix is not aligned");
    const auto *rows = emulation::exchange(row, 16);
    const int down = threadIdx.x % 32 / 4, across = threadIdx.x % 4 * 2;
    for (int i = 0; i < 4; i++) {
        const auto at = [&](int r, int c) { return rows[8 * i + r][c / 2] >> c % 2 * 16 & 0xffff; };
        m[i] = transposed ? at(across, down) | at(across + 1, down) << 16
                          : rows[8 * i + down][across / 2];
    }
}

static void multiply_matrices(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    const unsigned mine[] = {a[0], a[1], a[2], a[3], b0, b1};
    const auto *lanes = emulation::exchange(mine, sizeof mine);
    for (int i = 0; i < 4; i++)
        for (int k = 0; k < 16; k++) {
            const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2 + i % 2;
            const unsigned left = lanes[4 * row + k % 8 / 2][k / 8 * 2 + i / 2];
            const unsigned right = lanes[4 * column + k % 8 / 2][4 + k / 8];
            sums[i] += half_to_float(left >> k % 2 * 16) * half_to_float(right >> k % 2 * 16);
        }
}

static void sync_cluster() {
    emulation::wait(emulation::cluster, emulation::block_size * gridDim.z);
}

static void leave_cluster() { sync_cluster(); }
static void keep_waiting() { swapcontext(&emulation::fiber->context, &emulation::scheduler); }

template <class T> static T *in_block(T *shared, unsigned z) {
    return (T *)(emulation::blocks[z].shared + ((const char *)shared - shared_memory()));
}

#endif
