"""KernelTaskInfo: the launch of a TE, CUSTOMIZED, AI_CPU, CUST_AI_CPU or CCE kernel."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ge import rt
from ge.errors import ModelError, Status, UnsupportedError
from ge.loader import attrs
from ge.loader.dump import DumpedTask
from ge.loader.kernels import enqueues
from ge.loader.memory import Operands, uses_on_chip_memory
from ge.loader.task_info.base import ADDRESS_SIZE, TaskInfo
from ge.loader.task_info.ext_info import ExtInfo
from ge.loader.task_info.python_kernel import PythonKernel
from ge.model.descs import OpDesc, TensorDesc
from ge.model.tasks import KernelDef, KernelType, TaskDef
from ge.rt import TaskError
from ge_native.loader.args import Args, relocate_sm_desc
from ge_native.loader.callbacks import PLANNED_KERNEL, token_for
from ge_native.loader.layout import FEATURE_MAP, WEIGHTS

if TYPE_CHECKING:
    from ge.loader.card_work import PlannedKernel
    from ge.loader.davinci_model import DavinciModel

PYTHON_LIBRARY = "ge.ops"  # the so_name of a task that runs in Python

_FAILED = Status.FAILED
_AI_CPU_TYPES = (KernelType.AI_CPU, KernelType.CUST_AI_CPU)
_MAX_ORIGIN_OPS = 32
_OFFSET = struct.Struct("<H")
_AI_CPU_HEAD = struct.Struct("<IIIQ")  # length, address count, ext info length and address
_EXT_INFO_FIELDS = 8
_CUSTOM_POINTERS = 5
_CUSTOM_TENSOR = struct.Struct("<iii4x8i")  # format, data type, rank, dims
_CUSTOM_DIMS, _CUSTOM_MAX_RANK = 16, 8


class KernelTaskInfo(TaskInfo):
    task_id = 0
    args: Args | None = None
    flowtable: Args | None = None
    sm_desc = 0  # its device address
    stub = 0
    tiled_launch: int | None = None  # its number with the model's binder
    group_key: object = None  # set if it may join a super kernel
    _block_dim = 1
    _flags = 0
    _cpu_kernel: tuple[str, str] | None = None  # library and name
    _python: PythonKernel | PlannedKernel | None = None
    _ext_info: ExtInfo | None = None
    _dumped: DumpedTask | None = None

    @property
    def block_dim(self) -> int:
        if self.tiled_launch is None:
            return self._block_dim
        return self.model.binder.block_dim(self.tiled_launch)

    def _args_size(self, task_def: TaskDef, model: DavinciModel) -> int:
        kernel = task_def.kernel or KernelDef()
        if kernel.context.kernel_type not in (KernelType.TE, *_AI_CPU_TYPES):
            return 0
        return min(kernel.args_size, len(kernel.args))

    def _init(self, task_def: TaskDef) -> None:
        kernel, kernels = task_def.kernel or KernelDef(), self.model.kernels
        context = kernel.context
        op = self._find_op(context.op_index, Status.PARAM_INVALID)
        self._block_dim = kernel.block_dim
        if is_te := context.kernel_type == KernelType.TE:
            if not _is_native(op):
                self.stub = kernels.by_name(self.model.binary_key(op))
        elif context.kernel_type == KernelType.CCE_AI_CORE:
            self.stub = kernels.by_name(kernel.stub_func)
        if len(context.origin_op_index) > _MAX_ORIGIN_OPS:
            raise ModelError(f"it lists more than {_MAX_ORIGIN_OPS} original ops")

        if is_te:
            if len(context.args_offset) < 2:
                raise ModelError("it has no args offset", status=_FAILED)
            self.init_tvm_task(_OFFSET.unpack_from(context.args_offset)[0], kernel)
        elif context.kernel_type == KernelType.CUSTOMIZED:
            self.init_aicpu_custom_task(context.op_index, kernel)
        elif context.kernel_type in _AI_CPU_TYPES:
            self._init_aicpu_task(op, kernel)
            return
        else:
            if not kernel.args or not kernel.args_size:
                raise ModelError("a CCE task needs args", status=_FAILED)
            self.init_cce_task(kernel)
            self.stub = self.stub or kernels.by_name(kernel.stub_func)
        if "_fusion_group_key" in op.attrs or op.attrs.get("_is_n_batch_split"):
            self.group_key = attrs.get(op.attrs, "_fusion_group_key", 0)

    def _load_args(self, kernel: KernelDef) -> Args:
        """The task's own copy of its args: the definition is shared, and stays as it is."""
        self.args = self._new_args(_args_size(kernel))
        self.args.write(0, kernel.args[: kernel.args_size])
        return self.args

    # TE

    def init_tvm_task(self, offset: int, kernel: KernelDef) -> None:
        """From `offset` on, args get the addresses of inputs, outputs, workspaces and flowtable."""
        model = self.model
        op = self._find_op(kernel.context.op_index, Status.PARAM_INVALID)
        native = _is_native(op)
        self.update_l2_data(kernel)
        operands = model.memory.operands(op, on_chip=not native)
        end = offset + ADDRESS_SIZE * (operands.total + kernel.context.is_flowtable)
        if offset >= _args_size(kernel) or end > kernel.args_size:
            cause = f"its args have {kernel.args_size} bytes, but its addresses end at {end}"
            raise ModelError(cause, status=_FAILED)
        if native:
            # Its kernel trusts its args, so none of their bytes come from the definition.
            planned = model.engine == "cuda" and "_kernel_library" not in op.attrs
            self.args = args = (self._planned_args if planned else self._tiled_args)(op, operands)
            offset = 0
        else:
            args = self._load_args(kernel)
            if kernel.context.is_flowtable:
                self.flowtable = model.pool.store(_flowtable(kernel))
                args.write_address(end - ADDRESS_SIZE, self.flowtable.address)
        self._add_addresses(args, offset, operands.first, operands.total)
        if model.dumper:
            self._dump_through(op, operands, args.address + offset)

    def _tiled_args(self, op: OpDesc, operands: Operands) -> Args:
        model = self.model
        definition = model.kernels.definition(op, tiled=True)
        self.stub = model.kernels.stub(definition)
        if model.card and enqueues(definition):
            args = self._new_args(ADDRESS_SIZE * (operands.total + 2))
            model.card.stamp(args, ADDRESS_SIZE * operands.total)
        else:
            args = self._new_args(ADDRESS_SIZE * (operands.total + 1))
            self._use_on_host(operands)
        params = op.attrs.get("_kernel_params", ())
        self.tiled_launch = model.binder.add_launch(definition, args, operands, params)
        return args

    def _planned_args(self, op: OpDesc, operands: Operands) -> Args:
        model = self.model
        if not model.card:
            raise UnsupportedError(
                f"its kernel is for CUDA, which the device {model.driver.name} cannot run",
                remedy="open the model with ge.load, which compiles it for the device",
            )
        self.stub, self._block_dim = model.kernels.stub(PLANNED_KERNEL), 1
        self._python = kernel = model.card.planned_kernel(op, operands, self.stream)
        return kernel.args

    def update_l2_data(self, kernel: KernelDef) -> None:
        """Put the sm_desc in managed memory, and keep its mirrors with the feature map."""
        if not kernel.sm_desc:
            return
        driver, layout, dumper = self.model.driver, self.model.layout, self.model.dumper
        op, sm_desc = self.op, kernel.sm_desc
        dumped = bool(op and dumper and dumper.wants(op) and not uses_on_chip_memory(op))

        def relocated() -> bytes:
            logical_base, base, _ = layout.get_region(FEATURE_MAP)
            data = relocate_sm_desc(sm_desc, logical_base, base, dumped)
            return data if base else bytes(len(data))  # nothing to mirror until there is memory

        data = relocated()
        self.sm_desc = address = driver.malloc_managed(len(data))
        self._on_release(driver.free_managed, address)
        driver.write(address, data)
        self.model.memory.feature_map.listeners.append(lambda: driver.write(address, relocated()))

    # CUSTOMIZED

    def init_aicpu_custom_task(self, op_index: int, kernel: KernelDef) -> None:
        """Args get five pointers: input descs and addresses, the same for outputs, attributes."""
        model, op, offsets = self.model, self._find_op(op_index), _offsets(kernel)
        if len(offsets) < _CUSTOM_POINTERS:
            raise ModelError(f"it has {len(offsets)} args offsets, not {_CUSTOM_POINTERS}")
        operands = model.memory.operands(op, workspaces=False)
        self._use_on_host(operands)
        arrays = self.store_input_output_tensor(operands, op.input_descs, op.output_descs)
        if "opattr" not in op.attrs:
            raise ModelError('its op lacks the attribute "opattr"', status=_FAILED)
        if not (blob := attrs.get(op.attrs, "opattr", b"")):
            raise ModelError('its op has an empty "opattr"')
        args = self._load_args(kernel)
        for offset, address in zip(
            offsets, (*arrays, model.pool.store(blob).address), strict=False
        ):
            args.write_address(offset, address)
        if "_kernel_library" in op.attrs:
            self.stub = model.kernels.stub(model.kernels.definition(op, tiled=False))
            self._block_dim = max(self._block_dim, 1)
        else:
            self.stub = model.kernels.by_name(kernel.stub_func)
        self._dump_through(op, operands, arrays[1], arrays[3])

    def store_input_output_tensor(
        self, operands: Operands, inputs: Sequence[TensorDesc], outputs: Sequence[TensorDesc]
    ) -> tuple[int, int, int, int]:
        """Upload the descs and the addresses of the inputs, then those of the outputs."""
        first, input_count, output_count, _ = operands
        if (input_count, output_count) != (len(inputs), len(outputs)):
            raise ModelError("a CUSTOMIZED kernel needs an address for each of its tensors")
        return *self._store_tensors(first, inputs), *self._store_tensors(
            first + input_count, outputs
        )

    def _store_tensors(self, first: int, descs: Sequence[TensorDesc]) -> tuple[int, int]:
        if not descs:
            return 0, 0
        binder = self.model.binder
        records = binder.pool.allocate(_CUSTOM_TENSOR.size * len(descs))
        for index, desc in enumerate(descs):
            if (rank := len(desc.shape)) > _CUSTOM_MAX_RANK:
                raise ModelError(f"its kernel takes at most {_CUSTOM_MAX_RANK} dims, not {rank}")
            start, padding = _CUSTOM_TENSOR.size * index, [1] * _CUSTOM_MAX_RANK
            records.write(
                start, _CUSTOM_TENSOR.pack(desc.format_number, desc.dtype, rank, *padding)
            )
            for axis, dim in enumerate(desc.shape):
                binder.add_size(records, start + _CUSTOM_DIMS + 4 * axis, 4, dim)
        addresses = binder.pool.allocate(ADDRESS_SIZE * len(descs))
        self._add_addresses(addresses, 0, first, len(descs))
        return records.address, addresses.address

    # AI_CPU and CUST_AI_CPU

    def _init_aicpu_task(self, op: OpDesc, kernel: KernelDef) -> None:
        """Args are a head, the addresses of inputs and outputs, then the kernel's own bytes."""
        model = self.model
        custom = kernel.context.kernel_type == KernelType.CUST_AI_CPU
        operands = model.memory.operands(op, workspaces=False)
        end = _AI_CPU_HEAD.size + ADDRESS_SIZE * operands.total
        if kernel.so_name == PYTHON_LIBRARY:
            self._cpu_kernel = model.kernels.cpu_kernel()
            self.args = args = self._new_args(end + ADDRESS_SIZE)
            python = PythonKernel(op, model.layout, operands, args, _AI_CPU_HEAD.size, custom)
            python.bind(model.kernels.references)
            self._python = python
            args.write(0, _AI_CPU_HEAD.pack(args.size, operands.total, 0, 0))
            args.write_address(end, token_for(self._python))
        else:
            if custom and "_kernel_library" in op.attrs:
                definition = model.kernels.definition(op, tiled=False)
                self._cpu_kernel = model.kernels.cpu_kernel(definition)
            else:
                self._cpu_kernel = model.kernels.cpu_library(kernel.so_name), kernel.kernel_name
            args = self._load_args(kernel)
        self._use_on_host(operands)
        self._add_addresses(args, _AI_CPU_HEAD.size, operands.first, operands.total)
        self._flags = rt.RT_KERNEL_CUSTOM_AICPU if custom else 0
        self.init_aicpu_task_ext_info(kernel.kernel_ext_info)
        self._dump_through(op, operands, args.address + _AI_CPU_HEAD.size)

    def init_aicpu_task_ext_info(self, ext_info: bytes) -> None:
        if self.op is None or self.args is None:
            raise ModelError("ext info belongs to an initialised AI CPU task", status=_FAILED)
        self._ext_info = info = ExtInfo(self, self.op, ext_info)
        self.args.write(_EXT_INFO_FIELDS, struct.pack("<IQ", info.size, info.address))
        self._flags |= info.launch_flags

    # CCE

    def init_cce_task(self, kernel: KernelDef) -> None:
        self.set_context(kernel)
        if kernel.context.is_flowtable:
            _flowtable(kernel)
            if self.model.card:
                cause = "nothing tells a card which memory to copy for a CCE kernel's flowtable"
                raise UnsupportedError(cause, remedy='load the model with device="cpu"')
        self.update_cce_args(kernel)
        self.set_flowtable(kernel)

    def set_context(self, kernel: KernelDef) -> None:
        count, given = kernel.context.args_count, len(kernel.context.args_offset) // 2
        if not count:
            raise ModelError("a CCE task needs an args_count", status=Status.INTERNAL_ERROR)
        if given < count:
            raise ModelError(f"it has {given} args offsets, but its args_count is {count}")

    def update_cce_args(self, kernel: KernelDef) -> None:
        """Relocate the sm_desc, and the listed addresses of the flowtable or else of the args."""
        self.update_l2_data(kernel)
        model, context = self.model, kernel.context
        table = self._load_args(kernel)
        if context.is_flowtable:
            self.flowtable = table = model.pool.store(_flowtable(kernel))
        op = self._find_op(context.op_index, Status.PARAM_INVALID)
        offsets = context.args_offset[: 2 * context.args_count]
        if context.is_flowtable and model.prepared and model.prepared.ge_model.is_vendor:
            offsets = self._find_addresses(kernel.flowtable)
        model.binder.add_logical_addresses(op, table, offsets)

    def _find_addresses(self, flowtable: bytes) -> bytes:
        """A vendor's offsets describe the args alone, and its flowtables have no open layout.

        The logical bases are 47-bit pointers, so a word that lies in a region is an address.
        """
        regions = [self.model.layout.get_region(index) for index in (FEATURE_MAP, WEIGHTS)]
        words = struct.unpack_from(f"<{len(flowtable) // ADDRESS_SIZE}Q", flowtable)
        found = [
            ADDRESS_SIZE * index
            for index, word in enumerate(words)
            if any(base and 0 <= word - base < size for base, _, size in regions)
        ]
        return struct.pack(f"<{len(found)}H", *found)

    def set_flowtable(self, kernel: KernelDef) -> None:
        """The flowtable's address goes into args, at the first offset."""
        if not kernel.context.is_flowtable:
            return
        if not (offsets := _offsets(kernel)):
            raise ModelError("it has no args offset for its flowtable", status=_FAILED)
        self.flowtable = self.flowtable or self.model.pool.store(_flowtable(kernel))
        (self.args or self._load_args(kernel)).write_address(offsets[0], self.flowtable.address)

    # Dump

    def _dump_through(
        self, op: OpDesc, operands: Operands, inputs: int, outputs: int | None = None
    ) -> None:
        """If the op is dumped, its tensors are read through the address lists at these places."""
        dumper = self.model.dumper
        if not (dumper and dumper.wants(op)):
            return
        if uses_on_chip_memory(op):
            self._flags |= rt.RT_FUSION_KERNEL_DUMPFLAG
            return
        self._flags |= rt.RT_KERNEL_DUMPFLAG
        if outputs is None:
            outputs = inputs + ADDRESS_SIZE * operands.inputs
        self._dumped = DumpedTask(op, operands, inputs, outputs)

    # Recording

    def distribute(self) -> None:
        self._require_ready()
        group = self.model.super_kernel
        if group.enabled and self.group_key is not None and self.model.driver.host_kernels:
            if not group.accepts(self):
                group.launch()
            self.save_super_kernel_info()
            if self.op and self.op.attrs.get("is_last_node"):
                group.launch()
        else:
            group.launch()
            self.launch()

    def save_super_kernel_info(self) -> None:
        """Hold this launch back, in the model's pending group."""
        self.model.super_kernel.members.append(self)

    def skt_finalize(self) -> None:
        """Empty the model's pending group without launching it."""
        self.model.super_kernel.members.clear()

    def launch(self) -> None:
        """Record the kernel as a task of its own."""
        model = self.model
        retiled = model.dynamic and self.tiled_launch is not None
        self._record(needs_ids=retiled or self._dumped is not None)
        if self.tiled_launch is not None:
            model.binder.launched_as(self.tiled_launch, self.stream, self.task_id)
        if self._dumped and model.dumper:
            model.dumper.watch(self.stream_id, self.task_id, self._dumped)
        if self._ext_info:
            self._ext_info.wait_if_blocking()

    def _distribute(self) -> None:
        assert self.args is not None
        assert self.op is not None
        driver, args = self.model.driver, (self.args.address, self.args.size)
        if self._cpu_kernel:
            name = self.op.name.replace("\0", "")
            driver.aicpu_kernel_launch(*self._cpu_kernel, name, *args, self.stream, self._flags)
        else:
            blocks = self.block_dim
            driver.kernel_launch(self.stub, blocks, *args, self.stream, self.sm_desc, self._flags)

    def explain(self, error: TaskError) -> BaseException:
        return (self._python and self._python.take_failure()) or super().explain(error)


def _is_native(op: OpDesc) -> bool:
    """Whether a TE op names a host kernel with a tiling function, and not device code."""
    return "_kernelname" in op.attrs and "tvm_magic" not in op.attrs


def _offsets(kernel: KernelDef) -> tuple[int, ...]:
    data = kernel.context.args_offset
    return struct.unpack_from(f"<{len(data) // 2}H", data)


def _args_size(kernel: KernelDef) -> int:
    if len(kernel.args) < kernel.args_size:
        cause = f"its args have {len(kernel.args)} bytes, but its args_size is {kernel.args_size}"
        raise ModelError(cause, status=_FAILED)
    return kernel.args_size


def _flowtable(kernel: KernelDef) -> bytes:
    if not kernel.flowtable:
        raise ModelError("it is marked is_flowtable, but has no flowtable", status=_FAILED)
    return kernel.flowtable
