/* Two streams, an event and a kernel of our own, through the rt* ABI.
 *
 *     cc two_streams.c $(ge config --cflags --libs) -o two_streams && ./two_streams
 */
#include <stdio.h>
#include <stdlib.h>

#include <ge/extensions.h>
#include <runtime/rt.h>

#define COUNT 1000
#define BLOCKS 8

#define CHECK(call)                                                                               \
    do {                                                                                          \
        rtError_t code = (call);                                                                  \
        if (code != RT_ERROR_NONE) {                                                              \
            fprintf(stderr, "%s: error %d: %s\n", #call, (int)code, geGetLastError());            \
            exit(1);                                                                              \
        }                                                                                         \
    } while (0)

/* One block of y = x * x. The runtime shares the blocks among its cores. */
static int32_t square(const geLaunchContext *ctx) {
    const float *x = geArg(ctx, 0);
    float *y = geArg(ctx, 1);
    uint32_t start = COUNT * ctx->block_idx / ctx->block_dim;
    uint32_t end = COUNT * (ctx->block_idx + 1) / ctx->block_dim;
    for (uint32_t i = start; i < end; i++) {
        y[i] = x[i] * x[i];
    }
    return 0;
}

int main(void) {
    static const geKernelDef kernel = {sizeof kernel, 0, "square", square, NULL, NULL};
    const rtDevBinary_t binary = {GE_DEV_BINARY_MAGIC_HOST, 0, &kernel, sizeof kernel};
    const void *stub = &kernel; /* any unique address names the function */
    float input[COUNT], output[COUNT];
    rtStream_t upload, compute;
    rtEvent_t uploaded;
    void *image, *x, *y;

    for (int i = 0; i < COUNT; i++) {
        input[i] = (float)i;
    }

    CHECK(rtSetDevice(0));
    CHECK(rtDevBinaryRegister(&binary, &image));
    CHECK(rtFunctionRegister(image, stub, "square", "square", FUNC_MODE_NORMAL));
    CHECK(rtStreamCreate(&upload, RT_STREAM_PRIORITY_DEFAULT));
    CHECK(rtStreamCreate(&compute, RT_STREAM_PRIORITY_DEFAULT));
    CHECK(rtEventCreate(&uploaded));
    CHECK(rtMalloc(&x, sizeof input, RT_MEMORY_HBM));
    CHECK(rtMalloc(&y, sizeof output, RT_MEMORY_HBM));

    CHECK(rtMemcpyAsync(x, sizeof input, input, sizeof input, RT_MEMCPY_HOST_TO_DEVICE, upload));
    CHECK(rtEventRecord(uploaded, upload));

    void *args[] = {x, y};
    CHECK(rtStreamWaitEvent(compute, uploaded));
    CHECK(rtKernelLaunch(stub, BLOCKS, args, sizeof args, NULL, compute));
    CHECK(rtMemcpyAsync(output, sizeof output, y, sizeof output, RT_MEMCPY_DEVICE_TO_HOST,
                        compute));
    CHECK(rtStreamSynchronize(compute));

    double sum = 0;
    for (int i = 0; i < COUNT; i++) {
        sum += output[i];
    }
    printf("the squares below %d add up to %.0f\n", COUNT, sum);

    CHECK(rtFree(x));
    CHECK(rtFree(y));
    CHECK(rtEventDestroy(uploaded));
    CHECK(rtStreamDestroy(upload));
    CHECK(rtStreamDestroy(compute));
    CHECK(rtDevBinaryUnRegister(image));
    CHECK(rtDeviceReset(0));
    return 0;
}
