"""The cases of upstream's kernel_task_info_unittest.cc, against a runtime that checks.

Upstream's stub finds any function and launches anything. Here the fixture registers the names
that the cases use, and the cases that launch nonsense expect a refusal.
"""

import struct

import pytest

from ge import rt
from ge.dtypes import DataType
from ge.errors import Status
from ge.loader import DavinciModel, KernelTaskInfo, TaskInfoFactory
from ge.loader.memory import Operands
from ge.loader.task_info.hccl import HcclTaskInfo
from ge.loader.testing import OpDescBuilder, tensor_desc
from ge.model.descs import OpDesc
from ge.model.tasks import KernelContext, KernelDef, KernelType, TaskDef, TaskType
from ge_native.loader.layout import ABSOLUTE, READS
from tests.loader.support import sm_desc, status_of, words

OK, FAILED = Status.SUCCESS, Status.FAILED
INVALID, INTERNAL = Status.PARAM_INVALID, Status.INTERNAL_ERROR
TEN_BYTES = b"args111111"  # as offsets: 29281, 29543 and three of 12593
SM_DESC = sm_desc(1024)
upstream = pytest.mark.upstream


def cases(*named_values):
    """One test for each upstream name, marked with it."""
    return [pytest.param(*rest, id=name, marks=upstream(name)) for name, *rest in named_values]


@pytest.fixture
def bare(bench):
    """A model with neither streams nor ops."""
    return bench.enter_context(DavinciModel(bench.driver))


@pytest.fixture
def model(bench, bare):
    """A model with one stream, on which launches run at once, and one op without operands."""
    bench.register("nothing", "relu")
    bare.streams.streams = [bench.stream()]
    bare.op_list[0] = OpDesc("relu", "ReLU")
    return bare


@pytest.fixture
def info(bench, model):
    task = KernelTaskInfo()
    task.model = model
    bench.callback(task.release)
    return task


def task(kernel):
    return TaskDef(TaskType.KERNEL, kernel=kernel)


def ten_byte_kernel(kernel_type, op_index):
    context = KernelContext(kernel_type, op_index=op_index)
    return KernelDef(context, "", 10, 10, TEN_BYTES, SM_DESC, b"fl")


@upstream("success_kernel_taskInfo_not_te")
def test_cce_needs_args_then_a_count(model):
    info, kernel = TaskInfoFactory().create(TaskType.KERNEL), KernelDef(stub_func="relu")
    assert status_of(info.init, task(kernel), model) == FAILED
    kernel.block_dim, kernel.args, kernel.args_size = 10, TEN_BYTES, 10
    assert status_of(info.init, task(kernel), model) == INTERNAL
    assert status_of(info.release) == OK


@upstream("success_init_kernel_task_info_fail")
def test_the_lookup_comes_before_the_args(model, info):
    assert status_of(info.init, task(KernelDef(stub_func="relu")), model) == FAILED
    unknown = task(KernelDef(stub_func="unknown"))
    assert status_of(info.init, unknown, model) == rt.ACL_ERROR_RT_KERNEL_LOOKUP


@upstream("kernel_task_info_init_success")
def test_a_data_op_has_no_args_either(model, info):
    builder = OpDescBuilder().set_name("data").set_type("Data")
    builder.add_input(1, tensor_desc((1, 1, 1, 1), format="NCHW"))
    model.op_list[0] = builder.add_output(100, tensor_desc((1, 1, 1, 1), "float16")).finish()
    assert status_of(info.init, task(KernelDef(stub_func="relu")), model) == FAILED


@upstream("init_tvm_task_fail")
def test_te_needs_its_op(model, info):
    model.op_list.clear()
    assert status_of(info.init_tvm_task, 0, KernelDef()) == INVALID


@upstream("init_tvm_task_info_with_te_kernel_type")
def test_te_checks_in_order(model, info):
    assert status_of(info.init, TaskDef(TaskType.KERNEL), None) == INVALID
    kernel = ten_byte_kernel(KernelType.TE, op_index=4)
    assert status_of(info.init, task(kernel), model) == INVALID
    kernel.context.args_offset = TEN_BYTES
    assert status_of(info.init, task(kernel), model) == INVALID
    kernel.context.op_index = 0
    assert status_of(info.init, task(kernel), model) == FAILED
    assert status_of(info.release) == OK
    model.op_list[0].name = "unknown"
    assert status_of(info.init, task(kernel), model) == rt.ACL_ERROR_RT_KERNEL_LOOKUP


@upstream("init_kernel_task_info_with_customized_kernel_type")
def test_customized_checks_in_order(model, info):
    kernel = ten_byte_kernel(KernelType.CUSTOMIZED, op_index=4)
    assert status_of(info.init, task(kernel), model) == INVALID
    kernel.context.args_offset = TEN_BYTES
    assert status_of(info.init, task(kernel), model) == INVALID
    kernel.context.args_offset, kernel.context.op_index = b"", 0
    model.op_list[0].attrs["opattr"] = b"opattr\0"
    assert status_of(info.init, task(kernel), model) == INVALID
    assert status_of(info.release) == OK


@upstream("init_aicpu_custom_task_failed")
def test_customized_needs_five_offsets_then_opattr(info):
    kernel = KernelDef()
    assert status_of(info.init_aicpu_custom_task, 0, kernel) == INVALID
    assert status_of(info.release) == OK
    kernel.context.args_offset = TEN_BYTES
    assert status_of(info.init_aicpu_custom_task, 0, kernel) == FAILED
    assert status_of(info.release) == OK


@pytest.mark.parametrize(
    ("offsets", "attrs", "expected"),
    cases(
        ("init_aicpu_custom_task_failed2", b"", {}, INVALID),
        ("init_aicpu_custom_task_failed3", b"", {}, INVALID),
        ("init_aicpu_custom_task_failed4", TEN_BYTES, {"opattr": b"opattr\0"}, FAILED),
        ("init_aicpu_custom_task_failed5", TEN_BYTES, {"opattr": b"opattr\0"}, FAILED),
        ("init_aicpu_custom_task_failed6", TEN_BYTES, {"opattr": b"opattr\0"}, FAILED),
    ),
)
def test_customized_offsets(model, info, offsets, attrs, expected):
    model.op_list[0].attrs = attrs
    kernel = KernelDef(KernelContext(args_offset=offsets))
    assert status_of(info.init_aicpu_custom_task, 0, kernel) == expected
    assert status_of(info.release) == OK


@pytest.mark.parametrize(
    "ext_info",
    cases(
        ("init_kernel_taskInfo_with_aicpu_kernel_type", b""),
        ("init_kernel_taskInfo_with_aicpu_kernel_type_fail", bytes([1, 1, 1, 1, 0, 0, 0, 0])),
        ("init_kernel_taskInfo_with_aicpu_kernel_type_fail2", b""),
    ),
)
def test_aicpu_loads_anything_but_launches_only_a_real_kernel(bench, model, info, ext_info):
    model.op_list[0] = OpDesc("FrameworkOp", "FrameworkOp", attrs={"_AllShape": bool(ext_info)})
    kernel = KernelDef(KernelContext(KernelType.AI_CPU), args_size=100, args=b"1" * 100)
    kernel.so_name, kernel.kernel_name = "libDvpp.so", "DvppResize"
    assert status_of(info.init, task(kernel), model) == OK
    assert status_of(info.init_aicpu_task_ext_info, ext_info) == OK
    assert status_of(info.distribute) != OK
    assert status_of(info.release) == OK

    bench.register_cpu("libDvpp.so", "nothing", "DvppResize")
    kernel.args = struct.pack("<II", 100, 0) + kernel.args[8:]
    assert status_of(info.init, task(kernel), model) == OK
    assert status_of(info.distribute) == OK
    bench.driver.stream_synchronize(info.stream)
    assert status_of(info.release) == OK


@pytest.mark.parametrize(
    "expected",
    cases(
        ("store_input_output_tensor_fail", (0,) * 4), ("store_input_output_tensor_fail2", (0,) * 4)
    ),
)
def test_empty_lists_need_no_memory_and_no_model(expected):
    assert KernelTaskInfo().store_input_output_tensor(Operands(0, 0, 0, 0), [], []) == expected


def foreign_operands(model, *addresses):
    """Operands at addresses that are only ever copied, never followed."""
    op, add = OpDesc("", ""), model.layout.add_operand
    return min(add(op, DataType.UINT8, (), ABSOLUTE, address, READS) for address in addresses)


@pytest.mark.parametrize(
    "releases", cases(("success_store_input_output_tensor", 1), ("fail_release", 2))
)
def test_tensors_are_stored_as_plain_bytes(bench, model, info, releases):
    operands = Operands(foreign_operands(model, 0x1111, 0x2222), 1, 1, 0)
    arrays = info.store_input_output_tensor(operands, [tensor_desc([])], [tensor_desc([])])
    model.binder.bind(True)
    assert [words(bench.driver.read(a, 8)) for a in arrays[1::2]] == [[0x1111], [0x2222]]
    assert [status_of(info.release) for _ in range(releases)] == [OK] * releases


@pytest.mark.parametrize(
    ("is_flowtable", "flowtable", "l2"),
    cases(
        ("kernel_task_info_init_cce_task", True, b"InitCceTask", SM_DESC),
        ("kernel_taskInfo_init_cce_task_failed1", False, b"", b""),
        ("kernel_taskInfo_init_cce_task_failed2", True, b"", b""),
        ("kernel_taskInfo_init_cce_task_failed3", True, b"InitCceTask", b""),
        ("kernel_taskInfo_init_cce_task_failed4", True, b"InitCceTask", b""),
        ("kernel_taskInfo_init_cce_task_failed5", True, b"InitCceTask", b""),
        ("kernel_taskInfo_init_cce_task_failed6", True, b"InitCceTask", b""),
        ("kernel_taskInfo_init_cce_task_failed7", True, b"InitCceTask", SM_DESC),
    ),
)
def test_cce_checks_its_count_first(info, is_flowtable, flowtable, l2):
    kernel = KernelDef(KernelContext(is_flowtable=is_flowtable), sm_desc=l2, flowtable=flowtable)
    assert status_of(info.init_cce_task, kernel) == INTERNAL


@pytest.mark.parametrize(
    ("count", "offsets", "expected"),
    cases(
        ("success_kernel_taskInfo_init_set_context", 1, TEN_BYTES, OK),
        ("kernel_taskInfo_init_set_context_failed1", 0, b"", INTERNAL),
        ("kernel_taskInfo_init_set_context_failed2", 5, b"", INVALID),
    ),
)
def test_set_context(count, offsets, expected):
    info = KernelTaskInfo()
    context = KernelContext(0, 1, 1, is_flowtable=True, args_offset=offsets, args_count=count)
    assert status_of(info.set_context, KernelDef(context)) == expected
    assert status_of(info.release) == OK


@pytest.mark.parametrize(
    "flags",
    cases(
        ("kernel_task_info_update_cce_args", [True, False]),
        ("kernel_task_info_update_cce_args_failed1", [True]),
    ),
)
def test_relocation_refuses_a_short_sm_desc(info, flags):
    for flag in flags:
        kernel = KernelDef(KernelContext(is_flowtable=flag), flowtable=b"InitCceTask")
        assert status_of(info.update_cce_args, kernel) == OK
        kernel.sm_desc = b"args"
        assert status_of(info.update_cce_args, kernel) == FAILED


@upstream("kernel_task_info_set_flowtable")
def test_set_flowtable(bench, info):
    kernel = KernelDef(args_size=10, args=TEN_BYTES, flowtable=b"InitCceTask")
    assert status_of(info.set_flowtable, kernel) == OK
    assert info.flowtable is None
    kernel.context.is_flowtable = True
    assert status_of(info.set_flowtable, kernel) == FAILED  # upstream reads past the empty list
    kernel.context.args_offset = bytes(2)
    assert status_of(info.set_flowtable, kernel) == OK
    assert bench.driver.read(words(bench.args(info))[0], 11) == b"InitCceTask"
    assert bench.args(info)[8:] == b"11"


@pytest.mark.parametrize(
    ("args", "offsets"),
    cases(
        ("kernel_task_info_set_flowtable_failed1", b"", b""),
        ("kernel_task_info_set_flowtable_failed2", b"", b""),
        ("kernel_task_info_set_flowtable_failed3", b"args", TEN_BYTES),
    ),
)
def test_the_flowtable_needs_room_for_its_address(info, args, offsets):
    context = KernelContext(is_flowtable=True, args_offset=offsets)
    kernel = KernelDef(context, args_size=len(args), args=args, flowtable=b"SetFlowtable")
    assert status_of(info.set_flowtable, kernel) == FAILED


@pytest.mark.parametrize(
    "handle", cases(("distribute_failed", 0), ("distribute_success", 0x12345678))
)
def test_a_task_that_failed_to_load_is_not_launched(bench, bare, handle):
    info, bare.streams.model = KernelTaskInfo(), handle
    bare.op_list[0] = OpDesc("FrameworkOp", "FrameworkOp")
    assert status_of(info.init, TaskDef(TaskType.KERNEL), bare) == FAILED
    assert status_of(info.distribute) == FAILED


@upstream("success_distribute_dump_task")
def test_release_needs_no_init(bench):
    info, stream = KernelTaskInfo(), bench.stream()
    assert status_of(info.set_stream, 0, [stream]) == OK
    assert info.stream == stream
    assert status_of(info.release) == OK


@upstream("success_get_task_id")
def test_initial_task_ids():
    infos = TaskInfoFactory().create(TaskType.KERNEL), KernelTaskInfo(), HcclTaskInfo()
    assert [info.get_task_id() for info in infos] == [0, 0, 0]
    assert TaskInfoFactory().create(TaskType.EVENT_WAIT).get_task_id() == 0xFFFFFFFF


@upstream("update_l2data_success")
def test_no_sm_desc_is_nothing_to_do(info):
    assert status_of(info.update_l2_data, KernelDef()) == OK
    assert info.sm_desc == 0


@pytest.mark.parametrize(
    "kernel_type",
    cases(
        ("kernel_task_info_calculate_args_te", KernelType.TE),
        ("kernel_task_info_calculate_args_aicpu", KernelType.AI_CPU),
    ),
)
def test_calculate_args_needs_no_op(bare, kernel_type):
    kernel = KernelDef(KernelContext(kernel_type))
    assert KernelTaskInfo().calculate_args(task(kernel), bare) == 0
    kernel.args, kernel.args_size = bytes(24), 24
    assert KernelTaskInfo().calculate_args(task(kernel), bare) == 24


@upstream("kernel_task_info_update_args_te")
def test_update_args_without_addresses(info):
    assert status_of(info.update_args) == OK


@upstream("kernel_task_info_update_args_aicpu")
def test_update_args_writes_its_addresses(model, info):
    op, desc = model.op_list[0], tensor_desc([])
    OpDescBuilder(op).add_input(0x12345678, desc).add_output(0x22345678, desc).finish()
    op.attrs = {"_input_memory_type": [rt.RT_MEMORY_L1], "_output_memory_type": [rt.RT_MEMORY_L1]}
    context = KernelContext(KernelType.TE, args_offset=bytes(2))
    info.init(task(KernelDef(context, args_size=120, args=bytes(120))), model)
    assert status_of(info.update_args) == OK
    assert words(bytes(info.args), count=3) == [0x12345678, 0x22345678, 0]


@upstream("kernel_task_info_super_kernel_info")
def test_a_pending_group_can_be_dropped(model, info):
    assert status_of(info.save_super_kernel_info) == OK
    assert model.super_kernel.members == [info]
    assert status_of(info.read_ids) == OK
    assert status_of(info.skt_finalize) == OK
    assert model.super_kernel.members == []
