/* A stand-in for libcuda.so.1 that keeps the driver API's rules and runs work on the host.
 *
 * Work is deferred until something waits for it, and then only what it depends on runs, so a
 * missing synchronisation or event gives a wrong result. A module is the path of a shared object,
 * and a kernel is `void f(const unsigned dims[7], const void *params)`. Functions whose names
 * start with "mock" are for tests. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "mock_work.h"

enum { DEVICES = 2, MAX_DEPTH = 64, MAX_PARAMS = 32764, MAX_SHARED = 232448, GRANULE = 2 << 20 };
#define TOTAL_MEMORY ((size_t)8 << 30)

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static bool initialized, limited;
static char contexts[DEVICES];
static __thread char *stack[MAX_DEPTH];
static __thread int depth;
static struct { const char *name; long count; } calls[128];

static long *counter(const char *name) {
    int i = 0;
    while (calls[i].name && strcmp(calls[i].name, name)) i++;
    if (!calls[i].name) calls[i].name = strdup(name);
    return &calls[i].count;
}

static int take_lock(const char *name) {
    pthread_mutex_lock(&mutex);
    ++*counter(name);
    return 0;
}

static void drop_lock(int *unused) { (void)unused, pthread_mutex_unlock(&mutex); }

#define REQUIRE(condition, error) do { if (!(condition)) return error; } while (0)
#define TRY(call) do { int error_ = (call); if (error_) return error_; } while (0)
#define LOCKED __attribute__((cleanup(drop_lock))) int locked = take_lock(__func__)
#define STARTED LOCKED; REQUIRE(initialized, NOT_INITIALIZED)
#define IN_CONTEXT STARTED; REQUIRE(depth, INVALID_CONTEXT); TRY(sticky_error)

/* ---- For tests ---- */

long mockCalls(const char *name) { LOCKED; return *counter(name); }
int mockLiveGraphs(void) { LOCKED; return live_graphs; }
/* How many branches ran side by side in the graph that was captured last. */
int mockGraphWidth(void) { LOCKED; return latest_width; }
/* While it is on, the host cannot touch device memory, as on a card. */
void mockGuardMemory(int on) { LOCKED; guarded = on; protect(on); }
void mockClearFault(void) { LOCKED; sticky_error = 0; }
/* While it is on, the card has no room for a cluster, and lets no kernel start early. */
void mockLimitLaunches(int on) { LOCKED; limited = on; }

/* Queues work that follows a bad address. */
int mockFault(void *handle) {
    IN_CONTEXT;
    return submit(handle, (Node){.kind = FAULT});
}

/* Queues a function without parameters as a kernel, for a library's stand-in. */
int mockEnqueue(void *handle, void (*work)(void)) {
    IN_CONTEXT;
    return submit(handle, (Node){.kind = KERNEL, .kernel = (Kernel)work});
}

/* ---- Devices and contexts ---- */

int cuInit(unsigned flags) {
    LOCKED;
    REQUIRE(!flags, INVALID_VALUE);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    REQUIRE(!visible || *visible, NO_DEVICE);
    initialized = true;
    return 0;
}

int cuGetErrorName(int code, const char **text) {
    *text = error_name(code);
    return *text ? 0 : INVALID_VALUE;
}

int cuGetErrorString(int code, const char **text) { return cuGetErrorName(code, text); }
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuDeviceGetCount(int *count) { STARTED; return *count = DEVICES, 0; }

int cuDeviceGet(int *device, int ordinal) {
    STARTED;
    REQUIRE(ordinal >= 0 && ordinal < DEVICES, INVALID_DEVICE);
    return *device = ordinal, 0;
}

int cuDeviceGetName(char *name, int size, int device) {
    TRY(cuDeviceGet(&device, device));
    return snprintf(name, size, "Mock sm_90"), 0;
}

int cuDeviceTotalMem_v2(size_t *size, int device) {
    return *size = TOTAL_MEMORY, cuDeviceGet(&device, device);
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    static const int values[][2] = {
        {1, 1024}, {2, 1024}, {3, 1024}, {4, 64}, {5, INT32_MAX}, {6, 65535}, {7, 65535},
        {8, 49152}, {10, 32}, {12, 65536}, {13, 1980000}, {16, 132}, {19, 1}, {38, 50 << 20},
        {39, 2048}, {41, 1}, {75, 9}, {76, 0}, {81, 233472}, {82, 65536}, {97, MAX_SHARED},
        {106, 32}, {120, 1},
    };
    TRY(cuDeviceGet(&device, device));
    for (size_t i = 0; i < sizeof values / sizeof *values; i++) {
        if (values[i][0] == attribute) return *value = values[i][1], 0;
    }
    return INVALID_VALUE;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    TRY(cuDeviceGet(&device, device));
    return *context = &contexts[device], 0;
}

int cuDevicePrimaryCtxRelease_v2(int device) { return cuDeviceGet(&device, device); }
int cuCtxGetCurrent(void **context) { STARTED; return *context = depth ? stack[depth - 1] : 0, 0; }
int cuCtxGetDevice(int *device) { IN_CONTEXT; return *device = stack[depth - 1] - contexts, 0; }

int cuCtxPushCurrent_v2(char *context) {
    STARTED;
    REQUIRE((uintptr_t)context - (uintptr_t)contexts < DEVICES, INVALID_CONTEXT);
    REQUIRE(depth < MAX_DEPTH, OUT_OF_MEMORY);
    return stack[depth++] = context, 0;
}

int cuCtxPopCurrent_v2(void **context) {
    STARTED;
    REQUIRE(depth, INVALID_CONTEXT);
    depth--;
    if (context) *context = stack[depth];
    return 0;
}

int cuCtxSetCurrent(char *context) {
    if (depth) depth--;
    return context ? cuCtxPushCurrent_v2(context) : 0;
}

int cuCtxSynchronize(void) {
    IN_CONTEXT;
    int error = 0;
    for (Stream *stream = streams; stream; stream = stream->next) {
        if (stream->capture) error = invalidate(stream->capture, CAPTURE_UNSUPPORTED);
    }
    return error ? error : finish_all();
}

/* ---- Memory ---- */

static size_t free_memory(void) {
    size_t used = 0;
    for (Range *range = ranges; range; range = range->next) used += range->pinned ? 0 : range->size;
    return TOTAL_MEMORY - (used + GRANULE - 1) / GRANULE * GRANULE;
}

/* Only a relaxed capture lets its thread allocate and free. */
static int check_unsafe_call(void) {
    for (Stream *stream = streams; stream; stream = stream->next) {
        Graph *graph = stream->capture;
        if (graph && graph->mode != RELAXED) {
            if (graph->mode == GLOBAL || pthread_equal(graph->thread, pthread_self())) {
                return invalidate(graph, CAPTURE_UNSUPPORTED);
            }
        }
    }
    return 0;
}

static int allocate(char **address, size_t size, bool pinned) {
    TRY(check_unsafe_call());
    REQUIRE(size, INVALID_VALUE);
    REQUIRE(size <= free_memory(), OUT_OF_MEMORY);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char *start = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    REQUIRE(start != MAP_FAILED, OUT_OF_MEMORY);
    memset(start, 0xFF, size < GRANULE ? size : GRANULE); /* a NaN in every float type */
    madvise(start, size, MADV_DONTFORK); /* a forked child has not even the pinned memory */
    if (guarded && !pinned) mprotect(start, size, PROT_NONE);
    Range *range = malloc(sizeof *range);
    *range = (Range){start, size, pinned, ranges};
    ranges = range;
    return *address = start, 0;
}

static int release(char *address, bool pinned) {
    TRY(check_unsafe_call());
    Range **link = &ranges;
    while (*link && (*link)->start != address) link = &(*link)->next;
    Range *range = *link;
    REQUIRE(range && range->pinned == pinned, INVALID_VALUE);
    finish_all();
    *link = range->next;
    munmap(range->start, range->size);
    free(range);
    return 0;
}

int cuMemAlloc_v2(char **address, size_t size) { IN_CONTEXT; return allocate(address, size, 0); }
int cuMemFree_v2(char *address) { IN_CONTEXT; return release(address, false); }
int cuMemFreeHost(char *address) { IN_CONTEXT; return release(address, true); }

int cuMemHostAlloc(char **address, size_t size, unsigned flags) {
    IN_CONTEXT;
    return flags > 7 ? INVALID_VALUE : allocate(address, size, true);
}

int cuMemHostGetDevicePointer_v2(char **address, char *host, unsigned flags) {
    IN_CONTEXT;
    Range *range = range_at(host);
    REQUIRE(range && range->pinned && !flags, INVALID_VALUE);
    return *address = host, 0;
}

int cuMemGetInfo_v2(size_t *spare, size_t *total) {
    IN_CONTEXT;
    return *spare = free_memory(), *total = TOTAL_MEMORY, 0;
}

static bool overruns(const char *address, size_t size) {
    Range *range = range_at(address);
    return !address || (range && size > (size_t)(range->start + range->size - address));
}

int cuMemcpyAsync(char *target, const char *source, size_t size, void *handle) {
    IN_CONTEXT;
    Stream *stream = find_stream(handle);
    REQUIRE(stream, INVALID_HANDLE);
    REQUIRE(size, 0);
    REQUIRE(!overruns(target, size) && !overruns(source, size), INVALID_VALUE);
    REQUIRE(target + size <= source || source + size <= target || source == target, INVALID_VALUE);
    bool pageable = !range_at(target) || !range_at(source);
    if (pageable && stream->capture) return invalidate(stream->capture, CAPTURE_UNSUPPORTED);
    TRY(submit(handle, (Node){.kind = COPY, .target = target, .source = source, .size = size}));
    return pageable ? finish(stream->last) : 0;
}

int cuMemcpyHtoDAsync_v2(char *target, const char *source, size_t size, void *stream) {
    IN_CONTEXT;
    return size && !range_at(target) ? INVALID_VALUE : cuMemcpyAsync(target, source, size, stream);
}

int cuMemcpyDtoHAsync_v2(char *target, const char *source, size_t size, void *stream) {
    IN_CONTEXT;
    return size && !range_at(source) ? INVALID_VALUE : cuMemcpyAsync(target, source, size, stream);
}

int cuMemcpyDtoDAsync_v2(char *target, const char *source, size_t size, void *stream) {
    IN_CONTEXT;
    REQUIRE(!size || range_at(target), INVALID_VALUE);
    return cuMemcpyDtoHAsync_v2(target, source, size, stream);
}

int cuMemsetD8Async(char *target, unsigned char value, size_t size, void *stream) {
    IN_CONTEXT;
    REQUIRE(!size || (range_at(target) && !overruns(target, size)), INVALID_VALUE);
    return submit(stream, (Node){.kind = FILL, .target = target, .value = value, .size = size});
}

int cuStreamSynchronize(void *handle);

int cuMemcpyHtoD_v2(char *target, const char *source, size_t size) {
    TRY(cuMemcpyHtoDAsync_v2(target, source, size, NULL));
    return cuStreamSynchronize(NULL);
}

int cuMemcpyDtoH_v2(char *target, const char *source, size_t size) {
    TRY(cuMemcpyDtoHAsync_v2(target, source, size, NULL));
    return cuStreamSynchronize(NULL);
}

int cuMemsetD8_v2(char *target, unsigned char value, size_t size) {
    return cuMemsetD8Async(target, value, size, NULL);
}

/* ---- Streams and events ---- */

int cuStreamCreate(Stream **result, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(flags <= 1, INVALID_VALUE);
    *result = calloc(1, sizeof(Stream));
    (*result)->next = streams;
    streams = *result;
    return 0;
}

int cuStreamDestroy_v2(Stream *stream) {
    IN_CONTEXT;
    REQUIRE(find_stream(stream) == stream, INVALID_HANDLE);
    REQUIRE(!stream->capture, CAPTURE_UNSUPPORTED);
    Stream **link = &streams;
    while (*link != stream) link = &(*link)->next;
    *link = stream->next;
    free(stream);
    return 0;
}

int cuStreamSynchronize(void *handle) {
    IN_CONTEXT;
    Stream *stream = find_stream(handle);
    REQUIRE(stream, INVALID_HANDLE);
    return stream->capture ? invalidate(stream->capture, CAPTURE_UNSUPPORTED) : finish(stream->last);
}

int cuStreamQuery(void *handle) {
    IN_CONTEXT;
    Stream *stream = find_stream(handle);
    REQUIRE(stream, INVALID_HANDLE);
    REQUIRE(!stream->capture, invalidate(stream->capture, CAPTURE_UNSUPPORTED));
    return is_done(stream->last) ? 0 : NOT_READY;
}

int cuEventCreate(Event **result, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(flags <= 3, INVALID_VALUE);
    *result = calloc(1, sizeof(Event));
    (*result)->timed = !(flags & 2);
    return 0;
}

int cuEventDestroy_v2(Event *event) {
    IN_CONTEXT;
    REQUIRE(event, INVALID_HANDLE);
    finish_all();
    free(event);
    return 0;
}

int cuEventRecordWithFlags(Event *event, void *handle, unsigned external) {
    IN_CONTEXT;
    Stream *stream = find_stream(handle);
    REQUIRE(event && stream, INVALID_HANDLE);
    REQUIRE(!external || stream->capture, ILLEGAL_STATE);
    bool only_an_edge = stream->capture && !external;
    TRY(submit(handle, (Node){.kind = only_an_edge ? EDGE : STAMP, .event = event}));
    if (!external) {
        event->capture = stream->capture ? stream->capture->serial : 0;
        event->node = stream->capture ? stream->last_captured : stream->last;
    }
    return 0;
}

int cuEventRecord(Event *event, void *stream) { return cuEventRecordWithFlags(event, stream, 0); }

int cuStreamWaitEvent(void *handle, Event *event, unsigned flags) {
    IN_CONTEXT;
    Stream *stream = find_stream(handle);
    REQUIRE(event && stream, INVALID_HANDLE);
    REQUIRE(!flags, INVALID_VALUE);
    Graph *graph = find_capture(event->capture);
    REQUIRE(graph || !event->capture, INVALID_VALUE); /* its capture has ended */
    if (stream->capture && stream->capture != graph) {
        return event->node ? invalidate(stream->capture, CAPTURE_ISOLATION) : 0;
    }
    if (graph && !stream->capture) {
        REQUIRE(stream != &legacy_stream, invalidate(graph, CAPTURE_UNSUPPORTED));
        stream->capture = graph;
        stream->last_captured = 0;
    }
    return submit(handle, (Node){.kind = EDGE, .awaited = event->node});
}

int cuEventSynchronize(Event *event) {
    IN_CONTEXT;
    REQUIRE(event, INVALID_HANDLE);
    return event->capture ? CAPTURED_EVENT : finish(event->node);
}

int cuEventElapsedTime(float *milliseconds, Event *start, Event *end) {
    IN_CONTEXT;
    REQUIRE(start && end && start->timed && end->timed, INVALID_HANDLE);
    REQUIRE(!start->capture && !end->capture, CAPTURED_EVENT);
    REQUIRE(is_done(start->node) && is_done(end->node), NOT_READY);
    REQUIRE(start->time && end->time, INVALID_HANDLE);
    return *milliseconds = (float)(end->time - start->time), 0;
}

int cuEventElapsedTime_v2(float *milliseconds, Event *start, Event *end) {
    return cuEventElapsedTime(milliseconds, start, end);
}

/* ---- Graphs ---- */

int cuStreamBeginCapture_v2(void *handle, int mode) {
    static long serial;
    IN_CONTEXT;
    Stream *stream = find_stream(handle);
    REQUIRE(stream, INVALID_HANDLE);
    REQUIRE(stream != &legacy_stream, CAPTURE_UNSUPPORTED);
    REQUIRE(!stream->capture, ILLEGAL_STATE);
    REQUIRE(mode >= GLOBAL && mode <= RELAXED, INVALID_VALUE);
    stream->capture = malloc(sizeof(Graph));
    *stream->capture = (Graph){
        .serial = ++serial, .origin = stream, .mode = mode, .thread = pthread_self(), .owners = 1};
    stream->last_captured = 0;
    live_graphs++;
    return 0;
}

int cuStreamIsCapturing(void *handle, int *status) {
    IN_CONTEXT;
    Stream *stream = find_stream(handle);
    REQUIRE(stream, INVALID_HANDLE);
    return *status = stream->capture ? 1 + stream->capture->invalid : 0, 0;
}

int cuStreamEndCapture(void *handle, Graph **result) {
    IN_CONTEXT;
    Stream *stream = find_stream(handle);
    REQUIRE(stream, INVALID_HANDLE);
    Graph *graph = stream->capture;
    REQUIRE(graph, ILLEGAL_STATE);
    REQUIRE(graph->origin == stream, invalidate(graph, CAPTURE_UNMATCHED));
    REQUIRE(graph->mode == RELAXED || pthread_equal(graph->thread, pthread_self()), WRONG_THREAD);
    graph->last = stream->last_captured;
    int error = graph->invalid ? CAPTURE_INVALIDATED : is_joined(graph) ? 0 : CAPTURE_UNJOINED;
    latest_width = 0;
    for (Stream *other = streams; other; other = other->next) {
        if (other->capture == graph) other->capture = NULL, latest_width++;
    }
    if (error) drop_graph(graph);
    return *result = error ? NULL : graph, error;
}

int cuGraphInstantiateWithFlags(Graph **result, Graph *graph, unsigned long long flags) {
    IN_CONTEXT;
    REQUIRE(graph && !flags, INVALID_VALUE);
    graph->owners++;
    return *result = graph, 0;
}

int cuGraphLaunch(Graph *graph, void *stream) {
    IN_CONTEXT;
    REQUIRE(graph, INVALID_VALUE);
    return submit(stream, (Node){.kind = GRAPH, .graph = graph});
}

int cuGraphDestroy(Graph *graph) {
    STARTED;
    REQUIRE(graph, INVALID_VALUE);
    if (graph->owners == 1) finish_all();
    drop_graph(graph);
    return 0;
}

int cuGraphExecDestroy(Graph *graph) { return cuGraphDestroy(graph); }

/* ---- Kernels ---- */

typedef struct {
    Kernel kernel;
    unsigned max_shared;
    int (*args_size)(void); /* a card knows that from the kernel's image */
} Function;

typedef struct {
    unsigned dims[7];
    void *stream;
    void *attributes;
    unsigned attribute_count;
} LaunchConfig;

int cuModuleLoadData(void **module, const char *path) {
    IN_CONTEXT;
    TRY(check_unsafe_call());
    *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    return *module ? 0 : INVALID_IMAGE;
}

int cuModuleUnload(void *module) {
    IN_CONTEXT;
    finish_all();
    return module && !dlclose(module) ? 0 : INVALID_HANDLE;
}

int cuModuleGetFunction(Function **function, void *module, const char *name) {
    IN_CONTEXT;
    REQUIRE(module, INVALID_HANDLE);
    Kernel kernel = (Kernel)dlsym(module, name);
    REQUIRE(kernel, NOT_FOUND);
    *function = malloc(sizeof(Function));
    **function = (Function){kernel, 49152, (int (*)(void))dlsym(module, "args_size")};
    return 0;
}

int cuFuncSetAttribute(Function *function, int attribute, int value) {
    enum { MAX_DYNAMIC_SHARED_SIZE_BYTES = 8 };
    IN_CONTEXT;
    REQUIRE(function, INVALID_HANDLE);
    if (attribute == MAX_DYNAMIC_SHARED_SIZE_BYTES) {
        REQUIRE(value >= 0 && value <= MAX_SHARED, INVALID_VALUE);
        function->max_shared = value;
    }
    return 0;
}

int cuOccupancyMaxActiveClusters(int *count, Function *function, const LaunchConfig *config) {
    IN_CONTEXT;
    REQUIRE(function && config->attribute_count, INVALID_VALUE);
    return *count = !limited, 0;
}

int cuLaunchKernelEx(const LaunchConfig *config, Function *function, void **params, void **extra) {
    IN_CONTEXT;
    const unsigned *dims = config->dims;
    uint64_t threads = (uint64_t)dims[3] * dims[4] * dims[5];
    REQUIRE(function, INVALID_HANDLE);
    REQUIRE(!params || (!extra && function->args_size), INVALID_VALUE);
    REQUIRE(threads && threads <= 1024 && dims[5] <= 64, INVALID_VALUE);
    REQUIRE(dims[0] - 1 < INT32_MAX && dims[1] - 1 < 65535 && dims[2] - 1 < 65535, INVALID_VALUE);
    REQUIRE(dims[6] <= function->max_shared, INVALID_VALUE);
    REQUIRE(!limited || !config->attribute_count, INVALID_VALUE);
    Node node = {.kind = KERNEL, .kernel = function->kernel};
    memcpy(node.dims, dims, sizeof node.dims);
    const void *buffer = params ? params[0] : NULL;
    if (params) node.size = function->args_size();
    for (; extra && extra[0]; extra += 2) {
        REQUIRE(extra[0] == (void *)1 || extra[0] == (void *)2, INVALID_VALUE);
        if (extra[0] == (void *)1) buffer = extra[1];
        else node.size = *(size_t *)extra[1];
    }
    REQUIRE(node.size <= MAX_PARAMS && (buffer || !node.size), INVALID_VALUE);
    node.params = aligned_alloc(128, node.size / 128 * 128 + 128);
    if (buffer) memcpy(node.params, buffer, node.size);
    return submit(config->stream, node);
}

int cuLaunchKernel(Function *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                   void *stream, void **params, void **extra) {
    LaunchConfig config = {{grid_x, grid_y, grid_z, block_x, block_y, block_z, shared}, stream, 0, 0};
    return cuLaunchKernelEx(&config, function, params, extra);
}
