/* Models: tasks that are captured once and replayed by every run. */
#ifndef GE_RUNTIME_RT_MODEL_H
#define GE_RUNTIME_RT_MODEL_H

#include "base.h"

#ifdef __cplusplus
extern "C" {
#endif

#define EXECUTOR_NONE 0U
#define EXECUTOR_TS 1U
#define EXECUTOR_AICPU 2U

typedef enum {
    RT_MODEL_TASK_KERNEL = 0,
    RT_MODEL_TASK_EVENT_RECORD = 1,
    RT_MODEL_TASK_EVENT_WAIT = 2,
    RT_MODEL_TASK_FUSION_START = 3,
    RT_MODEL_TASK_FUSION_END = 4,
    RT_MODEL_TASK_KERNEL_EX = 5,
    RT_MODEL_TASK_HCCL = 6,
    RT_MODEL_TASK_STREAM_SWITCH = 7,
    RT_MODEL_TASK_STREAM_ACTIVE = 8,
    RT_MODEL_TASK_LABEL_SET = 9,
    RT_MODEL_TASK_LABEL_SWITCH = 10,
    RT_MODEL_TASK_LABEL_GOTO = 11,
    RT_MODEL_TASK_PROFILER_TRACE = 12,
    RT_MODEL_TASK_MEMCPY_ASYNC = 13,
    RT_MODEL_TASK_NOTIFY_RECORD = 14,
    RT_MODEL_TASK_NOTIFY_WAIT = 15,
    RT_MODEL_TASK_REDUCE_ASYNC = 16,
    RT_MODEL_TASK_RDMA_SEND = 17,
    RT_MODEL_TASK_EVENT_RESET = 18,
    RT_MODEL_TASK_MODEL_END_GRAPH = 19,
    RT_MODEL_TASK_STREAM_SWITCH_N = 20,
    RT_MODEL_TASK_RDMA_DB_SEND = 21,
    RT_MODEL_TASK_MEMCPY_ADDR_ASYNC = 22,
    RT_MODEL_TASK_STREAM_LABEL_SWITCH_BY_INDEX = 23,
    RT_MODEL_TASK_STREAM_LABEL_GOTO = 24,
    RT_MODEL_TASK_MODEL_EXIT = 25,
    RT_MODEL_TASK_ALL_KERNEL = 26,
    RT_MODEL_TASK_PROFILER_TRACE_EX = 27,
    RT_MODEL_TASK_FFTS_TASK = 28,
    RT_MODEL_TASK_FFTS_PLUS_TASK = 29
} rtModelTaskType_t;

typedef enum {
    RT_MODEL_HEAD_STREAM = 0,
    RT_MODEL_WAIT_ACTIVE_STREAM = 1
} rtModelStreamType_t;

typedef enum {
    RT_MODEL_INPUT_QUEUE = 0,
    RT_MODEL_OUTPUT_QUEUE = 1
} rtModelQueueFlag_t;

RTS_API rtError_t rtModelCreate(rtModel_t *model, uint32_t flags);
RTS_API rtError_t rtModelDestroy(rtModel_t model);
RTS_API rtError_t rtModelGetId(rtModel_t model, uint32_t *id);

/* From here on the stream's tasks are captured. Any flag but 0 makes it wait for activation. */
RTS_API rtError_t rtModelBindStream(rtModel_t model, rtStream_t stream, uint32_t flag);
RTS_API rtError_t rtModelUnbindStream(rtModel_t model, rtStream_t stream);
RTS_API rtError_t rtModelLoadComplete(rtModel_t model);

/* Queues a run on an unbound stream, and waits for it if that is RT_STREAM_FORBIDDEN_DEFAULT. */
RTS_API rtError_t rtModelExecute(rtModel_t model, rtStream_t stream, uint32_t flags);

/* The ids of the task that the model captured last. */
RTS_API rtError_t rtModelGetTaskId(rtModel_t model, uint32_t *taskId, uint32_t *streamId);
RTS_API rtError_t rtEndGraph(rtModel_t model, rtStream_t stream);
RTS_API rtError_t rtEndGraphEx(rtModel_t model, rtStream_t stream, uint32_t flags);

/* A task that ends the run with ACL_ERROR_RT_END_OF_SEQUENCE. */
RTS_API rtError_t rtModelExit(rtModel_t model, rtStream_t stream);

/* Ends the run in progress, and those that are queued, with ACL_ERROR_RT_MODEL_ABORT_NORMAL. */
RTS_API rtError_t rtModelAbort(rtModel_t model);
RTS_API rtError_t rtModelExecutorSet(rtModel_t model, uint8_t executor);
RTS_API rtError_t rtModelBindQueue(rtModel_t model, uint32_t queue, rtModelQueueFlag_t flag);

#ifdef __cplusplus
}
#endif

#endif
