/* What GE's drivers offer beyond the rt* interface. libruntime.so exports these too. */
#ifndef GE_GE_EXTENSIONS_H
#define GE_GE_EXTENSIONS_H

#include "../runtime/rt.h"
#include "kernel.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

/* Why this thread's latest failed call failed. Valid until its next failure; never null. */
RTS_API const char *geGetLastError(void);

#define GE_ERROR_TEXT_SIZE 512

typedef struct geTaskFailure {
    uint32_t size;  /* of this record; set by the caller */
    rtError_t code; /* 0 if the latest failure was not a task's */
    uint32_t stream_id;
    uint32_t task_id;
    uint32_t member;       /* which member of a super kernel, else 0 */
    int32_t kernel_result; /* what the kernel returned, else 0 */
    char cause[GE_ERROR_TEXT_SIZE]; /* the kernel's own text, or the runtime's */
} geTaskFailure;

/* The task behind this thread's latest failed call. */
RTS_API rtError_t geGetLastFailure(geTaskFailure *failure);

/* ---- Host memory ---- */

#define GE_HOST_READ_ONLY 0U
#define GE_HOST_WRITABLE 1U

/* Lets every device use host memory in place, at `*address`. Ranges may overlap, repeat or be
 * empty. `*range` is never 0. The memory must outlive the tasks that use it. */
RTS_API rtError_t geHostRegister(const void *host, uint64_t size, uint32_t access, void **address,
                                 uint64_t *range);
RTS_API rtError_t geHostUnregister(uint64_t range);

/* ---- Kernels ---- */

/* rtKernelLaunchFwk runs this library's kernel of the op's name, and rtKernelLaunchEx its kernel
 * with an empty name. Such a kernel need not be registered until the task runs. */
#define GE_FWK_LIBRARY "fwk"

/* Provides an AI CPU kernel; a null library is an empty one. The definition is copied. Registering
 * the same one again is counted, and a different one under its name is refused. */
RTS_API rtError_t geCpuKernelRegister(const char *library, const geKernelDef *kernel);
RTS_API rtError_t geCpuKernelUnregister(const char *library, const char *name);

/* For rtGetFunctionByName: the kernel that runs other kernels, in order, as one task. */
#define GE_SUPER_KERNEL_NAME "ge_super_kernel"

typedef struct geSuperKernelEntry {
    uint64_t function; /* rtGetAddrByFun's address, divided by 4 */
    uint64_t args;
} geSuperKernelEntry;

typedef struct geSuperKernelLaunch {
    uint32_t block_dim;
    uint32_t args_size;
    uint64_t sm_desc; /* or 0 */
} geSuperKernelLaunch;

/* Both tables are in device memory, filled before the launch and read again by every run. Without
 * `launches` (0, or args of 16 bytes), members have the launch's blocks and an args_size of 0. */
typedef struct geSuperKernelArgs {
    uint64_t table;      /* one geSuperKernelEntry a member */
    uint64_t table_size; /* in bytes */
    uint64_t launches;   /* one geSuperKernelLaunch a member */
} geSuperKernelArgs;

/* ---- Models. None of these may be called while the model runs. ---- */

/* Changes the block count of a launch that `stream` has captured. */
RTS_API rtError_t geSetBlockDim(rtStream_t stream, uint32_t taskId, uint32_t blocks);

/* Caps the cores that a run uses at once; 0 allows all that rtGetAiCoreCount reports. */
RTS_API rtError_t geModelSetCores(rtModel_t model, uint32_t cores);

/* Called, on any thread, before and after each launch that has a dump flag. Any result but 0
 * fails the task. */
typedef int32_t (*geDumpFn)(void *userData, uint32_t streamId, uint32_t taskId, bool after);
RTS_API rtError_t geModelSetDumpHandler(rtModel_t model, geDumpFn handler, void *userData);

/* Asked about ten times a second, on the caller's thread, while a blocking rtModelExecute that
 * found its stream empty loops or waits. True ends the run as rtModelAbort does. */
typedef bool (*geInterruptFn)(void *userData);
RTS_API rtError_t geModelSetInterruptHandler(rtModel_t model, geInterruptFn handler,
                                             void *userData);

/* Times are nanoseconds of CLOCK_MONOTONIC. */
typedef struct geTaskTime {
    uint32_t stream_id;
    uint32_t task_id;
    uint32_t core;  /* 0 is the calling thread */
    uint32_t count; /* how often the task ran: more than once in a loop */
    uint64_t start; /* of the last of those times */
    uint64_t end;
    uint64_t total; /* the sum of all their durations */
} geTaskTime;

RTS_API rtError_t geModelSetProfiling(rtModel_t model, bool enabled);

/* The tasks of the latest profiled run. `*count` is how many there are, whatever the capacity. */
RTS_API rtError_t geModelGetProfile(rtModel_t model, geTaskTime *times, uint32_t capacity,
                                    uint32_t *count);

typedef struct geTracePoint {
    uint64_t id;
    uint64_t model_id;
    uint64_t time;
    uint32_t tag;
    uint32_t stream_id;
} geTracePoint;

/* Removes and returns the oldest marks of rtProfilerTrace(Ex). The latest 4096 are kept. */
RTS_API rtError_t geTakeTracePoints(geTracePoint *points, uint32_t capacity, uint32_t *count);

/* ---- Settings and accounts, for the whole process ---- */

/* Each MAX applies to each device. */
typedef enum {
    GE_OPTION_DEVICE_COUNT = 0,
    GE_OPTION_CORES = 1,
    GE_OPTION_MAX_STREAMS = 2,
    GE_OPTION_MAX_EVENTS = 3,
    GE_OPTION_MAX_NOTIFIES = 4,
    GE_OPTION_MAX_MODELS = 5,
    GE_OPTION_MAX_TASKS = 6,  /* that one stream holds */
    GE_OPTION_MAX_MEMORY = 7, /* in bytes */
    /* Any value but 0 runs streams one task at a time, in a hostile order that it alone decides. */
    GE_OPTION_ORDER_SEED = 8,
    /* How long a stalled wait gives other host threads to release it before it is a deadlock. */
    GE_OPTION_DEADLOCK_MS = 9
} geOption;

RTS_API rtError_t geSetOption(geOption option, uint64_t value);
RTS_API rtError_t geGetOption(geOption option, uint64_t *value);

typedef struct geLiveCounts {
    uint64_t size; /* of this record; set by the caller */
    uint64_t contexts;
    uint64_t streams; /* without default streams */
    uint64_t events;
    uint64_t notifies;
    uint64_t labels;
    uint64_t models;
    uint64_t images;
    uint64_t functions;
    uint64_t cpu_kernels;
    uint64_t host_ranges;
    uint64_t allocations; /* device, managed and host */
    uint64_t bytes;
} geLiveCounts;

RTS_API rtError_t geGetLiveCounts(geLiveCounts *counts);

#ifdef __cplusplus
}
#endif

#endif
