/* One run of a plan: point its args at the caller's buffers, and execute its rtModel. */
#include "core.h"

/* A card does not hold a dynamic model to the stated size of an output, and programs rely on that
 * with part of a larger allocation. The padding of one that is no larger does not count. */
static bool has_room_behind(const aclDataBuffer *buffer, size_t size) {
    size_t past_padding = buffer->size + 2 * PADDING;
    return !strict && driver->ext->capabilities & GE_DRIVER_ZERO_COPY &&
           is_on_device(buffer->data) &&
           !driver->rtFlushCache(buffer->data, size > past_padding ? size : past_padding);
}

aclError check_buffer(const geAclRunner *runner, const char *label, bool is_output,
                      aclDataBuffer *buffer, size_t size) {
    bool is_open = is_output && runner->allocates_outputs;
    if (size && is_open && !buffer->data && !buffer->size) {
        TRY(allocate_on_device(&buffer->data, size));
        buffer->size = size;
    }
    if (size && !buffer->data) {
        return fail(ACL_ERROR_GE_PARAM_INVALID, "the address of %s is null", label);
    }
    if (buffer->size < size && !(is_open && has_room_behind(buffer, size))) {
        return as_mistake(fail(ACL_ERROR_GE_PARAM_INVALID,
                               "the buffer of %s is too small: aclCreateDataBuffer gave it %zu "
                               "bytes, but the model needs %zu", label, buffer->size, size));
    }
    return ACL_SUCCESS;
}

/* Kernels follow addresses blindly, so the driver must first vouch for the range. A driver that
 * keeps its memory from the host only gets to copy it, and checks it then. */
static aclError check_range(const char *label, void *address, size_t size) {
    if (driver->ext->capabilities & GE_DRIVER_ZERO_COPY && driver->rtFlushCache(address, size)) {
        return as_mistake(fail(ACL_ERROR_GE_PARAM_INVALID,
                               "the buffer of %s is too small, freed or not from aclrtMalloc (%s)",
                               label, driver->ext->geGetLastError()));
    }
    return ACL_SUCCESS;
}

static bool overlaps_earlier(const geAclPlan *plan, aclDataBuffer **buffers, size_t index) {
    uintptr_t start = (uintptr_t)buffers[index]->data, end = start + plan->bindings[index].size;
    for (size_t i = 0; i < index; i++) {
        uintptr_t other = (uintptr_t)buffers[i]->data;
        if (start < other + plan->bindings[i].size && other < end) {
            return true;
        }
    }
    return false;
}

/* A buffer that kernels cannot use where it is goes through the model's own memory. */
static aclError bind(const geAclRunner *runner, geAclPlan *plan, aclDataBuffer **buffers) {
    for (size_t i = 0; i < runner->input_count + runner->output_count; i++) {
        geAclBinding *binding = &plan->bindings[i];
        bool is_output = i >= runner->input_count;
        TRY(check_buffer(runner, binding->label, is_output, buffers[i], binding->size));
        bool on_host = !strict && !is_on_device(buffers[i]->data); /* as a board's may be */
        if (!on_host) {
            TRY(check_range(binding->label, buffers[i]->data, binding->size));
        }
        binding->staged = binding->copied || on_host ||
                          (uintptr_t)buffers[i]->data % binding->alignment ||
                          (is_output && overlaps_earlier(plan, buffers, i));
    }
    const aclDataBuffer *work = &runner->lent_work;
    return work->size ? check_range("the work memory", work->data, work->size) : ACL_SUCCESS;
}

/* Earlier runs may still be reading the args of a queued one, so its stream does the writing. */
static aclError patch(const geAclPlan *plan, aclDataBuffer **buffers, rtStream_t *queue) {
    for (const geAclSlot *slot = plan->slots; slot < plan->slots + plan->slot_count; slot++) {
        const geAclBinding *binding = &plan->bindings[slot->binding];
        char *start = binding->staged ? binding->place : buffers[slot->binding]->data;
        uint64_t address = (uintptr_t)start + slot->offset;
        if (queue) {
            TRY(checked(driver->rtMemcpyAsync(slot->address, sizeof address, &address,
                                              sizeof address, RT_MEMCPY_HOST_TO_DEVICE_EX,
                                              *queue)));
        } else {
            memcpy(slot->pointer, &address, sizeof address);
        }
    }
    return ACL_SUCCESS;
}

static aclError stage(const geAclBinding *binding, void *target, const void *source,
                      rtStream_t *queue) {
    size_t size = binding->size;
    if (!binding->staged || !size) {
        return ACL_SUCCESS;
    }
    rtMemcpyKind_t kind = direction_of(target, source, ACL_MEMCPY_DEVICE_TO_DEVICE);
    rtError_t code = queue ? driver->rtMemcpyAsync(target, size, source, size, kind, *queue)
                           : driver->rtMemcpy(target, size, source, size, kind);
    return code ? fail(code, "%s: %s", binding->label, driver->ext->geGetLastError()) : ACL_SUCCESS;
}

static aclError run(const geAclRunner *runner, const geAclPlan *plan, aclDataBuffer **buffers,
                    rtStream_t *queue) {
    const geAclBinding *bindings = plan->bindings;
    TRY(patch(plan, buffers, queue));
    for (size_t i = 0; i < runner->input_count; i++) {
        TRY(stage(&bindings[i], bindings[i].place, buffers[i]->data, queue));
    }
    TRY(awaited(driver->rtModelExecute(plan->model, queue ? *queue : plan->launcher, 0)));
    for (size_t i = runner->input_count; i < runner->input_count + runner->output_count; i++) {
        TRY(stage(&bindings[i], buffers[i]->data, bindings[i].place, queue));
    }
    return ACL_SUCCESS;
}

static aclError run_in_turn(geAclRunner *runner, const geAclPlan *plan, aclDataBuffer **buffers,
                            void *stream, bool queued) {
    if (!queued) {
        if (runner->in_flight) { /* a failure there is its own stream's to report */
            driver->rtEventSynchronize(runner->done);
            runner->in_flight = false;
        }
        return run(runner, plan, buffers, NULL);
    }
    if (runner->in_flight) {
        TRY(checked(driver->rtStreamWaitEvent(stream, runner->done)));
    }
    aclError code = run(runner, plan, buffers, &stream);
    rtError_t recorded = driver->rtEventRecord(runner->done, stream);
    runner->in_flight |= !recorded;
    return code ? code : checked(recorded);
}

static aclError declare_buffers(const geAclRunner *runner, const geAclPlan *plan,
                                aclDataBuffer **buffers, rtStream_t *queue) {
    for (size_t i = 0; i < runner->input_count + runner->output_count; i++) {
        bool is_output = i >= runner->input_count;
        TRY(checked(strict->declare(buffers[i]->data, plan->bindings[i].size, is_output, queue)));
    }
    return checked(strict->declare(runner->lent_work.data, runner->lent_work.size, true, queue));
}

/* Strict mode sees a run as a card would: it uses the program's buffers, and orders no others. */
aclError replay(geAclRunner *runner, geAclPlan *plan, aclDataBuffer **buffers, void *stream,
                bool queued) {
    TRY(bind(runner, plan, buffers));
    plan->last_run = ++runner->runs;
    if (!strict) {
        return run_in_turn(runner, plan, buffers, stream, queued);
    }
    TRY(declare_buffers(runner, plan, buffers, queued ? &stream : NULL));
    strict->set_own_work(true);
    aclError code = run_in_turn(runner, plan, buffers, stream, queued);
    strict->set_own_work(false);
    return code;
}
