# cython: cdivision=True
"""Checks a task's addresses, and performs the tasks that are the same on every stream."""

from libc.stdint cimport uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memmove, memset

from ge_native.driver cimport (
    GE_ERROR_TEXT_SIZE, geSuperKernelArgs, geSuperKernelEntry, geSuperKernelLaunch, rtSmDesc_t,
)
from ge_native.sim cimport codes, state
from ge_native.sim.core cimport (
    blame, explain, fail, find, lock, missing, pointer_for, release, sim, this_thread, unlock,
)
from ge_native.sim.memory cimport (
    ANY_KIND, BY_HOST, WRITE, check_device_range, check_host_range, discard_staged,
)
from ge_native.sim.port cimport now
from ge_native.sim.reduce cimport reduce
from ge_native.sim.state cimport Branch

cdef extern from "ge/driver.h":
    ctypedef struct rtLabelDevInfo:
        pass

    ctypedef struct geTracePoint:
        uint64_t id
        uint64_t model_id
        uint64_t time
        uint32_t tag
        uint32_t stream_id

cdef enum:
    TRACE_CAPACITY = 4096

cdef geTracePoint trace[TRACE_CAPACITY]
cdef uint64_t trace_start = 0
cdef uint64_t trace_end = 0


cdef Task new_task(TaskKind kind) noexcept nogil:
    cdef Task task
    memset(&task, 0, sizeof(Task))
    task.kind = kind
    return task


cdef void drop_task(Task *task) noexcept nogil:
    if task.subject:
        release(task.subject)
    if task.kind == state.KERNEL or task.kind == state.SUPER_KERNEL:
        discard_staged(task.of.launch.staged)
    free(task.owned)


cdef geSuperKernelArgs super_kernel_args(const Launch *launch) noexcept nogil:
    cdef geSuperKernelArgs args = geSuperKernelArgs(0, 0, 0)
    memcpy(&args, launch.args, min(launch.args_size, sizeof(args)) // 8 * 8)
    args.table = <uint64_t>pointer_for(args.table)
    args.launches = <uint64_t>pointer_for(args.launches)
    return args


cdef Function *read_member(
    const geSuperKernelArgs *args, uint64_t index, const Launch *whole, Launch *launch
) noexcept nogil:
    cdef geSuperKernelEntry entry
    cdef geSuperKernelLaunch own = geSuperKernelLaunch(whole.blocks, 0, <uint64_t>whole.sm_desc)
    memcpy(&entry, <char *>args.table + index * sizeof(entry), sizeof(entry))
    if args.launches:
        memcpy(&own, <char *>args.launches + index * sizeof(own), sizeof(own))
        own.sm_desc = <uint64_t>pointer_for(own.sm_desc)
    launch.args = pointer_for(entry.args)
    launch.args_size = own.args_size
    launch.blocks = own.block_dim
    launch.sm_desc = <void *>own.sm_desc
    return <Function *>find(entry.function * 4, state.FUNCTION)


cdef rtError_t check_launch(const Launch *launch, int flags, int use) noexcept nogil:
    cdef rtError_t code = 0
    if launch.blocks == 0:
        return fail(codes.PARAM_INVALID, "a launch needs at least one block")
    if not flags & state.OWN_ARGS:
        code = check_device_range("args", launch.args, launch.args_size, use)
    if not code and launch.sm_desc and not flags & state.OWN_SM_DESC:
        code = check_device_range("sm_desc", launch.sm_desc, sizeof(rtSmDesc_t), use)
    return code


cdef rtError_t check_members(const Launch *whole, int use) noexcept nogil:
    if whole.args_size < 2 * sizeof(uint64_t):
        return fail(codes.PARAM_INVALID, "a super kernel's args are a table's address and size")
    cdef geSuperKernelArgs args = super_kernel_args(whole)
    cdef uint64_t count = args.table_size // sizeof(geSuperKernelEntry)
    cdef uint64_t index
    cdef Launch launch
    if args.table_size % sizeof(geSuperKernelEntry):
        return fail(codes.PARAM_INVALID, "%lu bytes are not a table of members", args.table_size)
    cdef rtError_t code = check_device_range(
        "members", <void *>args.table, args.table_size, use | BY_HOST
    )
    if not code and args.launches:
        code = check_device_range(
            "members' launches", <void *>args.launches, count * sizeof(geSuperKernelLaunch),
            use | BY_HOST
        )
    for index in range(count):
        if code:
            break
        if not read_member(&args, index, whole, &launch):
            return fail(codes.KERNEL_LOOKUP, "member %lu is not a registered function", index)
        code = check_launch(&launch, 0 if args.launches else state.OWN_SM_DESC, use)
    return code


cdef rtError_t check_transfer(const Transfer *transfer, int flags, int use) noexcept nogil:
    cdef rtError_t code
    if flags & state.HOST_TARGET:
        code = check_host_range("the destination", transfer.target, transfer.size, use)
    else:
        code = check_device_range("the destination", transfer.target, transfer.size, use | WRITE)
    if code:
        return code
    if flags & state.HOST_SOURCE:
        return check_host_range("the source", transfer.source, transfer.size, use)
    return check_device_range("the source", transfer.source, transfer.size, use)


cdef rtError_t check_branch(int kind, const Branch *branch, int use) noexcept nogil:
    cdef uint64_t size = branch.width * (branch.immediate if kind == state.SWITCH_N else 1)
    cdef rtError_t code = check_device_range("the value to test", branch.left, size, use)
    if code or kind == state.SWITCH_N:
        return code
    if kind == state.GOTO_INDEX:
        size = branch.count * sizeof(rtLabelDevInfo)
        return check_device_range("the label table", branch.right, size, use)
    return check_device_range("the right value", branch.right, size, use) if branch.right else 0


cdef rtError_t check_task(const Task *task, int use) noexcept nogil:
    """Check every range that a task names. The addresses inside args are the kernel's business."""
    cdef const Transfer *transfer = &task.of.transfer
    cdef rtError_t code
    if task.kind == state.KERNEL:
        return check_launch(&task.of.launch, task.flags, use)
    if task.kind == state.SUPER_KERNEL:
        code = check_launch(&task.of.launch, task.flags, use | BY_HOST)
        return code or check_members(&task.of.launch, use)
    if task.kind == state.COPY or task.kind == state.REDUCE:
        return check_transfer(transfer, task.flags, use)
    if task.kind == state.INDIRECT_COPY:
        code = check_device_range("the source's cell", transfer.source, 8, use)
        return code or check_device_range("the destination's cell", transfer.target, 8, use)
    if task.kind == state.FILL:
        use |= WRITE | ANY_KIND
        return check_device_range("the destination", transfer.target, transfer.size, use)
    if task.kind in (state.GOTO_IF, state.GOTO_INDEX, state.SWITCH, state.SWITCH_N):
        return check_branch(task.kind, &task.of.branch, use)
    return 0


cdef rtError_t kernel_failed(const Function *function, int32_t result, Core *core) noexcept nogil:
    """Complete `core.failure`. A result of 0 means that there was nothing to call."""
    cdef const char *name = function.base.name
    if function.foreign:
        return blame(
            &core.failure, codes.FEATURE_NOT_SUPPORT,
            'kernel "%s" is code for an Ascend chip, which the simulator does not execute', name
        )
    if not result and function.enqueue:
        return blame(
            &core.failure, codes.FEATURE_NOT_SUPPORT, 'kernel "%s" needs a CUDA device', name
        )
    if not result:
        return blame(&core.failure, codes.KERNEL_LOOKUP, 'kernel "%s" is not registered', name)
    core.failure.cause[GE_ERROR_TEXT_SIZE - 1] = 0
    if not core.failure.cause[0]:
        explain(&core.failure, 'kernel "%s" returned %d', name, result)
    core.failure.code = codes.AICPU_EXCEPTION if function.on_aicpu else codes.AICORE_EXCEPTION
    core.failure.kernel_result = result
    core.failure.member = 0
    return core.failure.code


cdef rtError_t run_on_cores(
    const Function *function, const Launch *launch, void *_data, Core *core
) noexcept nogil:
    return run_kernel(function, launch, core)


cdef rtError_t run_members(
    const Launch *whole, Launcher launcher, void *data, Core *core
) noexcept nogil:
    cdef geSuperKernelArgs args = super_kernel_args(whole)
    cdef Function *function
    cdef Launch launch
    cdef rtError_t code
    cdef uint64_t index
    for index in range(args.table_size // sizeof(geSuperKernelEntry)):
        function = read_member(&args, index, whole, &launch)
        if function:
            code = launcher(function, &launch, data, core)
        else:
            code = blame(&core.failure, codes.KERNEL_LOOKUP, "member %lu is not registered", index)
        if code:
            core.failure.member = index
            return code
    return 0


cdef rtError_t copy_indirectly(const Transfer *cells, Core *core) noexcept nogil:
    cdef Transfer transfer = cells[0]
    memcpy(&transfer.target, cells.target, sizeof(void *))
    memcpy(&transfer.source, cells.source, sizeof(void *))
    transfer.target = pointer_for(<uint64_t>transfer.target)
    transfer.source = pointer_for(<uint64_t>transfer.source)
    lock()
    cdef rtError_t code = check_transfer(&transfer, 0, BY_HOST)
    unlock()
    if code:
        return blame(&core.failure, code, "%s", this_thread().message)
    memmove(transfer.target, transfer.source, transfer.size)
    return 0


cdef void add_trace_point(const state.Mark *mark, uint32_t stream_id) noexcept nogil:
    global trace_start, trace_end
    lock()
    trace[trace_end % TRACE_CAPACITY] = geTracePoint(
        mark.id, mark.model_id, now(), mark.tag, stream_id
    )
    trace_end += 1
    if trace_end - trace_start > TRACE_CAPACITY:
        trace_start += 1
    unlock()


cdef rtError_t perform(const Task *task, uint32_t stream_id, Core *core) noexcept nogil:
    """Do a task's work, without the lock. A failure is described in `core.failure`."""
    cdef const Transfer *transfer = &task.of.transfer
    if task.kind == state.KERNEL:
        return run_kernel(<Function *>task.subject, &task.of.launch, core)
    if task.kind == state.SUPER_KERNEL:
        return run_members(&task.of.launch, run_on_cores, NULL, core)
    if task.kind == state.TRACE:
        add_trace_point(&task.of.mark, stream_id)
    if task.kind >= state.TRACE or transfer.size == 0:
        return 0
    if task.kind == state.INDIRECT_COPY:
        return copy_indirectly(transfer, core)
    if task.kind == state.COPY:
        memmove(transfer.target, transfer.source, transfer.size)
    elif task.kind == state.FILL:
        memset(transfer.target, transfer.operation, transfer.size)
    else:
        reduce(transfer)
    return 0


cdef rtError_t perform_on(Stream *stream, const Task *task, Core *core) noexcept nogil:
    """`perform`, on whichever kind of device the stream belongs to."""
    if state.on_card(&stream.base) and task.kind < state.TRACE:
        return sim.cards.perform(task, stream, core)
    return perform(task, stream.base.id, core)


cdef api rtError_t geTakeTracePoints(
    geTracePoint *points, uint32_t capacity, uint32_t *count
) noexcept nogil:
    global trace_start
    cdef uint32_t index
    if not count or (capacity and not points):
        return missing("a result")
    lock()
    count[0] = min(capacity, trace_end - trace_start)
    for index in range(count[0]):
        points[index] = trace[(trace_start + index) % TRACE_CAPACITY]
    trace_start += count[0]
    unlock()
    return 0
