/* The calls that order work: waits of the host, events, notifies and callbacks. */
#include <search.h>
#include <stdlib.h>

#include "runtime/rt_error_codes.h"
#include "strict.h"

/* A record that has been waited for, but not issued. */
typedef struct Awaited {
    Mark *mark;
    struct Awaited *next;
} Awaited;

/* An event or a notify. A wait means the latest record, or after a reset the next. Each wait for a
 * notify uses one up, so several of its records may be awaited. */
typedef struct {
    void *handle;
    Mark *latest;
    Awaited *first, *last;
    unsigned signals; /* that a wait would find. An event keeps its one until it is reset. */
    bool consumed;    /* a reset follows the wait for the next record */
} Signal;

typedef struct {
    rtCallback_t function;
    void *data;
    Mark *before, *after;
} Callback;

static void *signals;

static Timeline *timeline_of(rtStream_t stream) {
    int32_t id;
    return inner->rtGetStreamId(stream, &id) ? NULL : timeline_with_id(id);
}

static void adopt(Timeline *timeline, uint32_t flags) {
    timeline->flags = flags;
    timeline->model = NULL;
    inner->rtCtxGetCurrent(&timeline->context);
    inner->rtGetDevice(&timeline->device);
}

static Timeline *plain_timeline(rtStream_t stream) {
    Timeline *timeline = timeline_of(stream);
    if (timeline && !stream) { /* a default stream comes to be without a call */
        adopt(timeline, RT_STREAM_DEFAULT);
    }
    return timeline && !timeline->model ? timeline : NULL;
}

Timeline *tracked(rtStream_t stream) {
    return is_own_work ? NULL : plain_timeline(stream);
}

/* ---- Streams ---- */

static rtError_t create_with_flags(rtStream_t *stream, int32_t priority, uint32_t flags) {
    LOCKED();
    TRY(inner->rtStreamCreateWithFlags(stream, priority, flags));
    Timeline *timeline = timeline_of(*stream);
    if (timeline) {
        adopt(timeline, flags);
    }
    return RT_ERROR_NONE;
}

static rtError_t create(rtStream_t *stream, int32_t priority) {
    return create_with_flags(stream, priority, RT_STREAM_DEFAULT);
}

static rtError_t set_model(rtStream_t stream, rtModel_t model) {
    LOCKED();
    Timeline *timeline = timeline_of(stream);
    if (timeline) {
        timeline->model = model;
    }
    return RT_ERROR_NONE;
}

static rtError_t bind_stream(rtModel_t model, rtStream_t stream, uint32_t flag) {
    TRY(inner->rtModelBindStream(model, stream, flag));
    return set_model(stream, model);
}

static rtError_t unbind_stream(rtModel_t model, rtStream_t stream) {
    TRY(inner->rtModelUnbindStream(model, stream));
    return set_model(stream, NULL);
}

static rtError_t destroy_model(rtModel_t model) {
    TRY(inner->rtModelDestroy(model));
    LOCKED();
    for (Timeline *timeline = NULL; (timeline = next_timeline(timeline));) {
        if (timeline->model == model) {
            timeline->model = NULL;
        }
    }
    return RT_ERROR_NONE;
}

/* ---- Waits of the host. Each covers what had been issued when it began. ---- */

static Mark *mark_on(Timeline *timeline) {
    Mark *mark = new_mark(false);
    reach_mark(timeline, mark);
    return mark;
}

static Mark *mark_stream(rtStream_t stream, uint32_t needed_flags) {
    LOCKED();
    Timeline *timeline = tracked(stream);
    return timeline && (timeline->flags & needed_flags) == needed_flags ? mark_on(timeline) : NULL;
}

/* A wait that ends with the failure of a task has waited all the same. */
static rtError_t waited(Mark *mark, rtError_t code) {
    LOCKED();
    bool busy = code == ACL_ERROR_RT_STREAM_NOT_COMPLETE || code == ACL_ERROR_RT_EVENT_NOT_COMPLETE;
    if (mark && !busy) {
        learn_mark(mark);
    }
    drop_mark(mark);
    return code;
}

static rtError_t synchronize(rtStream_t stream) {
    Mark *mark = mark_stream(stream, 0);
    return waited(mark, inner->rtStreamSynchronize(stream));
}

static rtError_t query(rtStream_t stream) {
    Mark *mark = mark_stream(stream, 0);
    return waited(mark, inner->rtStreamQuery(stream));
}

static rtError_t destroy(rtStream_t stream) {
    Mark *mark = stream ? mark_stream(stream, 0) : NULL;
    return waited(mark, inner->rtStreamDestroy(stream));
}

static rtError_t execute(rtModel_t model, rtStream_t stream, uint32_t flags) {
    Mark *mark = mark_stream(stream, RT_STREAM_FORBIDDEN_DEFAULT); /* on which the call blocks */
    return waited(mark, inner->rtModelExecute(model, stream, flags));
}

/* A list, ended by a null, for the streams of a context, or without one for those of a device. */
static Mark **mark_streams(rtContext_t context, int32_t device) {
    LOCKED();
    Mark **marks = grow(NULL, 0, sizeof(Mark *));
    size_t count = 0;
    for (Timeline *timeline = NULL; (timeline = next_timeline(timeline));) {
        bool has_work = timeline->first || timeline->clock.count;
        if (has_work && (context ? timeline->context == context : timeline->device == device)) {
            marks[count++] = mark_on(timeline);
            marks = grow(marks, count * sizeof(Mark *), (count + 1) * sizeof(Mark *));
        }
    }
    return marks;
}

static rtError_t waited_for_all(Mark **marks, rtError_t code) {
    for (Mark **mark = marks; *mark; mark++) {
        waited(*mark, code);
    }
    free(marks);
    return code;
}

static rtError_t synchronize_device(void) {
    int32_t device = -1;
    inner->rtGetDevice(&device);
    Mark **marks = mark_streams(NULL, device);
    return waited_for_all(marks, inner->rtDeviceSynchronize());
}

static rtError_t reset_device(int32_t device) {
    Mark **marks = mark_streams(NULL, device);
    return waited_for_all(marks, inner->rtDeviceReset(device));
}

static rtError_t synchronize_context(void) {
    rtContext_t context = NULL;
    inner->rtCtxGetCurrent(&context);
    Mark **marks = mark_streams(context, -1);
    return waited_for_all(marks, inner->rtCtxSynchronize());
}

static rtError_t destroy_context(rtContext_t context) {
    Mark **marks = mark_streams(context, -1);
    return waited_for_all(marks, inner->rtCtxDestroy(context));
}

/* ---- Events and notifies ---- */

static int by_handle(const void *left, const void *right) {
    uintptr_t a = (uintptr_t)((const Signal *)left)->handle;
    uintptr_t b = (uintptr_t)((const Signal *)right)->handle;
    return (a > b) - (a < b);
}

static Signal *find_signal(void *handle) {
    Signal **found = tfind(&(Signal){handle}, &signals, by_handle);
    return found ? *found : NULL;
}

static Signal *signal_of(void *handle) {
    Signal *signal = find_signal(handle);
    if (!signal) {
        signal = grow(NULL, 0, sizeof *signal);
        signal->handle = handle;
        tsearch(signal, &signals, by_handle);
    }
    return signal;
}

static void await_another(Signal *signal) {
    Awaited *added = grow(NULL, 0, sizeof *added);
    added->mark = new_mark(false);
    *(signal->first ? &signal->last->next : &signal->first) = added;
    signal->last = added;
}

static Mark *take_awaited(Signal *signal) {
    Awaited first = *signal->first;
    free(signal->first);
    signal->first = first.next;
    return first.mark;
}

static rtError_t forget_signal(void *handle) {
    LOCKED();
    Signal *signal = find_signal(handle);
    if (signal) {
        tdelete(signal, &signals, by_handle);
        drop_mark(signal->latest);
        while (signal->first) {
            drop_mark(take_awaited(signal));
        }
        free(signal);
    }
    return RT_ERROR_NONE;
}

/* A library's own record counts, since the library waits for it before it frees its memory. */
static rtError_t note_record(void *handle, rtStream_t stream, bool is_notify) {
    Timeline *timeline = plain_timeline(stream);
    if (timeline) {
        Signal *signal = signal_of(handle);
        signal->signals = is_notify ? signal->signals + !signal->first : !signal->consumed;
        drop_mark(signal->latest);
        signal->latest = signal->first ? take_awaited(signal) : new_mark(false);
        signal->consumed = false;
        reach_mark(timeline, signal->latest);
    }
    return RT_ERROR_NONE;
}

static rtError_t note_wait(void *handle, rtStream_t stream, bool is_notify) {
    Timeline *timeline = tracked(stream);
    Signal *signal = timeline ? signal_of(handle) : NULL;
    if (signal && signal->signals) {
        signal->signals -= is_notify;
        await_mark(timeline, signal->latest);
    } else if (signal) {
        if (is_notify || !signal->first) {
            await_another(signal);
        }
        await_mark(timeline, signal->last->mark);
    }
    return RT_ERROR_NONE;
}

static rtError_t record_event(rtEvent_t event, rtStream_t stream) {
    LOCKED();
    TRY(inner->rtEventRecord(event, stream));
    return note_record(event, stream, false);
}

static rtError_t wait_event(rtStream_t stream, rtEvent_t event) {
    LOCKED();
    TRY(inner->rtStreamWaitEvent(stream, event));
    return note_wait(event, stream, false);
}

static rtError_t reset_event(rtEvent_t event, rtStream_t stream) {
    LOCKED();
    TRY(inner->rtEventReset(event, stream));
    Signal *signal = tracked(stream) ? find_signal(event) : NULL;
    if (signal) {
        signal->signals = 0;
        signal->consumed = signal->first;
    }
    return RT_ERROR_NONE;
}

static Mark *latest_record(rtEvent_t event) {
    LOCKED();
    Signal *signal = is_own_work ? NULL : find_signal(event);
    return signal ? keep_mark(signal->latest) : NULL;
}

static rtError_t synchronize_event(rtEvent_t event) {
    Mark *mark = latest_record(event);
    return waited(mark, inner->rtEventSynchronize(event));
}

static rtError_t query_event(rtEvent_t event) {
    Mark *mark = latest_record(event);
    return waited(mark, inner->rtEventQuery(event));
}

static rtError_t destroy_event(rtEvent_t event) {
    TRY(inner->rtEventDestroy(event));
    return forget_signal(event);
}

static rtError_t record_notify(rtNotify_t notify, rtStream_t stream) {
    LOCKED();
    TRY(inner->rtNotifyRecord(notify, stream));
    return note_record(notify, stream, true);
}

static rtError_t wait_notify_until(rtNotify_t notify, rtStream_t stream, uint32_t seconds) {
    LOCKED();
    TRY(inner->rtNotifyWaitWithTimeOut(notify, stream, seconds));
    return note_wait(notify, stream, true);
}

static rtError_t wait_notify(rtNotify_t notify, rtStream_t stream) {
    return wait_notify_until(notify, stream, 0);
}

static rtError_t destroy_notify(rtNotify_t notify) {
    TRY(inner->rtNotifyDestroy(notify));
    return forget_signal(notify);
}

/* ---- Callbacks ---- */

static void run_callback(void *record) {
    Callback callback;
    {
        LOCKED(); /* until the launch has filled it in */
        callback = *(Callback *)record;
        free(record);
    }
    waited(callback.before, RT_ERROR_NONE);
    callback_depth++;
    callback.function(callback.data);
    callback_depth--;
    if (callback.after) {
        LOCKED();
        release_mark(callback.after);
        drop_mark(callback.after);
    }
}

static rtError_t launch_callback(rtCallback_t function, void *data, rtStream_t stream,
                                 bool blocks) {
    LOCKED();
    Timeline *timeline = function ? tracked(stream) : NULL;
    if (!timeline) {
        return inner->rtCallbackLaunch(function, data, stream, blocks);
    }
    Callback *callback = grow(NULL, 0, sizeof *callback);
    rtError_t code = inner->rtCallbackLaunch(run_callback, callback, stream, blocks);
    if (code) {
        free(callback);
        return code;
    }
    *callback = (Callback){function, data, mark_on(timeline), blocks ? new_mark(true) : NULL};
    if (blocks) {
        await_mark(timeline, callback->after);
    }
    return RT_ERROR_NONE;
}

void install_streams(geDriverTable *table) {
    table->rtStreamCreate = create;
    table->rtStreamCreateWithFlags = create_with_flags;
    table->rtStreamSynchronize = synchronize;
    table->rtStreamQuery = query;
    table->rtStreamDestroy = destroy;
    table->rtModelBindStream = bind_stream;
    table->rtModelUnbindStream = unbind_stream;
    table->rtModelDestroy = destroy_model;
    table->rtModelExecute = execute;
    table->rtDeviceSynchronize = synchronize_device;
    table->rtDeviceReset = reset_device;
    table->rtCtxSynchronize = synchronize_context;
    table->rtCtxDestroy = destroy_context;
    table->rtEventRecord = record_event;
    table->rtStreamWaitEvent = wait_event;
    table->rtEventReset = reset_event;
    table->rtEventSynchronize = synchronize_event;
    table->rtEventQuery = query_event;
    table->rtEventDestroy = destroy_event;
    table->rtNotifyRecord = record_notify;
    table->rtNotifyWait = wait_notify;
    table->rtNotifyWaitWithTimeOut = wait_notify_until;
    table->rtNotifyDestroy = destroy_notify;
    table->rtCallbackLaunch = launch_callback;
}
