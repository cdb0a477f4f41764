/* Streams: queues of tasks that run in order. */
#ifndef GE_RUNTIME_STREAM_H
#define GE_RUNTIME_STREAM_H

#include "base.h"

#ifdef __cplusplus
extern "C" {
#endif

#define RT_STREAM_DEFAULT 0U
#define RT_STREAM_PERSISTENT 1U
#define RT_STREAM_FORCE_COPY 2U
#define RT_STREAM_HUGE 4U
#define RT_STREAM_AICPU 8U
#define RT_STREAM_FORBIDDEN_DEFAULT 0x10U
#define RT_STREAM_HEAD 0x20U
#define RT_STREAM_PRIMARY_DEFAULT 0x40U
#define RT_STREAM_PRIMARY_FIRST_DEFAULT 0x80U

#define RT_STREAM_PRIORITY_DEFAULT 0
#define RT_NORMAL_STREAM 0U
#define RT_HUGE_STREAM 1U

RTS_API rtError_t rtStreamCreate(rtStream_t *stream, int32_t priority);
RTS_API rtError_t rtStreamCreateWithFlags(rtStream_t *stream, int32_t priority, uint32_t flags);
RTS_API rtError_t rtStreamDestroy(rtStream_t stream);

/* Waits until the stream is empty. The result is that of its first failed task, if any. */
RTS_API rtError_t rtStreamSynchronize(rtStream_t stream);

/* 0 if idle, else ACL_ERROR_RT_STREAM_NOT_COMPLETE. */
RTS_API rtError_t rtStreamQuery(rtStream_t stream);
RTS_API rtError_t rtGetStreamId(rtStream_t stream, int32_t *id);
RTS_API rtError_t rtGetMaxStreamAndTask(uint32_t type, uint32_t *streams, uint32_t *tasks);
RTS_API rtError_t rtStreamWaitEvent(rtStream_t stream, rtEvent_t event);

/* The rest are tasks of a model. This one, on `stream`, starts `target`. */
RTS_API rtError_t rtStreamActive(rtStream_t target, rtStream_t stream);

/* If the test of the device's int64 at `value` holds, `target` starts and `stream` stops. */
RTS_API rtError_t rtStreamSwitch(void *value, rtCondition_t condition, int64_t immediate,
                                 rtStream_t target, rtStream_t stream);
RTS_API rtError_t rtStreamSwitchEx(void *left, rtCondition_t condition, void *right,
                                   rtStream_t target, rtStream_t stream, rtSwitchDataType_t type);

/* Passes control to the target whose row of `rows`, `length` values long, equals the key. */
RTS_API rtError_t rtStreamSwitchN(void *key, uint32_t length, void *rows, rtStream_t *targets,
                                  uint32_t count, rtStream_t stream, rtSwitchDataType_t type);

#ifdef __cplusplus
}
#endif

#endif
