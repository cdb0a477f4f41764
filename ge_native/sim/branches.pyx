"""Decides where a model's jumps, switches and activations lead."""

from libc.stdint cimport int32_t, int64_t, uint16_t
from libc.string cimport memcmp, memcpy, memset

from ge_native.sim cimport codes, state
from ge_native.sim.core cimport blame, find
from ge_native.sim.memory cimport move_bytes
from ge_native.sim.state cimport Branch, Label, Object, Stream

cdef extern from "runtime/base.h":
    enum:
        RT_EQUAL
        RT_NOT_EQUAL
        RT_GREATER
        RT_GREATER_OR_EQUAL
        RT_LESS

    ctypedef struct rtLabelDevInfo:
        uint16_t modelId
        uint16_t streamId
        uint16_t labelId
        uint32_t reserved "u.reserved"[3]


cdef rtError_t write_label_entry(void *table, uint32_t index, uint64_t handle) noexcept nogil:
    """The ids are for whoever reads the table. Jumps use the handle, which cannot go stale."""
    cdef Label *label = <Label *>find(handle, state.LABEL)
    cdef Object *model = find(label.model, state.MODEL)
    cdef Object *stream = find(label.stream, state.STREAM)
    cdef rtLabelDevInfo entry
    memset(&entry, 0, sizeof(entry))
    entry.modelId = model.id if model else 0
    entry.streamId = stream.id if stream else 0
    entry.labelId = label.base.id
    memcpy(entry.reserved, &handle, sizeof(handle))
    return move_bytes(<char *>table + index * sizeof(entry), &entry, sizeof(entry))


cdef uint64_t read_label_entry(const void *table, uint32_t index) noexcept nogil:
    cdef rtLabelDevInfo entry
    cdef uint64_t handle
    memcpy(&entry, <const char *>table + index * sizeof(entry), sizeof(entry))
    memcpy(&handle, entry.reserved, sizeof(handle))
    return handle


cdef rtError_t to_stream(
    Model *model, uint64_t handle, Destination *destination, geTaskFailure *failure
) noexcept nogil:
    cdef Stream *stream = <Stream *>find(handle, state.STREAM)
    if not stream or stream.model != model:
        return blame(failure, codes.STREAM_MODEL, "the stream to start is not bound to the model")
    destination[0] = Destination(stream, 0)
    return 0


cdef rtError_t to_label(
    Model *model, uint64_t handle, Destination *destination, geTaskFailure *failure
) noexcept nogil:
    cdef Label *label = <Label *>find(handle, state.LABEL)
    if not label:
        return blame(failure, codes.INVALID_HANDLE, "the jump's target is not a live label")
    cdef Stream *stream = <Stream *>find(label.stream, state.STREAM)
    cdef Task *mark
    if label.placed and stream and stream.model == model and label.position < stream.count:
        mark = &stream.tasks[label.position]
        if mark.kind == state.PLACE_LABEL and mark.of.branch.target == handle:
            destination[0] = Destination(stream, label.position)
            return 0
    return blame(failure, codes.LABEL_CONTEXT, "label %u is not set in the model", label.base.id)


cdef int64_t read_value(const void *address, int width) noexcept nogil:
    cdef int32_t narrow
    cdef int64_t wide
    if width == 4:
        memcpy(&narrow, address, 4)
        return narrow
    memcpy(&wide, address, 8)
    return wide


cdef bint holds(int64_t left, int condition, int64_t right) noexcept nogil:
    if condition == RT_EQUAL:
        return left == right
    if condition == RT_NOT_EQUAL:
        return left != right
    if condition == RT_GREATER:
        return left > right
    if condition == RT_GREATER_OR_EQUAL:
        return left >= right
    return left < right if condition == RT_LESS else left <= right


cdef rtError_t check_targets(Model *model, const Task *task, geTaskFailure *failure) noexcept nogil:
    """Check the targets that are known before the model runs."""
    cdef const Branch *branch = &task.of.branch
    cdef Destination unused
    cdef uint32_t index
    if task.kind == state.GOTO or task.kind == state.GOTO_IF:
        return to_label(model, branch.target, &unused, failure)
    if task.kind == state.ACTIVATE or task.kind == state.SWITCH:
        return to_stream(model, branch.target, &unused, failure)
    if task.kind == state.SWITCH_N:
        for index in range(branch.count):
            if to_stream(model, (<uint64_t *>task.owned)[index], &unused, failure):
                return failure.code
    return 0


cdef rtError_t decide(
    Model *model, const Task *task, Destination *destination, geTaskFailure *failure
) noexcept nogil:
    cdef const Branch *branch = &task.of.branch
    cdef uint32_t index
    cdef int64_t right
    cdef size_t row
    destination.stream = NULL
    if task.kind == state.GOTO:
        return to_label(model, branch.target, destination, failure)
    if task.kind == state.ACTIVATE:
        return to_stream(model, branch.target, destination, failure)
    if task.kind == state.GOTO_IF:
        if holds(<uint32_t>read_value(branch.left, 4), branch.condition, branch.immediate):
            return to_label(model, branch.target, destination, failure)
    elif task.kind == state.GOTO_INDEX:
        index = <uint32_t>read_value(branch.left, 4)
        if index >= branch.count:
            return blame(
                failure, codes.PARAM_INVALID, "label index %u is out of range for %u labels",
                index, branch.count
            )
        return to_label(model, read_label_entry(branch.right, index), destination, failure)
    elif task.kind == state.SWITCH:
        right = read_value(branch.right, branch.width) if branch.right else branch.immediate
        if holds(read_value(branch.left, branch.width), branch.condition, right):
            return to_stream(model, branch.target, destination, failure)
    elif task.kind == state.SWITCH_N:
        row = branch.immediate * branch.width
        for index in range(branch.count):
            if memcmp(branch.left, <const char *>branch.right + index * row, row) == 0:
                return to_stream(model, (<uint64_t *>task.owned)[index], destination, failure)
    return 0
