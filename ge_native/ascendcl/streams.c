/* Streams, events and callbacks. */
#include <time.h>

#include "core.h"

enum { NO_TIMEOUT = -1, MOST_MS_UNSUBSCRIBED = 100, LONGEST_PAUSE_NS = 500000 };

/* A wait that the driver cannot limit, made of short sleeps. */
typedef struct {
    int64_t deadline;
    long pause;
} Poll;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static Poll poll_for(int32_t milliseconds) {
    return (Poll){now() + milliseconds * INT64_C(1000000), 1000};
}

static bool pause_again(Poll *poll) {
    if (now() >= poll->deadline) {
        return false;
    }
    nanosleep(&(struct timespec){.tv_nsec = poll->pause}, NULL);
    poll->pause *= poll->pause < LONGEST_PAUSE_NS ? 2 : 1;
    return true;
}

static aclError await_with_timeout(rtError_t (*query)(void *), void *handle, rtError_t not_yet,
                                   int32_t timeout, aclError late) {
    if (timeout < NO_TIMEOUT) {
        return fail(ACL_ERROR_RT_PARAM_INVALID, "a timeout cannot be %d ms", timeout);
    }
    Poll poll = poll_for(timeout);
    while (timeout != NO_TIMEOUT && query(handle) == not_yet) {
        if (!pause_again(&poll)) {
            return fail(late, "the work was not done within %d ms", timeout);
        }
    }
    return ACL_SUCCESS;
}

static aclError create_stream(aclrtStream *stream, uint32_t priority) {
    REQUIRE(stream);
    TRY(checked(driver->rtStreamCreate(stream, (int32_t)priority)));
    remember(*stream, 0);
    return ACL_SUCCESS;
}

aclError aclrtCreateStream(aclrtStream *stream) {
    CONNECT();
    return create_stream(stream, RT_STREAM_PRIORITY_DEFAULT);
}

/* The flags only trade a card's resources for speed. */
aclError aclrtCreateStreamWithConfig(aclrtStream *stream, uint32_t priority, uint32_t flags) {
    CONNECT();
    (void)flags;
    return create_stream(stream, priority);
}

aclError aclrtDestroyStream(aclrtStream stream) {
    CONNECT();
    REQUIRE(stream);
    forget(stream);
    return checked(driver->rtStreamDestroy(stream));
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
    CONNECT();
    return awaited(driver->rtStreamSynchronize(stream));
}

aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t timeout) {
    CONNECT();
    TRY(await_with_timeout(driver->rtStreamQuery, stream, ACL_ERROR_RT_STREAM_NOT_COMPLETE, timeout,
                           ACL_ERROR_RT_STREAM_SYNC_TIMEOUT));
    return awaited(driver->rtStreamSynchronize(stream));
}

aclError aclrtStreamQuery(aclrtStream stream, aclrtStreamStatus *status) {
    CONNECT();
    REQUIRE(status);
    rtError_t code = driver->rtStreamQuery(stream);
    *status = code ? ACL_STREAM_STATUS_NOT_READY : ACL_STREAM_STATUS_COMPLETE;
    return code == ACL_ERROR_RT_STREAM_NOT_COMPLETE ? ACL_SUCCESS : checked(code);
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
    CONNECT();
    REQUIRE(event);
    return checked(driver->rtStreamWaitEvent(stream, event));
}

static aclError create_event(aclrtEvent *event) {
    REQUIRE(event);
    TRY(checked(driver->rtEventCreate(event)));
    remember(*event, 0);
    return ACL_SUCCESS;
}

aclError aclrtCreateEvent(aclrtEvent *event) {
    CONNECT();
    return create_event(event);
}

/* Each flag asks for something that a default event can do as well. */
aclError aclrtCreateEventWithFlag(aclrtEvent *event, uint32_t flags) {
    CONNECT();
    (void)flags;
    return create_event(event);
}

aclError aclrtDestroyEvent(aclrtEvent event) {
    CONNECT();
    REQUIRE(event);
    forget(event);
    return checked(driver->rtEventDestroy(event));
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) {
    CONNECT();
    REQUIRE(event);
    return checked(driver->rtEventRecord(event, stream));
}

aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream) {
    CONNECT();
    REQUIRE(event);
    return checked(driver->rtEventReset(event, stream));
}

aclError aclrtSynchronizeEvent(aclrtEvent event) {
    CONNECT();
    REQUIRE(event);
    return awaited(driver->rtEventSynchronize(event));
}

aclError aclrtSynchronizeEventWithTimeout(aclrtEvent event, int32_t timeout) {
    CONNECT();
    REQUIRE(event);
    TRY(await_with_timeout(driver->rtEventQuery, event, ACL_ERROR_RT_EVENT_NOT_COMPLETE, timeout,
                           ACL_ERROR_RT_EVENT_SYNC_TIMEOUT));
    return awaited(driver->rtEventSynchronize(event));
}

aclError aclrtEventElapsedTime(float *milliseconds, aclrtEvent start, aclrtEvent end) {
    CONNECT();
    REQUIRE(milliseconds);
    REQUIRE(start);
    REQUIRE(end);
    return checked(driver->rtEventElapsedTime(milliseconds, start, end));
}

static aclError query_event(aclrtEvent event, bool *complete) {
    REQUIRE(event);
    rtError_t code = driver->rtEventQuery(event);
    *complete = !code;
    return code == ACL_ERROR_RT_EVENT_NOT_COMPLETE ? ACL_SUCCESS : checked(code);
}

aclError aclrtQueryEvent(aclrtEvent event, aclrtEventStatus *status) {
    CONNECT();
    REQUIRE(status);
    bool complete = false;
    TRY(query_event(event, &complete));
    *status = complete ? ACL_EVENT_STATUS_COMPLETE : ACL_EVENT_STATUS_NOT_READY;
    return ACL_SUCCESS;
}

aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus *status) {
    CONNECT();
    REQUIRE(status);
    bool complete = false;
    TRY(query_event(event, &complete));
    *status = complete ? ACL_EVENT_RECORDED_STATUS_COMPLETE : ACL_EVENT_RECORDED_STATUS_NOT_READY;
    return ACL_SUCCESS;
}

aclError aclrtSubscribeReport(uint64_t thread, aclrtStream stream) {
    CONNECT();
    return checked(driver->rtSubscribeReport(thread, stream));
}

aclError aclrtUnSubscribeReport(uint64_t thread, aclrtStream stream) {
    CONNECT();
    return checked(driver->rtUnSubscribeReport(thread, stream));
}

aclError aclrtLaunchCallback(aclrtCallback callback, void *userData, aclrtCallbackBlockType block,
                             aclrtStream stream) {
    CONNECT();
    REQUIRE(callback);
    if ((unsigned)block > ACL_CALLBACK_BLOCK) {
        return fail(ACL_ERROR_INVALID_PARAM, "there is no block type %d", block);
    }
    return checked(driver->rtCallbackLaunch(callback, userData, stream, block));
}

/* Programs call this in a loop that starts before the subscription and ends after it. Waiting a
 * little for one keeps that loop from spinning, and from taking the early call for a failure. */
aclError aclrtProcessReport(int32_t timeout) {
    CONNECT();
    bool brief = timeout >= 0 && timeout < MOST_MS_UNSUBSCRIBED;
    Poll poll = poll_for(brief ? timeout : MOST_MS_UNSUBSCRIBED);
    rtError_t code;
    do {
        code = driver->rtProcessReport(timeout);
    } while (code == ACL_ERROR_RT_THREAD_SUBSCRIBE && pause_again(&poll));
    return checked(code);
}
