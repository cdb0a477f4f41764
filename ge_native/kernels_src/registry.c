#include "registry.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "isa.h"
#include "kernels.h"

#define KERNEL(name) {sizeof(geKernelDef), 0, #name, run_##name, tile_##name, NULL}

const geKernelDef kernel_table[] = {
    KERNEL(matmul_packed),
    KERNEL(matmul),
    KERNEL(conv2d),
    KERNEL(conv2d_winograd),
    KERNEL(depthwise_conv2d),
    KERNEL(pool2d),
    KERNEL(softmax),
    KERNEL(layer_norm),
    KERNEL(reduce),
    KERNEL(attention),
    KERNEL(elementwise),
    KERNEL(copy),
    KERNEL(concat),
    KERNEL(pad),
    KERNEL(gather),
    KERNEL(store_ints),
    KERNEL(gather_elements),
    KERNEL(top_k),
    KERNEL(cumsum),
    KERNEL(scatter_rows),
    KERNEL(recurrent),
    KERNEL(gather_panels),
    KERNEL(expanded_depthwise_conv2d),
    KERNEL(integer_matmul),
    KERNEL(integer_conv2d),
    KERNEL(gather_sum),
    KERNEL(roi_align),
    KERNEL(grouped_conv2d),
};
const uint32_t kernel_count = sizeof kernel_table / sizeof *kernel_table;

const Isa *_Atomic active_isa;

#ifdef __x86_64__
/* __builtin_cpu_supports also asks whether the operating system saves the registers. */
static bool has_avx2(void) {
    unsigned eax, ebx, ecx, edx; /* not every compiler has a name for F16C */
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

static bool has_avx512(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
}
#endif

static const Isa *supported_isa(uint32_t index) {
    const Isa *supported[3];
    uint32_t count = 0;
#if defined(__x86_64__)
    if (has_avx2()) {
        if (has_avx512()) supported[count++] = &avx512_isa;
        supported[count++] = &avx2_isa;
    }
#elif defined(__aarch64__)
    supported[count++] = &neon_isa;
#endif
    supported[count++] = &portable_isa;
    return index < count ? supported[index] : NULL;
}

const char *available_isa(uint32_t index) {
    const Isa *isa = supported_isa(index);
    return isa ? isa->name : NULL;
}

void activate_isa(uint32_t index) { active_isa = supported_isa(index); }

const char *active_isa_name(void) { return current_isa()->name; }
