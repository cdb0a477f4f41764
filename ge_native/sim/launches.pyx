"""The many ways to launch a kernel, which all end in one kind of task."""

from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport realloc
from libc.string cimport memcpy, memset
from posix.stdlib cimport posix_memalign

from ge_native.driver cimport rtError_t
from ge_native.sim cimport codes, state
from ge_native.sim.core cimport (
    fail, last_code, lock, missing, out_of_memory, pointer_for, require, this_thread, unlock,
)
from ge_native.sim.memory cimport (
    READ, allocate, card_of, check_device_range, check_host_range, is_device_address,
)
from ge_native.sim.registry cimport cpu_function, function_in_image, function_of_stub, super_kernel
from ge_native.sim.state cimport Block, Function, Launch, Stream, Task, Thread
from ge_native.sim.streams cimport issue, open_stream, submit
from ge_native.sim.tasks cimport new_task

cdef extern from "ge/extensions.h":
    const char *GE_FWK_LIBRARY

    enum:
        RT_KERNEL_DUMPFLAG
        RT_FUSION_KERNEL_DUMPFLAG

    ctypedef struct rtSmData_t:
        uint64_t L2_mirror_addr

    ctypedef struct rtSmDesc_t:
        rtSmData_t data[8]

    ctypedef struct rtKernelLaunchNames_t:
        const char *soName
        const char *kernelName

cdef enum:
    SM_DESC_ROOM = 320  # rounded up, so that args copied after it start on a cache line
    MAX_SETUP_SIZE = 1048576


cdef rtError_t check_sm_desc(const void *address) noexcept nogil:
    cdef rtSmDesc_t desc
    cdef void *mirror
    cdef int index
    if check_host_range("sm_desc", address, sizeof(desc), READ):
        return last_code()
    memcpy(&desc, address, sizeof(desc))
    for index in range(8):
        mirror = pointer_for(desc.data[index].L2_mirror_addr)
        if mirror and check_device_range("an L2 mirror", mirror, 1, READ):
            return last_code()
    return 0


cdef rtError_t copy_from_host(Task *task, bint own_args) noexcept nogil:
    """The caller may reuse its memory as soon as the call returns."""
    cdef Launch *launch = &task.of.launch
    cdef bint own_sm_desc = launch.sm_desc != NULL and not is_device_address(launch.sm_desc)
    cdef size_t start = SM_DESC_ROOM if own_sm_desc else 0
    if not own_args and not own_sm_desc:
        return 0
    if own_args and check_host_range("args", launch.args, launch.args_size, READ):
        return last_code()
    if posix_memalign(&task.owned, 64, start + (launch.args_size if own_args else 0)):
        return out_of_memory()
    if own_sm_desc:
        launch.sm_desc = memcpy(task.owned, launch.sm_desc, sizeof(rtSmDesc_t))
        task.flags |= state.OWN_SM_DESC
    if own_args:
        launch.args = memcpy(<char *>task.owned + start, launch.args, launch.args_size)
        task.flags |= state.OWN_ARGS
    return 0


cdef rtError_t launch_function(
    Function *function, Launch launch, void *stream_handle, uint32_t flags
) noexcept nogil:
    """A null function means that looking it up has failed."""
    cdef Thread *thread = this_thread()
    cdef Stream *stream = open_stream(stream_handle) if function else NULL
    if not stream or (launch.sm_desc and check_sm_desc(launch.sm_desc)):
        return last_code()
    if launch.args_size and not launch.args:
        return missing("args")
    cdef bint on_host = launch.args_size != 0 and not is_device_address(launch.args)
    if on_host and stream.model and launch.args != thread.args:
        return fail(
            codes.PARAM_INVALID,
            "a model reads args when it runs, so they must be in device memory, and %p is not",
            launch.args
        )
    cdef Task task = new_task(state.SUPER_KERNEL if function == super_kernel else state.KERNEL)
    task.subject = &function.base
    task.flags = state.DUMPED if flags & (RT_KERNEL_DUMPFLAG | RT_FUSION_KERNEL_DUMPFLAG) else 0
    if launch.args_size and card_of(launch.args):
        task.flags |= state.CARD_ARGS
    task.of.launch = launch
    if copy_from_host(&task, on_host):
        return last_code()
    task.of.launch.staged = thread.staged
    thread.staged = NULL
    return submit(stream, &task)


cdef api rtError_t rtKernelLaunchWithFlag(
    const void *stub, uint32_t blocks, void *args, uint32_t args_size, void *sm_desc, void *stream,
    uint32_t flags
) noexcept nogil:
    cdef Launch launch = Launch(args, sm_desc, blocks, args_size, NULL)
    lock()
    cdef rtError_t code = launch_function(function_of_stub(stub), launch, stream, flags)
    unlock()
    return code


cdef api rtError_t rtKernelLaunch(
    const void *stub, uint32_t blocks, void *args, uint32_t args_size, void *sm_desc, void *stream
) noexcept nogil:
    return rtKernelLaunchWithFlag(stub, blocks, args, args_size, sm_desc, stream, 0)


cdef api rtError_t rtKernelLaunchWithHandle(
    void *image, const char *symbol, uint32_t blocks, void *args, uint32_t args_size,
    void *sm_desc, void *stream, const void *_debug_text
) noexcept nogil:
    cdef Launch launch = Launch(args, sm_desc, blocks, args_size, NULL)
    lock()
    cdef rtError_t code = launch_function(function_in_image(image, symbol), launch, stream, 0)
    unlock()
    return code


cdef api rtError_t rtKernelLaunchFwk(
    const char *name, void *args, uint32_t args_size, uint32_t flags, void *stream
) noexcept nogil:
    cdef Launch launch = Launch(args, NULL, 1, args_size, NULL)
    lock()
    cdef Function *function = cpu_function(GE_FWK_LIBRARY, name, True)
    cdef rtError_t code = launch_function(function, launch, stream, flags)
    unlock()
    return code


cdef api rtError_t rtKernelLaunchEx(
    void *args, uint32_t args_size, uint32_t flags, void *stream
) noexcept nogil:
    return rtKernelLaunchFwk("", args, args_size, flags, stream)


cdef api rtError_t rtCpuKernelLaunchWithFlag(
    const char *library, const char *name, uint32_t blocks, const void *args, uint32_t args_size,
    void *sm_desc, void *stream, uint32_t flags
) noexcept nogil:
    cdef Launch launch = Launch(args, sm_desc, blocks, args_size, NULL)
    lock()
    cdef rtError_t code = launch_function(cpu_function(library, name, False), launch, stream, flags)
    unlock()
    return code


cdef api rtError_t rtCpuKernelLaunch(
    const char *library, const char *name, uint32_t blocks, const void *args, uint32_t args_size,
    void *sm_desc, void *stream
) noexcept nogil:
    return rtCpuKernelLaunchWithFlag(library, name, blocks, args, args_size, sm_desc, stream, 0)


cdef api rtError_t rtAicpuKernelLaunchWithFlag(
    const rtKernelLaunchNames_t *names, uint32_t blocks, const void *args, uint32_t args_size,
    void *sm_desc, void *stream, uint32_t flags
) noexcept nogil:
    if not names:
        return missing("the record of names")
    return rtCpuKernelLaunchWithFlag(
        names.soName, names.kernelName, blocks, args, args_size, sm_desc, stream, flags
    )


cdef api rtError_t rtAicpuKernelLaunch(
    const rtKernelLaunchNames_t *names, uint32_t blocks, const void *args, uint32_t args_size,
    void *sm_desc, void *stream
) noexcept nogil:
    return rtAicpuKernelLaunchWithFlag(names, blocks, args, args_size, sm_desc, stream, 0)


cdef api rtError_t rtConfigureCall(uint32_t blocks, void *sm_desc, void *stream) noexcept nogil:
    cdef Thread *thread = this_thread()
    if stream and not require(stream, state.STREAM):
        return last_code()
    thread.configured = True
    thread.blocks = blocks
    thread.sm_desc = sm_desc
    thread.stream = stream
    thread.args_size = 0
    return 0


cdef api rtError_t rtSetupArgument(const void *data, uint32_t size, uint32_t offset) noexcept nogil:
    cdef Thread *thread = this_thread()
    cdef uint64_t end = <uint64_t>offset + size
    cdef char *grown
    if not thread.configured:
        return fail(codes.PARAM_INVALID, "rtConfigureCall comes first")
    if not data or size == 0 or end > MAX_SETUP_SIZE:
        return fail(codes.PARAM_INVALID, "%u bytes at offset %u are not an argument", size, offset)
    lock()
    cdef rtError_t code = check_host_range("the argument", data, size, READ)
    unlock()
    if code:
        return code
    if end > thread.args_size:
        grown = <char *>realloc(thread.args, end)
        if not grown:
            return out_of_memory()
        memset(grown + thread.args_size, 0, end - thread.args_size)
        thread.args = grown
        thread.args_size = end
    memcpy(thread.args + offset, data, size)
    return 0


cdef api rtError_t rtLaunch(const void *stub) noexcept nogil:
    cdef Thread *thread = this_thread()
    if not thread.configured:
        return fail(codes.PARAM_INVALID, "rtConfigureCall comes first")
    thread.configured = False
    return rtKernelLaunch(
        stub, thread.blocks, thread.args if thread.args_size else NULL, thread.args_size,
        thread.sm_desc, thread.stream
    )


cdef api rtError_t rtKernelConfigTransArg(
    const void *data, uint64_t size, uint32_t _flags, void **address
) noexcept nogil:
    cdef Thread *thread = this_thread()
    cdef Block *block = NULL
    if not address:
        return missing("the result")
    lock()
    if not check_host_range("the data", data, size, READ):
        block = allocate(size, state.STAGED_MEMORY)
    unlock()
    if not block:
        return last_code()
    address[0] = memcpy(<void *>block.start, data, size)
    block.next_staged = thread.staged
    thread.staged = block
    return 0


cdef api rtError_t rtKernelFusionStart(void *stream) noexcept nogil:
    cdef Task task = new_task(state.NOTHING)
    return issue(stream, &task)


cdef api rtError_t rtKernelFusionEnd(void *stream) noexcept nogil:
    return rtKernelFusionStart(stream)
