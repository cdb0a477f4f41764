"""Labels, and the calls that put jumps, switches and activations into a model."""

from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport malloc
from libc.string cimport memcpy

from ge_native.driver cimport rtError_t
from ge_native.sim cimport codes, state
from ge_native.sim.branches cimport write_label_entry
from ge_native.sim.core cimport (
    create, create_here, destroy, fail, last_code, lock, missing, out_of_memory, require, unlock,
)
from ge_native.sim.memory cimport READ, WRITE, check_device_range, check_host_range
from ge_native.sim.state cimport Branch, Label, Object, Stream, Task, TaskKind
from ge_native.sim.streams cimport issue, open_stream, submit
from ge_native.sim.tasks cimport new_task

cdef extern from "runtime/base.h":
    enum:
        RT_LESS_OR_EQUAL
        RT_SWITCH_INT64

    ctypedef struct rtLabelDevInfo:
        pass


cdef rtError_t create_label(uint64_t *result, void *model, void *stream) noexcept nogil:
    """The model and the stream are each null or a handle that the caller has checked."""
    if not result:
        return missing("the result")
    cdef Object *owner = NULL
    cdef Label *label = NULL
    lock()
    if model or stream:
        owner = require(model, state.MODEL) if model else require(stream, state.STREAM)
        if owner:
            label = <Label *>create(state.LABEL, owner.device, owner.context)
    else:
        label = <Label *>create_here(state.LABEL)
    if label:
        label.model = <uint64_t>model
        label.stream = <uint64_t>stream
        result[0] = label.base.handle
    unlock()
    return 0 if label else last_code()


cdef api rtError_t rtLabelCreate(uint64_t *result) noexcept nogil:
    return create_label(result, NULL, NULL)


cdef api rtError_t rtLabelCreateV2(uint64_t *result, void *model) noexcept nogil:
    return create_label(result, model, NULL) if require(model, state.MODEL) else last_code()


cdef api rtError_t rtLabelCreateEx(uint64_t *result, void *stream) noexcept nogil:
    return create_label(result, NULL, stream) if require(stream, state.STREAM) else last_code()


cdef api rtError_t rtLabelCreateExV2(uint64_t *result, void *model, void *stream) noexcept nogil:
    if not require(model, state.MODEL) or not require(stream, state.STREAM):
        return last_code()
    return create_label(result, model, stream)


cdef api rtError_t rtLabelDestroy(void *handle) noexcept nogil:
    lock()
    cdef Object *label = require(handle, state.LABEL)
    if label:
        destroy(label)
    unlock()
    return 0 if label else last_code()


cdef api rtError_t rtLabelSet(void *handle, void *stream_handle) noexcept nogil:
    cdef Task task = new_task(state.PLACE_LABEL)
    cdef Label *label
    cdef Stream *stream
    task.of.branch.target = <uint64_t>handle
    lock()
    try:
        label = <Label *>require(handle, state.LABEL)
        stream = open_stream(stream_handle) if label else NULL
        if not stream:
            return last_code()
        if label.placed:
            return fail(codes.LABEL_CONTEXT, "label %u has been set already", label.base.id)
        if label.stream and label.stream != stream.base.handle:
            return fail(codes.LABEL_CONTEXT, "label %u is for another stream", label.base.id)
        if label.model and stream.model and label.model != stream.model.base.handle:
            return fail(codes.LABEL_CONTEXT, "label %u is for another model", label.base.id)
        if submit(stream, &task):
            return last_code()
        label.model = stream.model.base.handle
        label.stream = stream.base.handle
        label.position = task.id
        label.placed = True
        return 0
    finally:
        unlock()


cdef api rtError_t rtLabelListCpy(
    void **labels, uint32_t count, void *table, uint32_t capacity
) noexcept nogil:
    cdef uint64_t size = <uint64_t>count * sizeof(rtLabelDevInfo)
    cdef uint32_t index
    if not labels or count == 0:
        return fail(codes.PARAM_INVALID, "the list of labels is empty")
    if size > capacity:
        return fail(codes.PARAM_INVALID, "%u labels need %lu bytes, not %u", count, size, capacity)
    lock()
    try:
        if check_host_range("the labels", labels, count * sizeof(void *), READ):
            return last_code()
        if check_device_range("the label table", table, size, WRITE):
            return last_code()
        for index in range(count):
            if not require(labels[index], state.LABEL):
                return last_code()
            if write_label_entry(table, index, <uint64_t>labels[index]):
                return last_code()
        return 0
    finally:
        unlock()


cdef rtError_t issue_branch(TaskKind kind, Branch branch, void *stream) noexcept nogil:
    cdef Task task = new_task(kind)
    cdef bint to_label = kind == state.GOTO or kind == state.GOTO_IF
    if not require(<void *>branch.target, state.LABEL if to_label else state.STREAM):
        return last_code()
    task.of.branch = branch
    return issue(stream, &task)


cdef rtError_t check_test(uint32_t condition, uint32_t data_type) noexcept nogil:
    if condition > RT_LESS_OR_EQUAL:
        return fail(codes.PARAM_INVALID, "there is no condition %u", condition)
    if data_type > RT_SWITCH_INT64:
        return fail(codes.PARAM_INVALID, "there is no switch data type %u", data_type)
    return 0


cdef inline int width_of(uint32_t data_type) noexcept nogil:
    return 8 if data_type == RT_SWITCH_INT64 else 4


cdef api rtError_t rtLabelGoto(uint64_t label, void *stream) noexcept nogil:
    return issue_branch(state.GOTO, Branch(label, NULL, NULL, 0, 0, 0, 0), stream)


cdef api rtError_t rtLabelGotoEx(uint64_t label, void *stream) noexcept nogil:
    return rtLabelGoto(label, stream)


cdef api rtError_t rtLabelSwitch(
    void *value, uint32_t condition, uint32_t immediate, uint64_t label, void *stream
) noexcept nogil:
    cdef Branch branch = Branch(label, value, NULL, immediate, 0, condition, 4)
    return check_test(condition, 0) or issue_branch(state.GOTO_IF, branch, stream)


cdef api rtError_t rtLabelSwitchByIndex(
    void *index, uint32_t count, void *table, void *stream
) noexcept nogil:
    cdef Task task = new_task(state.GOTO_INDEX)
    if count == 0:
        return fail(codes.PARAM_INVALID, "a switch needs at least one label")
    task.of.branch = Branch(0, index, table, 0, count, 0, 4)
    return issue(stream, &task)


cdef api rtError_t rtStreamActive(uint64_t target, void *stream) noexcept nogil:
    return issue_branch(state.ACTIVATE, Branch(target, NULL, NULL, 0, 0, 0, 0), stream)


cdef api rtError_t rtStreamSwitch(
    void *value, uint32_t condition, int64_t immediate, uint64_t target, void *stream
) noexcept nogil:
    cdef Branch branch = Branch(target, value, NULL, immediate, 0, condition, 8)
    return check_test(condition, 0) or issue_branch(state.SWITCH, branch, stream)


cdef api rtError_t rtStreamSwitchEx(
    void *left, uint32_t condition, void *right, uint64_t target, void *stream, uint32_t data_type
) noexcept nogil:
    cdef Branch branch = Branch(target, left, right, 0, 0, condition, width_of(data_type))
    if not right:
        return missing("the right value")
    return check_test(condition, data_type) or issue_branch(state.SWITCH, branch, stream)


cdef api rtError_t rtStreamSwitchN(
    void *key, uint32_t length, void *rows, void **targets, uint32_t count, void *stream,
    uint32_t data_type
) noexcept nogil:
    """The task owns a copy of the targets followed by the rows; `immediate` is a row's length."""
    cdef Task task = new_task(state.SWITCH_N)
    cdef uint64_t values = <uint64_t>length * count
    cdef uint64_t rows_size = values * width_of(data_type)
    cdef uint64_t targets_size = <uint64_t>count * sizeof(void *)
    cdef uint32_t index
    if values == 0 or values >> 32:
        return fail(codes.PARAM_INVALID, "a switch cannot have %u rows of %u values", count, length)
    lock()
    cdef rtError_t code = (
        check_test(0, data_type)
        or check_host_range("the rows", rows, rows_size, READ)
        or check_host_range("the targets", targets, targets_size, READ)
    )
    unlock()
    if code:
        return code
    for index in range(count):
        if not require(targets[index], state.STREAM):
            return last_code()
    task.owned = malloc(targets_size + rows_size)
    if not task.owned:
        return out_of_memory()
    memcpy(task.owned, targets, targets_size)
    rows = memcpy(<char *>task.owned + targets_size, rows, rows_size)
    task.of.branch = Branch(0, key, rows, length, count, 0, width_of(data_type))
    return issue(stream, &task)
