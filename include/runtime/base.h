/* Handles, results, labels, profiling marks and failure hooks. */
#ifndef GE_RUNTIME_BASE_H
#define GE_RUNTIME_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RTS_API __attribute__((visibility("default")))

/* 0, or a number from rt_error_codes.h. */
typedef int32_t rtError_t;
#define RT_ERROR_NONE 0

typedef void *rtContext_t;
typedef void *rtStream_t; /* null means the current context's default stream */
typedef void *rtEvent_t;
typedef void *rtNotify_t;
typedef void *rtLabel_t;
typedef void *rtModel_t;

typedef enum {
    RT_EQUAL = 0,
    RT_NOT_EQUAL = 1,
    RT_GREATER = 2,
    RT_GREATER_OR_EQUAL = 3,
    RT_LESS = 4,
    RT_LESS_OR_EQUAL = 5
} rtCondition_t;

typedef enum {
    RT_SWITCH_INT32 = 0,
    RT_SWITCH_INT64 = 1
} rtSwitchDataType_t;

/* How a stream is bound to a model: every run starts it, or it waits to be activated. */
typedef uint32_t rtStreamFlagType_t;
#define RT_HEAD_STREAM 0U
#define RT_INVALID_FLAG 0xFFFFFFFFU

typedef struct rtExceptionInfo {
    uint32_t taskid;
    uint32_t streamid;
    uint32_t tid;
    uint32_t deviceid;
    uint32_t retcode;
} rtExceptionInfo;

/* One entry of the device table that rtLabelListCpy fills. */
typedef struct rtLabelDevInfo {
    uint16_t modelId;
    uint16_t streamId;
    uint16_t labelId;
    union {
        uint32_t reserved[3];
    } u;
} rtLabelDevInfo;

typedef void (*rtTaskFailCallback)(rtExceptionInfo *info);
typedef void (*rtDeviceStateCallback)(uint32_t device, bool opened);

/* A null callback removes the hook. */
RTS_API rtError_t rtSetTaskFailCallback(rtTaskFailCallback callback);
RTS_API rtError_t rtRegTaskFailCallbackByModule(const char *name, rtTaskFailCallback callback);
RTS_API rtError_t rtRegDeviceStateCallback(const char *name, rtDeviceStateCallback callback);

/* Tasks that note the time at which the stream reaches them. */
RTS_API rtError_t rtProfilerTrace(uint64_t id, bool notify, uint32_t flags, rtStream_t stream);
RTS_API rtError_t rtProfilerTraceEx(uint64_t id, uint64_t modelId, uint16_t tag, rtStream_t stream);

/* The ids of the task that this thread issued last. */
RTS_API rtError_t rtGetTaskIdAndStreamID(uint32_t *taskId, uint32_t *streamId);

/* Labels are jump targets on a model's streams. A jump may be issued before its label is set. */
RTS_API rtError_t rtLabelCreate(rtLabel_t *label);
RTS_API rtError_t rtLabelCreateV2(rtLabel_t *label, rtModel_t model);
RTS_API rtError_t rtLabelCreateEx(rtLabel_t *label, rtStream_t stream);
RTS_API rtError_t rtLabelCreateExV2(rtLabel_t *label, rtModel_t model, rtStream_t stream);
RTS_API rtError_t rtLabelDestroy(rtLabel_t label);
RTS_API rtError_t rtLabelSet(rtLabel_t label, rtStream_t stream);
RTS_API rtError_t rtLabelGoto(rtLabel_t label, rtStream_t stream);
RTS_API rtError_t rtLabelGotoEx(rtLabel_t label, rtStream_t stream);

/* Jumps if the uint32 at `value`, on the device, meets the condition against `immediate`. */
RTS_API rtError_t rtLabelSwitch(void *value, rtCondition_t condition, uint32_t immediate,
                                rtLabel_t label, rtStream_t stream);

/* Writes one rtLabelDevInfo for each label into device memory. */
RTS_API rtError_t rtLabelListCpy(rtLabel_t *labels, uint32_t count, void *table, uint32_t capacity);

/* Jumps to the entry of `table` that the uint32 at `index`, on the device, selects. */
RTS_API rtError_t rtLabelSwitchByIndex(void *index, uint32_t count, void *table, rtStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
