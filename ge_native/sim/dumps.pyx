"""Dump plans: which operands of which captured launches are written to files.

A plan is GraphEngine's protobuf message OpMappingInfo. It is read here, by field number, because a
call that does not block must not take the GIL.
"""

from libc.errno cimport EEXIST, errno
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.stdio cimport FILE, fclose, fopen, fwrite, snprintf
from libc.stdlib cimport calloc, free, malloc, strtoull
from libc.string cimport memcpy, strchr, strerror, strlen, strspn
from posix.stat cimport mkdir

from ge_native.sim cimport codes, state
from ge_native.sim.core cimport (
    blame, fail, last_code, lock, next_live, out_of_memory, pointer_for, require, this_thread,
    unlock,
)
from ge_native.sim.memory cimport READ, card_of, check_device_range, move_bytes
from ge_native.sim.port cimport store
from ge_native.sim.state cimport Dump

cdef enum FieldNumber:
    PLAN_PATH = 1
    PLAN_MODEL_ID = 3
    PLAN_LOADS = 7
    PLAN_TASK = 8
    PLAN_STEPS = 9
    TASK_ID = 1
    TASK_STREAM_ID = 2
    TASK_OP = 3
    TASK_OUTPUT = 4
    TASK_INPUT = 6
    OP_NAME = 1
    TENSOR_CELL = 4
    INPUT_SIZE = 5
    OUTPUT_SIZE = 9

cdef enum WireType:
    VARINT = 0
    FIXED_64 = 1
    BYTES = 2
    FIXED_32 = 5

cdef enum:
    PATH_SIZE = 4096
    NAME_SIZE = 128

# A message, or the value of a field: bytes, or a number that then stands in `size`.
cdef struct Span:
    const uint8_t *data  # null for a number
    uint64_t size

cdef struct Plan:
    Span folder
    Span steps
    uint64_t model_id


cdef bint read_varint(Span *rest, uint64_t *value) noexcept nogil:
    cdef int shift = 0
    value[0] = 0
    while rest.data and rest.size and shift < 64:
        value[0] |= <uint64_t>(rest.data[0] & 0x7F) << shift
        shift += 7
        rest.data += 1
        rest.size -= 1
        if rest.data[-1] < 0x80:
            return True
    return False


cdef bint next_field(Span *rest, uint64_t number, Span *value) noexcept nogil:
    """Step to the next field of that number. A message ends where it stops being well formed."""
    cdef uint64_t key
    while read_varint(rest, &key):
        value[0] = Span(NULL, 8 if key & 7 == FIXED_64 else 4)
        if key & 7 not in (FIXED_32, FIXED_64):
            if key & 7 not in (VARINT, BYTES) or not read_varint(rest, &value.size):
                return False
        if key & 7 != VARINT:
            if value.size > rest.size:
                return False
            value.data = rest.data
            rest[0] = Span(rest.data + value.size, rest.size - value.size)
        if key >> 3 == number:
            return True
    return False


cdef Span bytes_in(Span message, int number) noexcept nogil:
    cdef Span value
    if not next_field(&message, number, &value) or not value.data:
        value.data = <const uint8_t *>""
        value.size = 0
    return value


cdef uint64_t number_in(Span message, int number) noexcept nogil:
    cdef Span value
    return value.size if next_field(&message, number, &value) and not value.data else 0


cdef void name_file(Dump *dump, Span op_name, Stream *stream, int port) noexcept nogil:
    cdef char name[NAME_SIZE]
    cdef size_t length = min(op_name.size, <uint64_t>NAME_SIZE - 1)
    cdef size_t index
    for index in range(length):
        name[index] = op_name.data[index] if op_name.data[index] not in (0, c"/") else c"_"
    name[length] = 0
    snprintf(
        dump.name, sizeof(dump.name), "%u.%u.%s.%s.%d.bin", stream.base.id, dump.task_id, name,
        <const char *>"output" if dump.after else <const char *>"input", port
    )


cdef rtError_t add_dumps(const Plan *plan, Span task, Stream *stream, bint after) noexcept nogil:
    """Note a task's inputs, or its outputs. The folder and the steps follow each record."""
    cdef Span rest = task
    cdef Span tensor
    cdef Dump *dump
    cdef int port = 0
    while next_field(&rest, TASK_OUTPUT if after else TASK_INPUT, &tensor):
        dump = <Dump *>calloc(1, sizeof(Dump) + plan.folder.size + plan.steps.size + 2)
        if not dump:
            return out_of_memory()
        dump.folder = <char *>memcpy(dump + 1, plan.folder.data, plan.folder.size)
        dump.steps = dump.folder + plan.folder.size + 1
        memcpy(dump.steps, plan.steps.data, plan.steps.size)
        dump.model_id = plan.model_id
        dump.task_id = number_in(task, TASK_ID)
        dump.after = after
        dump.cell = pointer_for(number_in(tensor, TENSOR_CELL))
        dump.size = number_in(tensor, OUTPUT_SIZE if after else INPUT_SIZE)
        name_file(dump, bytes_in(bytes_in(task, TASK_OP), OP_NAME), stream, port)
        dump.next = stream.dumps
        stream.dumps = dump
        store(&stream.model.has_plan, True)
        port += 1
    return 0


cdef rtError_t add_task(const Plan *plan, Span task) noexcept nogil:
    cdef uint64_t stream_id = number_in(task, TASK_STREAM_ID)
    cdef uint64_t task_id = number_in(task, TASK_ID)
    cdef uint32_t cursor = stream_id
    cdef Stream *stream = <Stream *>next_live(state.STREAM, &cursor)
    if not stream or stream.base.id != stream_id or task_id >= stream.count:
        return fail(
            codes.PARAM_INVALID, "the dump plan names task %lu of stream %lu, which no model has",
            task_id, stream_id
        )
    return add_dumps(plan, task, stream, False) or add_dumps(plan, task, stream, True)


cdef void unload(uint64_t model_id) noexcept nogil:
    cdef uint32_t cursor = 0
    cdef Stream *stream = <Stream *>next_live(state.STREAM, &cursor)
    cdef Dump **link
    cdef Dump *dump
    while stream:
        link = &stream.dumps
        while link[0]:
            dump = link[0]
            if dump.model_id == model_id:
                link[0] = dump.next
                free(dump)
            else:
                link = &dump.next
        stream = <Stream *>next_live(state.STREAM, &cursor)


cdef void forget_dumps(Stream *stream) noexcept nogil:
    cdef Dump *dump
    while stream.dumps:
        dump = stream.dumps
        stream.dumps = dump.next
        free(dump)


cdef bint is_chosen(uint64_t step, char *steps) noexcept nogil:
    """`steps` is like "0|5-10". If it is empty, all are chosen."""
    cdef uint64_t first, last
    if not steps[0]:
        return True
    while strspn(steps, "0123456789"):
        first = last = strtoull(steps, &steps, 10)
        if steps[0] == c"-":
            last = strtoull(steps + 1, &steps, 10)
        if first <= step <= last:
            return True
        steps += steps[0] == c"|"
    return False


cdef bint write_file(char *path, const void *data, uint64_t size) noexcept nogil:
    cdef char *slash = strchr(path + 1, c"/")
    cdef bint made = True
    while slash and made:
        slash[0] = 0
        made = mkdir(path, 0o777) == 0 or errno == EEXIST
        slash[0] = c"/"
        slash = strchr(slash + 1, c"/")
    cdef FILE *file = fopen(path, "wbe") if made else NULL
    if not file:
        return False
    cdef bint written = size == 0 or fwrite(data, size, 1, file) == 1
    return fclose(file) == 0 and written


cdef rtError_t copy_if_on_card(const void *address, uint64_t size, void **copy) noexcept nogil:
    """The copy is null if the host can read the range in place. The caller frees it either way."""
    copy[0] = NULL
    if not size or not card_of(address):
        return 0
    copy[0] = malloc(size)
    return move_bytes(copy[0], address, size) if copy[0] else out_of_memory()


cdef rtError_t write_dump(const Dump *dump) noexcept nogil:
    """The address is read now, from the task's own list, so the dump follows zero copy."""
    cdef char path[PATH_SIZE]
    cdef void *address
    if check_device_range("the operand's cell", dump.cell, sizeof(address), READ):
        return last_code()
    if move_bytes(&address, dump.cell, sizeof(address)):
        return last_code()
    address = pointer_for(<uint64_t>address)
    if check_device_range("the operand", address, dump.size, READ):
        return last_code()
    snprintf(path, PATH_SIZE, "%s/%lu/%s", dump.folder, dump.step, dump.name)
    if not dump.folder[0] or strlen(path) == PATH_SIZE - 1:
        return fail(codes.PARAM_INVALID, "the plan's path is empty or too long")
    cdef void *copy
    cdef rtError_t code = copy_if_on_card(address, dump.size, &copy)
    if not code and not write_file(path, copy if copy else address, dump.size):
        code = fail(codes.PARAM_INVALID, "cannot write %s: %s", path, strerror(errno))
    free(copy)
    return code


cdef rtError_t write_dumps(
    Stream *stream, const Task *task, bint after, geTaskFailure *failure
) noexcept nogil:
    """The lock is held throughout, so that neither the plan nor the operands go away."""
    cdef rtError_t code = 0
    lock()
    cdef Dump *dump = stream.dumps
    while dump and not code:
        if dump.task_id == task.id and dump.after == after:
            if is_chosen(dump.step, dump.steps) and write_dump(dump):
                code = blame(
                    failure, codes.AICPU_DATADUMP_RSP_ERR, "the dump failed: %s",
                    this_thread().message
                )
            dump.step += 1
        dump = dump.next
    unlock()
    return code


cdef rtError_t load_plan(Span message) noexcept nogil:
    cdef Plan plan
    plan.folder = bytes_in(message, PLAN_PATH)
    plan.steps = bytes_in(message, PLAN_STEPS)
    plan.model_id = number_in(message, PLAN_MODEL_ID)
    cdef bint loads = number_in(message, PLAN_LOADS) != 0
    cdef Span task
    unload(plan.model_id)
    while loads and next_field(&message, PLAN_TASK, &task):
        if add_task(&plan, task):
            unload(plan.model_id)
            return last_code()
    return 0


cdef api rtError_t rtDatadumpInfoLoad(const uint8_t *plan, uint32_t size) noexcept nogil:
    if size == 0:
        return fail(codes.PARAM_INVALID, "the dump plan is empty")
    cdef void *copy = NULL
    lock()
    cdef rtError_t code = (
        check_device_range("the dump plan", plan, size, READ) or copy_if_on_card(plan, size, &copy)
    )
    if copy:
        plan = <const uint8_t *>copy
    code = code or load_plan(Span(plan, size))
    unlock()
    free(copy)
    return code


cdef api rtError_t rtDumpAddrSet(
    void *model, void *buffer, uint32_t size, uint32_t _flags
) noexcept nogil:
    """The simulator has no L1 memory, so the buffer for dumping it stays untouched."""
    if not require(model, state.MODEL):
        return last_code()
    lock()
    cdef rtError_t code = check_device_range("the dump buffer", buffer, size, READ)
    unlock()
    return code
