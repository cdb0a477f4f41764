"""One device behind a driver table, with the rt* calls as methods that raise on failure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ge.errors import ArgumentError, DeviceError
from ge.rt.records import HostRange, TaskError, TaskFailure, TaskTime, error_name
from ge_native.abi import ffi, lib
from ge_native.driver import enter_context

_VOID_POINTER = ffi.typeof("void *")
_SM_DESC_POINTER = ffi.typeof("rtSmDesc_t *")


def pointer(address: int) -> Any:
    """A handle or an address, as `Driver.call` takes it."""
    return ffi.cast(_VOID_POINTER, address)


def address_of(data: Any) -> int:
    """The address in a cffi pointer."""
    return int(ffi.cast("uintptr_t", data))


def _c_string(text: str) -> bytes:
    if "\0" in text:
        raise ArgumentError(f"the name {text!r} contains a NUL character")
    return text.encode(errors="backslashreplace")


def _text(data: Any) -> str:
    return str(ffi.string(data).decode(errors="replace"))


def _option(name: str) -> int:
    try:
        return int(getattr(lib, f"GE_OPTION_{name.upper()}"))
    except AttributeError:
        known = [n.removeprefix("GE_OPTION_").lower() for n in dir(lib) if "GE_OPTION_" in n]
        raise ArgumentError(
            f"there is no device option {name!r}", remedy=f"choose among {', '.join(known)}"
        ) from None


class Driver:
    """A device, usable from any thread. Handles and device addresses are plain ints.

    It works in a context of its own, so that it neither needs nor disturbs the one that a thread
    has chosen through the raw calls.
    """

    def __init__(self, name: str, table: Any, device_id: int) -> None:
        self.name = name
        self.device_id = device_id
        self.table = table
        self.table_address = address_of(table)
        self.zero_copy = bool(table.ext.capabilities & lib.GE_DRIVER_ZERO_COPY)
        self.host_kernels = bool(table.ext.capabilities & lib.GE_DRIVER_HOST_KERNELS)
        self.is_cuda = bool(table.ext.capabilities & lib.GE_DRIVER_CUDA)
        previous, context = ffi.new("void **"), ffi.new("void **")
        table.rtCtxGetCurrent(previous)
        if code := table.rtCtxCreate(context, lib.RT_CTX_NORMAL_MODE, device_id):
            raise self.error(code, "rtCtxCreate")
        if previous[0]:
            table.rtCtxSetCurrent(previous[0])
        self.context = address_of(context[0])

    def __repr__(self) -> str:
        return f"Driver({self.name!r})"

    def call(self, function: str, *args: Any) -> None:
        """Call an `rt*` or extension function with cffi arguments. Every method goes through it."""
        entry = getattr(self.table if function[0] == "r" else self.table.ext, function)
        displaced = enter_context(self.table_address, self.context)
        try:
            if code := entry(*args):
                raise self.error(code, function)
        except OverflowError as error:
            raise DeviceError(
                f"{function}: {error}",
                status=lib.ACL_ERROR_RT_PARAM_INVALID,
                status_name="ACL_ERROR_RT_PARAM_INVALID",
            ) from None
        finally:
            if displaced:
                enter_context(self.table_address, displaced)

    def error(self, code: int, function: str) -> DeviceError:
        """The exception for the failure that a call on this thread has just returned."""
        cause = f"{function}: {_text(self.table.ext.geGetLastError())}"
        failure = ffi.new("geTaskFailure *", [ffi.sizeof("geTaskFailure")])
        if self.table.ext.geGetLastFailure(failure) or failure.code != code:
            return DeviceError(cause, status=code, status_name=error_name(code))
        error = TaskError(cause, status=code, status_name=error_name(code))
        error.task = TaskFailure(
            failure.stream_id,
            failure.task_id,
            failure.member,
            failure.kernel_result,
            _text(failure.cause),
        )
        return error

    def _create(self, function: str, *args: Any) -> int:
        result = ffi.new("void **")
        self.call(function, result, *args)
        return address_of(result[0])

    def _query(self, function: str, ctype: str, *args: Any) -> Any:
        result = ffi.new(f"{ctype} *")
        self.call(function, *args, result)
        return result[0]

    def _pair(self, function: str, ctype: str, *args: Any) -> tuple[int, int]:
        result = ffi.new(f"{ctype}[2]")
        self.call(function, *args, result, result + 1)
        return result[0], result[1]

    # The device

    def core_count(self) -> int:
        return int(self._query("rtGetAiCoreCount", "uint32_t"))

    def has_blocking_ops(self) -> bool:
        """Whether an AI CPU op can go on after it has returned, and signal its end itself."""
        question = self.device_id, lib.RT_MODULE_TYPE_AICPU, lib.FEATURE_TYPE_BLOCKING_OPERATOR
        answer = self._query("rtGetDeviceCapability", "int32_t", *question)
        return bool(answer == lib.RT_AICPU_BLOCKING_OP_SUPPORT)

    def max_streams_and_tasks(self, huge: bool = False) -> tuple[int, int]:
        return self._pair("rtGetMaxStreamAndTask", "uint32_t", int(huge))

    def get_option(self, name: str) -> int:
        """A `geOption`, named in lower case without its prefix, such as "max_streams"."""
        return int(self._query("geGetOption", "uint64_t", _option(name)))

    def set_option(self, name: str, value: int) -> None:
        self.call("geSetOption", _option(name), value)

    def live_counts(self) -> dict[str, int]:
        """How many handles of each kind, and how many bytes, the whole process holds."""
        counts = ffi.new("geLiveCounts *", [ffi.sizeof("geLiveCounts")])
        self.call("geGetLiveCounts", counts)
        return {name: getattr(counts, name) for name in dir(counts) if name != "size"}

    # Memory

    def malloc(self, size: int, memory_type: int = lib.RT_MEMORY_HBM) -> int:
        return self._create("rtMalloc", size, memory_type)

    def free(self, address: int) -> None:
        self.call("rtFree", pointer(address))

    def malloc_managed(self, size: int, memory_type: int = lib.RT_MEMORY_SPM) -> int:
        return self._create("rtMemAllocManaged", size, memory_type)

    def free_managed(self, address: int) -> None:
        self.call("rtMemFreeManaged", pointer(address))

    def memory_info(self) -> tuple[int, int]:
        """Free and total bytes."""
        return self._pair("rtMemGetInfo", "size_t")

    def write(self, address: int, data: Any) -> None:
        """Copy a contiguous buffer to the device."""
        with ffi.from_buffer(data) as source:
            size = len(source)
            self.call(
                "rtMemcpy", pointer(address), size, source, size, lib.RT_MEMCPY_HOST_TO_DEVICE
            )

    def read_into(self, buffer: Any, address: int) -> None:
        """Fill a contiguous buffer from the device."""
        with ffi.from_buffer(buffer, require_writable=True) as target:
            size = len(target)
            self.call(
                "rtMemcpy", target, size, pointer(address), size, lib.RT_MEMCPY_DEVICE_TO_HOST
            )

    def read(self, address: int, size: int) -> bytes:
        buffer = bytearray(size)
        self.read_into(buffer, address)
        return bytes(buffer)

    def memcpy(self, target: int, capacity: int, source: int, size: int, kind: int) -> None:
        self.call("rtMemcpy", pointer(target), capacity, pointer(source), size, kind)

    def memcpy_async(
        self, target: int, capacity: int, source: int, size: int, kind: int, stream: int
    ) -> None:
        self.call(
            "rtMemcpyAsync", pointer(target), capacity, pointer(source), size, kind, pointer(stream)
        )

    def memset(self, address: int, value: int, size: int) -> None:
        self.call("rtMemset", pointer(address), size, value, size)

    def host_register(self, host: int, size: int, writable: bool = False) -> HostRange:
        """Let the device use host memory in place. The caller keeps that memory alive."""
        address, handle = ffi.new("void **"), ffi.new("uint64_t *")
        self.call("geHostRegister", pointer(host), size, int(writable), address, handle)
        return HostRange(address_of(address[0]), handle[0])

    def host_unregister(self, host_range: HostRange) -> None:
        self.call("geHostUnregister", host_range.handle)

    # Streams and events

    def stream_create(self, priority: int = 0, flags: int = 0) -> int:
        return self._create("rtStreamCreateWithFlags", priority, flags)

    def stream_destroy(self, stream: int) -> None:
        self.call("rtStreamDestroy", pointer(stream))

    def stream_synchronize(self, stream: int) -> None:
        self.call("rtStreamSynchronize", pointer(stream))

    def stream_id(self, stream: int) -> int:
        return int(self._query("rtGetStreamId", "int32_t", pointer(stream)))

    def last_task(self) -> tuple[int, int]:
        """The task id and the stream id of the task that this thread issued last."""
        return self._pair("rtGetTaskIdAndStreamID", "uint32_t")

    def stream_wait_event(self, stream: int, event: int) -> None:
        self.call("rtStreamWaitEvent", pointer(stream), pointer(event))

    def event_create(self, flags: int = lib.RT_EVENT_DEFAULT) -> int:
        return self._create("rtEventCreateWithFlag", flags)

    def event_destroy(self, event: int) -> None:
        self.call("rtEventDestroy", pointer(event))

    def event_id(self, event: int) -> int:
        return int(self._query("rtGetEventID", "uint32_t", pointer(event)))

    def event_record(self, event: int, stream: int) -> None:
        self.call("rtEventRecord", pointer(event), pointer(stream))

    def event_reset(self, event: int, stream: int) -> None:
        self.call("rtEventReset", pointer(event), pointer(stream))

    def event_synchronize(self, event: int) -> None:
        self.call("rtEventSynchronize", pointer(event))

    # Control flow

    def stream_active(self, target: int, stream: int) -> None:
        self.call("rtStreamActive", pointer(target), pointer(stream))

    def stream_switch(
        self, left: int, condition: int, right: int, target: int, stream: int, data_type: int
    ) -> None:
        test = pointer(left), condition, pointer(right)
        self.call("rtStreamSwitchEx", *test, pointer(target), pointer(stream), data_type)

    def stream_switch_n(
        self, key: int, rows: Sequence[Sequence[int]], targets: Sequence[int], stream: int
    ) -> None:
        """Pass control to the target whose row equals the int64 vector at `key`."""
        length = len(rows[0]) if rows else 0
        if len(rows) != len(targets) or any(len(row) != length for row in rows):
            raise ArgumentError("a stream switch needs rows of one length, and one for each target")
        values = ffi.new("int64_t[]", [value for row in rows for value in row])
        cases = pointer(key), length, values, [pointer(t) for t in targets], len(targets)
        self.call("rtStreamSwitchN", *cases, pointer(stream), lib.RT_SWITCH_INT64)

    def label_create(self, model: int, stream: int) -> int:
        return self._create("rtLabelCreateExV2", pointer(model), pointer(stream))

    def label_destroy(self, label: int) -> None:
        self.call("rtLabelDestroy", pointer(label))

    def label_set(self, label: int, stream: int) -> None:
        self.call("rtLabelSet", pointer(label), pointer(stream))

    def label_goto(self, label: int, stream: int) -> None:
        self.call("rtLabelGotoEx", pointer(label), pointer(stream))

    def label_list_copy(self, labels: Sequence[int], table: int, capacity: int) -> None:
        handles = [pointer(label) for label in labels]
        self.call("rtLabelListCpy", handles, len(handles), pointer(table), capacity)

    def label_switch_by_index(self, index: int, count: int, table: int, stream: int) -> None:
        self.call("rtLabelSwitchByIndex", pointer(index), count, pointer(table), pointer(stream))

    # Kernels

    def binary_register(self, magic: int, data: int, size: int) -> int:
        """Register the image at a host address, such as an array of geKernelDef."""
        binary = ffi.new("rtDevBinary_t *", [magic, 0, pointer(data), size])
        return address_of(self._query("rtDevBinaryRegister", "void *", binary))

    def binary_unregister(self, image: int) -> None:
        self.call("rtDevBinaryUnRegister", pointer(image))

    def metadata_register(self, image: int, text: str) -> None:
        self.call("rtMetadataRegister", pointer(image), _c_string(text))

    def function_register(self, image: int, stub: int, name: str, symbol: str) -> None:
        """`stub` is any non-zero key that no other registered function has."""
        names = _c_string(name), _c_string(symbol)
        self.call("rtFunctionRegister", pointer(image), pointer(stub), *names, 0)

    def function_by_name(self, name: str) -> int:
        return address_of(self._query("rtGetFunctionByName", "void *", _c_string(name)))

    def function_address(self, stub: int) -> int:
        return address_of(self._query("rtGetAddrByFun", "void *", pointer(stub)))

    def super_kernel(self) -> int:
        """The stub of the kernel that takes geSuperKernelArgs."""
        return self.function_by_name("ge_super_kernel")

    def cpu_kernel_register(self, library: str, kernel: int) -> None:
        """Provide the geKernelDef at a host address as an AI CPU kernel."""
        self.call("geCpuKernelRegister", _c_string(library), ffi.cast("geKernelDef *", kernel))

    def cpu_kernel_unregister(self, library: str, name: str) -> None:
        self.call("geCpuKernelUnregister", _c_string(library), _c_string(name))

    def kernel_launch(
        self,
        stub: int,
        blocks: int,
        args: int,
        args_size: int,
        stream: int,
        sm_desc: int = 0,
        flags: int = 0,
    ) -> None:
        launch = blocks, pointer(args), args_size, ffi.cast(_SM_DESC_POINTER, sm_desc)
        self.call("rtKernelLaunchWithFlag", pointer(stub), *launch, pointer(stream), flags)

    def aicpu_kernel_launch(
        self,
        library: str,
        kernel: str,
        op_name: str,
        args: int,
        args_size: int,
        stream: int,
        flags: int = 0,
    ) -> None:
        texts = [ffi.new("char[]", _c_string(name)) for name in (library, kernel, op_name)]
        names = ffi.new("rtKernelLaunchNames_t *", texts)
        launch = 1, pointer(args), args_size, ffi.NULL
        self.call("rtAicpuKernelLaunchWithFlag", names, *launch, pointer(stream), flags)

    def kernel_launch_fwk(
        self, name: str, args: int, args_size: int, stream: int, flags: int = 0
    ) -> None:
        self.call(
            "rtKernelLaunchFwk", _c_string(name), pointer(args), args_size, flags, pointer(stream)
        )

    def fusion_start(self, stream: int) -> None:
        self.call("rtKernelFusionStart", pointer(stream))

    def fusion_end(self, stream: int) -> None:
        self.call("rtKernelFusionEnd", pointer(stream))

    def profiler_trace(self, trace_id: int, notify: bool, flags: int, stream: int) -> None:
        self.call("rtProfilerTrace", trace_id, notify, flags, pointer(stream))

    def set_block_dim(self, stream: int, task_id: int, blocks: int) -> None:
        self.call("geSetBlockDim", pointer(stream), task_id, blocks)

    # Models

    def model_create(self) -> int:
        return self._create("rtModelCreate", 0)

    def model_destroy(self, model: int) -> None:
        self.call("rtModelDestroy", pointer(model))

    def model_id(self, model: int) -> int:
        return int(self._query("rtModelGetId", "uint32_t", pointer(model)))

    def model_bind_stream(self, model: int, stream: int, head: bool = True) -> None:
        flag = lib.RT_HEAD_STREAM if head else lib.RT_INVALID_FLAG
        self.call("rtModelBindStream", pointer(model), pointer(stream), flag)

    def model_unbind_stream(self, model: int, stream: int) -> None:
        self.call("rtModelUnbindStream", pointer(model), pointer(stream))

    def model_last_task(self, model: int) -> tuple[int, int]:
        """The task id and the stream id of the task that the model captured last."""
        return self._pair("rtModelGetTaskId", "uint32_t", pointer(model))

    def end_graph(self, model: int, stream: int, flags: int = 0) -> None:
        self.call("rtEndGraphEx", pointer(model), pointer(stream), flags)

    def model_exit(self, model: int, stream: int) -> None:
        self.call("rtModelExit", pointer(model), pointer(stream))

    def model_load_complete(self, model: int) -> None:
        self.call("rtModelLoadComplete", pointer(model))

    def model_execute(self, model: int, stream: int) -> None:
        self.call("rtModelExecute", pointer(model), pointer(stream), 0)

    def model_abort(self, model: int) -> None:
        self.call("rtModelAbort", pointer(model))

    def model_set_cores(self, model: int, cores: int) -> None:
        self.call("geModelSetCores", pointer(model), cores)

    def model_set_dump_handler(self, model: int, handler: int, user_data: int = 0) -> None:
        """`handler` is the address of a geDumpFn, or 0 for none."""
        function = ffi.cast("geDumpFn", handler)
        self.call("geModelSetDumpHandler", pointer(model), function, pointer(user_data))

    def model_set_interrupt_handler(self, model: int, handler: int) -> None:
        """`handler` is the address of a geInterruptFn, or 0 for none."""
        function = ffi.cast("geInterruptFn", handler)
        self.call("geModelSetInterruptHandler", pointer(model), function, ffi.NULL)

    def model_set_profiling(self, model: int, enabled: bool) -> None:
        self.call("geModelSetProfiling", pointer(model), enabled)

    def model_profile(self, model: int) -> list[TaskTime]:
        count = self._query("geModelGetProfile", "uint32_t", pointer(model), ffi.NULL, 0)
        times = ffi.new("geTaskTime[]", count)
        self._query("geModelGetProfile", "uint32_t", pointer(model), times, count)
        return [
            TaskTime(t.stream_id, t.task_id, t.core, t.count, t.start, t.end, t.total)
            for t in times
        ]
