/* Calls libruntime.so from C, for the tests and the benchmarks. A result of 0 is success. */
#include <pthread.h>

#include "ge/extensions.h"

static int32_t empty(const geLaunchContext *ctx) {
    (void)ctx;
    return 0;
}

static void *make_calls(void *rounds) {
    static const geKernelDef kernel = {sizeof kernel, 0, "empty", empty, NULL, NULL};
    const rtDevBinary_t binary = {GE_DEV_BINARY_MAGIC_HOST, 0, &kernel, sizeof kernel};
    void *image, *stream, *event, *memory;
    uint64_t word = 0;
    bool failed = rtSetDevice(0) || rtDevBinaryRegister(&binary, &image) ||
                  rtFunctionRegister(image, &kernel, "caller_empty", "empty", 0) ||
                  rtStreamCreate(&stream, 0) || rtEventCreate(&event);
    for (uintptr_t round = 0; !failed && round < (uintptr_t)rounds; round++) {
        failed = rtMalloc(&memory, 8, RT_MEMORY_HBM) ||
                 rtMemcpyAsync(memory, 8, &word, 8, RT_MEMCPY_HOST_TO_DEVICE_EX, stream) ||
                 rtKernelLaunch(&kernel, 2, memory, 8, NULL, stream) ||
                 rtEventRecord(event, stream) || rtStreamWaitEvent(NULL, event) || rtFree(memory) ||
                 !rtFree(memory);
    }
    failed = failed || rtDeviceSynchronize() || rtDevBinaryUnRegister(image) || rtDeviceReset(0);
    return (void *)(uintptr_t)failed;
}

/* If the caller holds the GIL, this returns only if none of the calls wants it. */
int call_from_another_thread(uint32_t rounds) {
    pthread_t thread;
    void *failed;
    return pthread_create(&thread, NULL, make_calls, (void *)(uintptr_t)rounds) ||
           pthread_join(thread, &failed) || failed;
}

int query_repeatedly(rtStream_t stream, uint32_t times) {
    rtError_t code = 0;
    while (!code && times--) {
        code = rtStreamQuery(stream);
    }
    return code;
}

int execute_repeatedly(rtModel_t model, rtStream_t stream, uint32_t times) {
    rtError_t code = 0;
    while (!code && times--) {
        code = rtModelExecute(model, stream, 0);
    }
    return code;
}

int register_repeatedly(uint32_t times) {
    rtError_t code = 0;
    uint64_t range;
    void *address;
    while (!code && times--) {
        code = geHostRegister(&times, sizeof times, GE_HOST_READ_ONLY, &address, &range) ||
               geHostUnregister(range);
    }
    return code;
}
