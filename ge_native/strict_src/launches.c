/* Launches and branches, whose addresses only need to become the simulator's pointers. */
#include "strict.h"

static rtError_t kernel_with_flag(const void *stub, uint32_t blocks, void *args, uint32_t size,
                                  rtSmDesc_t *desc, rtStream_t stream, uint32_t flags) {
    return inner->rtKernelLaunchWithFlag(stub, blocks, reveal(args), size, reveal(desc), stream,
                                         flags);
}

static rtError_t kernel(const void *stub, uint32_t blocks, void *args, uint32_t size,
                        rtSmDesc_t *desc, rtStream_t stream) {
    return kernel_with_flag(stub, blocks, args, size, desc, stream, 0);
}

static rtError_t kernel_with_handle(void *image, const void *symbol, uint32_t blocks, void *args,
                                    uint32_t size, rtSmDesc_t *desc, rtStream_t stream,
                                    const void *text) {
    return inner->rtKernelLaunchWithHandle(image, symbol, blocks, reveal(args), size, reveal(desc),
                                           stream, text);
}

static rtError_t kernel_ex(void *args, uint32_t size, uint32_t flags, rtStream_t stream) {
    return inner->rtKernelLaunchEx(reveal(args), size, flags, stream);
}

static rtError_t kernel_fwk(const char *name, void *args, uint32_t size, uint32_t flags,
                            rtStream_t stream) {
    return inner->rtKernelLaunchFwk(name, reveal(args), size, flags, stream);
}

static rtError_t cpu_kernel_with_flag(const void *library, const void *name, uint32_t blocks,
                                      const void *args, uint32_t size, rtSmDesc_t *desc,
                                      rtStream_t stream, uint32_t flags) {
    return inner->rtCpuKernelLaunchWithFlag(library, name, blocks, reveal(args), size, reveal(desc),
                                            stream, flags);
}

static rtError_t cpu_kernel(const void *library, const void *name, uint32_t blocks,
                            const void *args, uint32_t size, rtSmDesc_t *desc, rtStream_t stream) {
    return cpu_kernel_with_flag(library, name, blocks, args, size, desc, stream, 0);
}

static rtError_t aicpu_kernel_with_flag(const rtKernelLaunchNames_t *names, uint32_t blocks,
                                        const void *args, uint32_t size, rtSmDesc_t *desc,
                                        rtStream_t stream, uint32_t flags) {
    return inner->rtAicpuKernelLaunchWithFlag(names, blocks, reveal(args), size, reveal(desc),
                                              stream, flags);
}

static rtError_t aicpu_kernel(const rtKernelLaunchNames_t *names, uint32_t blocks, const void *args,
                              uint32_t size, rtSmDesc_t *desc, rtStream_t stream) {
    return aicpu_kernel_with_flag(names, blocks, args, size, desc, stream, 0);
}

static rtError_t configure_call(uint32_t blocks, rtSmDesc_t *desc, rtStream_t stream) {
    return inner->rtConfigureCall(blocks, reveal(desc), stream);
}

static rtError_t stage_argument(const void *data, uint64_t size, uint32_t flags, void **address) {
    TRY(inner->rtKernelConfigTransArg(reveal(data), size, flags, address));
    *address = address_for(*address);
    return RT_ERROR_NONE;
}

static rtError_t stream_switch(void *value, rtCondition_t condition, int64_t immediate,
                               rtStream_t target, rtStream_t stream) {
    return inner->rtStreamSwitch(reveal(value), condition, immediate, target, stream);
}

static rtError_t stream_switch_ex(void *left, rtCondition_t condition, void *right,
                                  rtStream_t target, rtStream_t stream, rtSwitchDataType_t type) {
    return inner->rtStreamSwitchEx(reveal(left), condition, reveal(right), target, stream, type);
}

static rtError_t stream_switch_n(void *key, uint32_t length, void *rows, rtStream_t *targets,
                                 uint32_t count, rtStream_t stream, rtSwitchDataType_t type) {
    return inner->rtStreamSwitchN(reveal(key), length, reveal(rows), targets, count, stream, type);
}

static rtError_t label_switch(void *value, rtCondition_t condition, uint32_t immediate,
                              rtLabel_t label, rtStream_t stream) {
    return inner->rtLabelSwitch(reveal(value), condition, immediate, label, stream);
}

static rtError_t copy_labels(rtLabel_t *labels, uint32_t count, void *table, uint32_t capacity) {
    return inner->rtLabelListCpy(labels, count, reveal(table), capacity);
}

static rtError_t switch_by_index(void *index, uint32_t count, void *table, rtStream_t stream) {
    return inner->rtLabelSwitchByIndex(reveal(index), count, reveal(table), stream);
}

static rtError_t load_dump_plan(const void *plan, uint32_t size) {
    return inner->rtDatadumpInfoLoad(reveal(plan), size);
}

static rtError_t set_dump_buffer(rtModel_t model, void *buffer, uint32_t size, uint32_t flags) {
    return inner->rtDumpAddrSet(model, reveal(buffer), size, flags);
}

void install_launches(geDriverTable *table) {
    table->rtKernelLaunch = kernel;
    table->rtKernelLaunchWithFlag = kernel_with_flag;
    table->rtKernelLaunchWithHandle = kernel_with_handle;
    table->rtKernelLaunchEx = kernel_ex;
    table->rtKernelLaunchFwk = kernel_fwk;
    table->rtCpuKernelLaunch = cpu_kernel;
    table->rtCpuKernelLaunchWithFlag = cpu_kernel_with_flag;
    table->rtAicpuKernelLaunch = aicpu_kernel;
    table->rtAicpuKernelLaunchWithFlag = aicpu_kernel_with_flag;
    table->rtConfigureCall = configure_call;
    table->rtKernelConfigTransArg = stage_argument;
    table->rtStreamSwitch = stream_switch;
    table->rtStreamSwitchEx = stream_switch_ex;
    table->rtStreamSwitchN = stream_switch_n;
    table->rtLabelSwitch = label_switch;
    table->rtLabelListCpy = copy_labels;
    table->rtLabelSwitchByIndex = switch_by_index;
    table->rtDatadumpInfoLoad = load_dump_plan;
    table->rtDumpAddrSet = set_dump_buffer;
}
