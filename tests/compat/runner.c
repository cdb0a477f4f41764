/* Runs a loaded model from C, for the tests and the benchmarks. A result of 0 is success. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "acl/acl.h"

typedef struct {
    uint32_t model;
    aclmdlDataset *inputs, *outputs;
    aclrtContext context;
} Job;

static void *run_each_gear(void *argument) {
    Job *job = argument;
    aclrtStream stream;
    aclmdlBatch gears;
    aclmdlDesc *desc = aclmdlCreateDesc();
    int failed = aclrtSetCurrentContext(job->context) || aclrtCreateStream(&stream) ||
                 aclmdlGetDesc(desc, job->model) || aclmdlGetDynamicBatch(desc, &gears);
    for (size_t i = 0; !failed && i < gears.batchCount; i++) {
        failed = aclmdlSetDynamicBatchSize(job->model, job->inputs, 1, gears.batch[i]) ||
                 aclmdlExecute(job->model, job->inputs, job->outputs) ||
                 aclmdlExecuteAsync(job->model, job->inputs, job->outputs, stream) ||
                 aclrtSynchronizeStream(stream);
    }
    return (void *)(uintptr_t)(failed || aclrtDestroyStream(stream) || aclmdlDestroyDesc(desc));
}

/* If the caller holds the GIL, this returns only if none of the calls wants it. */
int run_on_another_thread(uint32_t model, aclmdlDataset *inputs, aclmdlDataset *outputs) {
    Job job = {model, inputs, outputs, NULL};
    pthread_t thread;
    void *failed;
    return aclrtGetCurrentContext(&job.context) ||
           pthread_create(&thread, NULL, run_each_gear, &job) || pthread_join(thread, &failed) ||
           failed;
}

/* The stream's own thread starts on the run while this one is still on its way to the wait. */
int run_queued(uint32_t model, aclmdlDataset *inputs, aclmdlDataset *outputs) {
    return aclmdlExecuteAsync(model, inputs, outputs, NULL) ||
           aclrtSynchronizeStreamWithTimeout(NULL, 20000);
}

static Job left_over;

static void clean_up(void) {
    printf("%d ", aclmdlExecute(left_over.model, left_over.inputs, left_over.outputs));
    printf("%d ", aclmdlUnload(left_over.model));
    printf("%d ", aclrtResetDevice(0));
    printf("%d\n", aclFinalize());
}

/* As the destructor of an extension module's static object does, after Python has shut down. */
int clean_up_at_exit(uint32_t model, aclmdlDataset *inputs, aclmdlDataset *outputs) {
    left_over = (Job){model, inputs, outputs, NULL};
    return atexit(clean_up);
}

int run_repeatedly(uint32_t model, aclmdlDataset *inputs, aclmdlDataset *outputs, uint32_t times) {
    aclError code = 0;
    while (!code && times--) {
        code = aclmdlExecute(model, inputs, outputs);
    }
    return code;
}
