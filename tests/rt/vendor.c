/* A stand-in for a vendor's libruntime.so, of the 2025 generation if NEWER is defined.
 *
 * It logs each call and hands it to `backend`, if a test has set one. The functions that are not
 * written out here come from the generated forwarders.inc. */
#include <stdarg.h>
#include <stdio.h>

#include "ge/driver.h"

const geDriverTable *backend;
static __thread char calls[4096];

__attribute__((format(printf, 1, 2))) static void note(const char *format, ...) {
    va_list arguments;
    size_t used = strlen(calls);
    va_start(arguments, format);
    vsnprintf(calls + used, sizeof calls - used, format, arguments);
    va_end(arguments);
}

const char *take_calls(void) {
    static __thread char taken[sizeof calls];
    strcpy(taken, calls);
    calls[0] = '\0';
    return taken;
}

#define FORWARD(name, ...) (backend ? backend->name(__VA_ARGS__) : 0)
#include "forwarders.inc"

/* A call to its own exported function, which GE's library of the same names must not capture. */
rtError_t rtStreamCreate(rtStream_t *stream, int32_t priority) {
    note("rtStreamCreate\n");
    return rtStreamCreateWithFlags(stream, priority, 0);
}

rtError_t rtModelBindStream(rtModel_t model, rtStream_t stream, uint32_t flag) {
    note("rtModelBindStream flag=%#x\n", flag);
    return FORWARD(rtModelBindStream, model, stream, flag);
}

rtError_t rtEventCreateWithFlag(rtEvent_t *event, uint32_t flags) {
    note("rtEventCreateWithFlag flags=%#x\n", flags);
    return FORWARD(rtEventCreateWithFlag, event, flags);
}

#ifdef NEWER
typedef struct {
    void *args;
    void *hostInputInfoPtr;
    uint32_t argsSize;
    uint16_t tilingAddrOffset, tilingDataOffset, hostInputInfoNum;
    uint8_t hasTiling, isNoNeedH2DCopy, reserved[4];
} rtArgsEx_t;

/* The headers have declared these names with the older parameters. */
#define REDEFINE(name, parameters)                                                                \
    rtError_t newer_##name parameters __asm__(#name);                                             \
    rtError_t newer_##name parameters

rtError_t rtStreamSynchronizeWithTimeout(rtStream_t stream, int32_t timeout) {
    return rtStreamSynchronize(stream);
}

static void note_args(const char *name, const rtArgsEx_t *args) {
    bool plain = !args->hostInputInfoPtr && !args->hostInputInfoNum && !args->hasTiling;
    note("%s size=%u on_device=%d plain=%d\n", name, args->argsSize, args->isNoNeedH2DCopy, plain);
}

REDEFINE(rtMalloc, (void **address, uint64_t size, rtMemType_t type, uint16_t module)) {
    note("rtMalloc type=%#x module=%u\n", type, module);
    return FORWARD(rtMalloc, address, size, type);
}

REDEFINE(rtMallocCached, (void **address, uint64_t size, rtMemType_t type, uint16_t module)) {
    note("rtMallocCached type=%#x module=%u\n", type, module);
    return FORWARD(rtMallocCached, address, size, type);
}

REDEFINE(rtMemAllocManaged, (void **address, uint64_t size, uint32_t type, uint16_t module)) {
    note("rtMemAllocManaged type=%#x module=%u\n", type, module);
    return FORWARD(rtMemAllocManaged, address, size, type);
}

REDEFINE(rtMallocHost, (void **address, uint64_t size, uint16_t module)) {
    note("rtMallocHost module=%u\n", module);
    return FORWARD(rtMallocHost, address, size);
}

REDEFINE(rtKernelLaunchWithFlag, (const void *stub, uint32_t blocks, rtArgsEx_t *args,
                                  rtSmDesc_t *desc, rtStream_t stream, uint32_t flags)) {
    note_args("rtKernelLaunchWithFlag", args);
    return FORWARD(rtKernelLaunchWithFlag, stub, blocks, args->args, args->argsSize, desc, stream,
                   flags);
}

REDEFINE(rtKernelLaunchWithHandle, (void *image, uint64_t key, uint32_t blocks, rtArgsEx_t *args,
                                    rtSmDesc_t *desc, rtStream_t stream, const void *text)) {
    char symbol[32];
    snprintf(symbol, sizeof symbol, "tiled_%lu", key);
    note_args(symbol, args);
    return FORWARD(rtKernelLaunchWithHandle, image, symbol, blocks, args->args, args->argsSize,
                   desc, stream, text);
}

REDEFINE(rtCpuKernelLaunchWithFlag,
         (const void *library, const void *name, uint32_t blocks, const rtArgsEx_t *args,
          rtSmDesc_t *desc, rtStream_t stream, uint32_t flags)) {
    note_args("rtCpuKernelLaunchWithFlag", args);
    return FORWARD(rtCpuKernelLaunchWithFlag, library, name, blocks, args->args, args->argsSize,
                   desc, stream, flags);
}

REDEFINE(rtAicpuKernelLaunchWithFlag,
         (const rtKernelLaunchNames_t *names, uint32_t blocks, const rtArgsEx_t *args,
          rtSmDesc_t *desc, rtStream_t stream, uint32_t flags)) {
    note_args("rtAicpuKernelLaunchWithFlag", args);
    return FORWARD(rtAicpuKernelLaunchWithFlag, names, blocks, args->args, args->argsSize, desc,
                   stream, flags);
}
#endif
