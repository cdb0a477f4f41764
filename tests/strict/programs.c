/* Small AscendCL programs, faulty and correct, chosen by name: programs MODEL.om NAME.
 * Like many real ones, they act on no result. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "acl/acl.h"

enum { X_SIZE = 32, Y_SIZE = 24, PAGES_SIZE = 4 * 65536 };

static uint32_t model;
static aclrtStream a, b;
static aclrtEvent event;
static void *x, *y, *host;
static float plain[X_SIZE / sizeof(float)];
static volatile float sink;

static aclmdlDataset *dataset_of(void *address, size_t size) {
    aclmdlDataset *dataset = aclmdlCreateDataset();
    aclmdlAddDatasetBuffer(dataset, aclCreateDataBuffer(address, size));
    return dataset;
}

static void infer(aclrtStream stream) {
    aclmdlExecuteAsync(model, dataset_of(x, X_SIZE), dataset_of(y, Y_SIZE), stream);
}

static void fetch(aclrtStream stream) {
    aclrtMemcpyAsync(host, Y_SIZE, y, Y_SIZE, ACL_MEMCPY_DEVICE_TO_HOST, stream);
}

static void fetch_now(void) {
    aclrtMemcpy(plain, sizeof plain, y, Y_SIZE, ACL_MEMCPY_DEVICE_TO_HOST);
}

static void read_host(void) {
    sink = *(volatile float *)host;
}

/* The work is surely over afterwards, but the program has no way to know that. */
static void be_lucky(void) {
    usleep(20000);
}

/* ---- Faulty ---- */

static void touches_device(void) {
    ((volatile float *)x)[2] = 1;
}

static void allocates_into_device(void) {
    aclrtMallocHost((void **)x + 1, 8);
}

static void wrong_direction(void) {
    aclrtMemcpy(x, X_SIZE, plain, X_SIZE, ACL_MEMCPY_DEVICE_TO_HOST);
}

static void pinned_as_device(void) {
    aclrtMemcpyAsync(y, Y_SIZE, host, Y_SIZE, ACL_MEMCPY_DEVICE_TO_DEVICE, a);
}

static void frees_early(void) {
    infer(a);
    be_lucky();
    aclrtFree(x);
}

static void copies_early(void) {
    infer(a);
    aclrtSynchronizeStream(b);
    be_lucky();
    fetch_now();
}

static void reads_early(void) {
    fetch(a);
    be_lucky();
    read_host();
}

static void refills_early(void) {
    aclrtMemcpyAsync(y, Y_SIZE, host, Y_SIZE, ACL_MEMCPY_HOST_TO_DEVICE, a);
    read_host();
    puts("a read is harmless");
    fflush(stdout);
    *(volatile float *)host = 1;
}

static void races(void) {
    infer(a);
    be_lucky();
    fetch(b);
}

static void runs_race(void) {
    infer(a);
    infer(b);
}

static void records_too_soon(void) {
    aclrtRecordEvent(event, a);
    infer(a);
    aclrtStreamWaitEvent(b, event);
    fetch(b);
}

static void uses_freed(void) {
    void *freed;
    aclrtMalloc(&freed, 4096, ACL_MEM_MALLOC_HUGE_FIRST);
    aclrtFree(freed);
    aclrtMemset(freed, 4096, 0, 4096);
}

static void small_buffer(void) {
    printf("%d\n", aclmdlExecute(model, dataset_of(x, X_SIZE), dataset_of(y, Y_SIZE / 2)));
}

static void pinned_output(void) {
    aclmdlExecute(model, dataset_of(x, X_SIZE), dataset_of(host, Y_SIZE));
}

static void blocking_run_races(void) {
    aclrtMemsetAsync(x, X_SIZE, 0, X_SIZE, a);
    aclmdlExecute(model, dataset_of(x, X_SIZE), dataset_of(y, Y_SIZE));
}

static void leaks(void) {
    void *memory;
    aclrtStream stream;
    aclrtMalloc(&memory, 40, ACL_MEM_MALLOC_HUGE_FIRST);
    aclrtCreateStream(&stream);
}

/* ---- Correct ---- */

static void waits_in_every_way(void) {
    aclrtStreamStatus status = ACL_STREAM_STATUS_NOT_READY;
    aclrtStream brief;
    fetch(a);
    aclrtSynchronizeStream(a);
    read_host();
    fetch(b);
    aclrtRecordEvent(event, b);
    aclrtSynchronizeEvent(event);
    read_host();
    fetch(NULL);
    aclrtSynchronizeDevice();
    read_host();
    for (fetch(a); status != ACL_STREAM_STATUS_COMPLETE; usleep(100)) {
        aclrtStreamQuery(a, &status);
    }
    read_host();
    aclrtCreateStream(&brief);
    fetch(brief);
    aclrtDestroyStream(brief);
    read_host();
}

static void orders_by_event(void) {
    infer(a);
    aclrtRecordEvent(event, a);
    aclrtStreamWaitEvent(b, event);
    fetch(b);
    aclrtSynchronizeStream(b); /* which vouches for the other stream too */
    fetch_now();
}

static void waits_before_the_record(void) {
    aclrtStreamWaitEvent(b, event);
    fetch(b);
    infer(a);
    aclrtRecordEvent(event, a);
    aclrtSynchronizeStream(b);
    read_host();
}

static void shares_a_buffer(void) {
    char *pages;
    aclrtMallocHost((void **)&pages, PAGES_SIZE);
    aclrtMemcpyAsync(pages, 8, x, 8, ACL_MEMCPY_DEVICE_TO_HOST, a);
    aclrtMemcpyAsync(pages + 8, 8, x, 8, ACL_MEMCPY_DEVICE_TO_HOST, b);
    aclrtMemsetAsync(pages + PAGES_SIZE / 2, PAGES_SIZE / 2, 7, PAGES_SIZE / 2, a);
    memset(pages + 16, 1, PAGES_SIZE / 2 - 16);
    aclrtSynchronizeDevice();
    sink = pages[PAGES_SIZE - 1];
    aclrtFreeHost(pages);
}

static void on_result(void *count) {
    read_host();
    fetch_now();
    ++*(int *)count;
}

static void reuses_buffers_behind_callbacks(void) {
    int count = 0;
    aclrtSubscribeReport(pthread_self(), a);
    for (int i = 0; i < 3; i++) {
        infer(a);
        fetch(a);
        aclrtLaunchCallback(on_result, &count, ACL_CALLBACK_BLOCK, a);
    }
    while (count < 3) {
        aclrtProcessReport(100);
    }
    aclrtUnSubscribeReport(pthread_self(), a);
}

#define PROGRAM(function) {#function, function}

static const struct {
    const char *name;
    void (*run)(void);
} programs[] = {
    PROGRAM(touches_device),   PROGRAM(wrong_direction),
    PROGRAM(pinned_as_device), PROGRAM(frees_early),
    PROGRAM(copies_early),     PROGRAM(reads_early),
    PROGRAM(refills_early),    PROGRAM(races),
    PROGRAM(runs_race),        PROGRAM(records_too_soon),
    PROGRAM(uses_freed),       PROGRAM(small_buffer),
    PROGRAM(pinned_output),    PROGRAM(blocking_run_races),
    PROGRAM(leaks),            PROGRAM(waits_in_every_way),
    PROGRAM(orders_by_event),  PROGRAM(waits_before_the_record),
    PROGRAM(shares_a_buffer),  PROGRAM(reuses_buffers_behind_callbacks),
    PROGRAM(allocates_into_device),
};

int main(int argc, char **argv) {
    if (argc != 3 || aclInit(NULL) || aclrtSetDevice(0) || aclrtCreateStream(&a) ||
        aclrtCreateStream(&b) || aclrtCreateEvent(&event) || aclmdlLoadFromFile(argv[1], &model) ||
        aclrtMalloc(&x, X_SIZE, ACL_MEM_MALLOC_HUGE_FIRST) ||
        aclrtMalloc(&y, Y_SIZE, ACL_MEM_MALLOC_HUGE_FIRST) || aclrtMallocHost(&host, Y_SIZE) ||
        aclrtMemset(x, X_SIZE, 0, X_SIZE)) {
        return 2;
    }
    size_t index = 0;
    while (strcmp(programs[index].name, argv[2])) {
        if (++index == sizeof programs / sizeof *programs) {
            return 2;
        }
    }
    programs[index].run();
    aclrtSynchronizeDevice();
    aclmdlUnload(model);
    aclrtFree(x);
    aclrtFree(y);
    aclrtFreeHost(host);
    aclrtDestroyEvent(event);
    aclrtDestroyStream(a);
    aclrtDestroyStream(b);
    aclrtResetDevice(0);
    aclFinalize();
    return 0;
}
