#include "registry.h"

#include "isa.h"
#include "kernels.h"

#define KERNEL(name) {sizeof(geKernelDef), 0, #name, run_##name, tile_##name, NULL}

const geKernelDef kernel_table[] = {
    KERNEL(matmul_packed),    KERNEL(matmul),    KERNEL(conv2d),      KERNEL(conv2d_winograd),
    KERNEL(depthwise_conv2d), KERNEL(pool2d),    KERNEL(softmax),     KERNEL(layer_norm),
    KERNEL(reduce),           KERNEL(attention), KERNEL(elementwise), KERNEL(copy),
    KERNEL(concat),           KERNEL(pad),       KERNEL(gather),      KERNEL(store_ints),
    KERNEL(gather_elements),  KERNEL(top_k),     KERNEL(cumsum),      KERNEL(scatter_rows),
    KERNEL(recurrent),
};
const uint32_t kernel_count = sizeof kernel_table / sizeof *kernel_table;

const Isa *_Atomic active_isa;

static const Isa *supported_isa(uint32_t index) {
    const Isa *supported[2];
    uint32_t count = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        supported[count++] = &avx2_isa;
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
