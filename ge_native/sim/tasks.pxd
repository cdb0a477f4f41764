from libc.stdint cimport int32_t, uint32_t

from ge_native.driver cimport rtError_t
from ge_native.kernel_abi cimport geKernelFn
from ge_native.sim.pool cimport share_blocks
from ge_native.sim.state cimport (
    Core, Function, Launch, Stream, StreamList, Task, TaskKind, Transfer,
)

# Runs one member of a super kernel.
ctypedef rtError_t (*Launcher)(
    const Function *function, const Launch *launch, void *data, Core *core
) noexcept nogil

cdef Task new_task(TaskKind kind) noexcept nogil
cdef rtError_t check_task(const Task *task, int use) noexcept nogil
cdef rtError_t check_transfer(const Transfer *transfer, int flags, int use) noexcept nogil
cdef rtError_t run_members(
    const Launch *whole, Launcher launcher, void *data, Core *core
) noexcept nogil
cdef void drop_task(Task *task) noexcept nogil
cdef rtError_t perform(const Task *task, uint32_t stream_id, Core *core) noexcept nogil
cdef rtError_t perform_on(Stream *stream, const Task *task, Core *core) noexcept nogil
cdef rtError_t kernel_failed(const Function *function, int32_t result, Core *core) noexcept nogil


cdef inline rtError_t run_kernel(
    const Function *function, const Launch *launch, Core *core
) noexcept nogil:
    cdef geKernelFn run = function.run
    cdef uint32_t blocks = launch.blocks
    cdef int32_t result = 0
    cdef uint32_t block
    if not run:
        return kernel_failed(function, 0, core)
    core.launch.block_dim = blocks
    core.launch.args_size = launch.args_size
    core.launch.args = launch.args
    core.launch.sm_desc = launch.sm_desc
    core.launch.user_data = function.user_data
    core.failure.cause[0] = 0
    if blocks > 1 and core.limit > 1:
        result = share_blocks(core, run)
    else:
        for block in range(blocks):
            core.launch.block_idx = block
            result = run(&core.launch)
            if result:
                break
    return kernel_failed(function, result, core) if result else 0


cdef inline void append(StreamList *streams, Stream *stream) noexcept nogil:
    stream.next = NULL
    if streams.first:
        streams.last.next = stream
    else:
        streams.first = stream
    streams.last = stream


cdef inline void remove(StreamList *streams, Stream *stream) noexcept nogil:
    cdef Stream **link = &streams.first
    cdef Stream *previous = NULL
    while link[0] != stream:
        previous = link[0]
        link = &previous.next
    link[0] = stream.next
    if streams.last == stream:
        streams.last = previous
