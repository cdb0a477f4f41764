/* Events and notifies, which order work between streams. */
#ifndef GE_RUNTIME_EVENT_H
#define GE_RUNTIME_EVENT_H

#include "base.h"

#ifdef __cplusplus
extern "C" {
#endif

#define RT_EVENT_DEFAULT 0xEU
#define RT_EVENT_WITH_FLAG 0xBU
#define RT_EVENT_DDSYNC_NS 1U
#define RT_EVENT_STREAM_MARK 2U
#define RT_EVENT_DDSYNC 4U
#define RT_EVENT_TIME_LINE 8U

RTS_API rtError_t rtEventCreate(rtEvent_t *event);
RTS_API rtError_t rtEventCreateWithFlag(rtEvent_t *event, uint32_t flags);
RTS_API rtError_t rtEventDestroy(rtEvent_t event);
RTS_API rtError_t rtGetEventID(rtEvent_t event, uint32_t *id);

/* An event fires when the stream reaches its record, and stays fired until a reset. */
RTS_API rtError_t rtEventRecord(rtEvent_t event, rtStream_t stream);
RTS_API rtError_t rtEventReset(rtEvent_t event, rtStream_t stream);
RTS_API rtError_t rtEventSynchronize(rtEvent_t event);

/* 0 if fired, else ACL_ERROR_RT_EVENT_NOT_COMPLETE. */
RTS_API rtError_t rtEventQuery(rtEvent_t event);
RTS_API rtError_t rtEventElapsedTime(float *milliseconds, rtEvent_t start, rtEvent_t end);
RTS_API rtError_t rtEventGetTimeStamp(uint64_t *time, rtEvent_t event);

/* A notify is cleared by the wait that it releases. */
RTS_API rtError_t rtNotifyCreate(int32_t device, rtNotify_t *notify);
RTS_API rtError_t rtNotifyDestroy(rtNotify_t notify);
RTS_API rtError_t rtNotifyRecord(rtNotify_t notify, rtStream_t stream);
RTS_API rtError_t rtNotifyWait(rtNotify_t notify, rtStream_t stream);

/* A limit of 0 means none. */
RTS_API rtError_t rtNotifyWaitWithTimeOut(rtNotify_t notify, rtStream_t stream, uint32_t seconds);
RTS_API rtError_t rtGetNotifyID(rtNotify_t notify, uint32_t *id);

#ifdef __cplusplus
}
#endif

#endif
