#include "registry.h"

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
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
    KERNEL(bilinear_sample),
    KERNEL(group_moments),
    KERNEL(roi_align),
    KERNEL(grouped_conv2d),
    KERNEL(block_matmul),
    KERNEL(gather_words),
    KERNEL(integer_recurrent),
    KERNEL(linear_attention),
    KERNEL(dft),
    KERNEL(stft),
};
const uint32_t kernel_count = sizeof kernel_table / sizeof *kernel_table;

const InstructionSet *_Atomic active_set;

#ifdef __x86_64__
/* __builtin_cpu_supports also asks whether the operating system saves the registers. */
static bool has_avx2(void) {
    unsigned eax, ebx, ecx, edx; /* not every compiler has a name for F16C */
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

static bool has_avx512(void) {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
}

static bool has_avx512_vnni(void) { return has_avx512() && __builtin_cpu_supports("avx512vnni"); }

#if HAS_AVX2_VNNI
static bool has_avx2_vnni(void) {
    unsigned last_subleaf, eax, ebx, ecx, edx;
    return has_avx2() && __get_cpuid_count(7, 0, &last_subleaf, &ebx, &ecx, &edx) &&
           last_subleaf >= 1 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) &&
           (eax & 1u << 4); /* clang 13's bit_AVXVNNI is wrong */
}
#endif
#elif defined(__aarch64__)
static bool has_dot_products(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
#endif

static bool always(void) { return true; }

static const InstructionSet sets[] = {
#ifdef __x86_64__
    {"avx512_vnni", &avx512_isa, &avx512_vnni_integers, has_avx512_vnni},
    {"avx512", &avx512_isa, &avx512_integers, has_avx512},
#if HAS_AVX2_VNNI
    {"avx2_vnni", &avx2_isa, &avx2_vnni_integers, has_avx2_vnni},
#endif
    {"avx2", &avx2_isa, &avx2_integers, has_avx2},
#elif defined(__aarch64__)
    {"neon_dot", &neon_isa, &neon_dot_integers, has_dot_products},
    {"neon", &neon_isa, &neon_integers, always},
#endif
    {"portable", &portable_isa, &portable_integers, always},
};

static const InstructionSet *supported_set(uint32_t index) {
    for (size_t i = 0; i < sizeof sets / sizeof *sets; i++)
        if (sets[i].is_supported() && !index--) return &sets[i];
    return NULL;
}

const char *available_isa(uint32_t index) {
    const InstructionSet *set = supported_set(index);
    return set ? set->name : NULL;
}

void activate_isa(uint32_t index) { active_set = supported_set(index); }

const char *active_isa_name(void) { return active_set->name; }
