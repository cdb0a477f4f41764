"""Each kernel type: the bytes that the loader builds for it, and its result."""

import struct

import numpy as np
import pytest

from ge import rt
from ge.errors import GeError, ModelError, Status, UnsupportedError
from ge.loader import DavinciModel, libraries, trust_library
from ge.loader.testing import Tensor, tensor_desc
from ge.model.tasks import KernelExDef, KernelType, TaskType
from ge_native.loader.args import relocate_sm_desc
from ge_native.loader.layout import FEATURE_MAP, VARIABLES, WEIGHTS
from tests.loader.support import Builder, chain, ints, library, sm_desc, status_of, words

X = ints([5, 6, 7])


def one_op(op_type="Op", shape=(3,), model_attrs=(), **attrs):
    builder = Builder(**dict(model_attrs))
    dims = [builder.symbol(dim) if isinstance(dim, str) else dim for dim in shape]
    x, y = builder.input("x", dims, "int32"), builder.ints(*dims)
    builder.output("y", y)
    return builder, builder.op(op_type, [x], [y], **attrs)


def base(model, region=FEATURE_MAP):
    return model.layout.get_region(region)[1]


def record(kind, payload):
    return struct.pack("<iI", kind, len(payload)) + payload


# TE


def test_te_args_keep_their_bytes_around_the_addresses(any_bench):
    any_bench.register("nothing", "op")
    builder = Builder(task_gen_base_addr=0x7000)
    x, y = builder.ints(3), builder.ints(3)
    builder.const(ints([1]))
    weight = builder.const(ints([2]))
    op = builder.op("Op", [x, weight], [y], name="op", workspaces=[0, 64])
    kernel = builder.kernel(op, KernelType.TE, [3], args=b"abc" + b"?" * 48 + b"z", flowtable=b"ft")
    model = any_bench.load(builder)
    args = any_bench.args(model.tasks[0])
    assert (args[:3], args[51:]) == (b"abc", b"z")
    *addresses, flowtable = words(args, 3)
    arena = base(model)
    assert addresses == [arena, base(model, WEIGHTS) + 512, arena + 512, 0, arena + 1536]
    assert any_bench.driver.read(flowtable, 2) == b"ft"
    assert kernel.args == b"abc" + b"?" * 48 + b"z"


def test_te_runs_its_blocks(any_bench):
    any_bench.register("increment", "7_op")
    builder, op = one_op(name="op", _session_graph_id="7")
    builder.kernel(op, KernelType.TE, block_dim=3, stub_func="ignored")
    assert any_bench.load(builder).run({"x": X})["y"].tolist() == [6, 7, 8]


def test_a_native_kernel_gets_nothing_from_the_file(any_bench):
    builder = chain()
    for task in builder.model.tasks:
        task.kernel.args, task.kernel.flowtable = b"\xff" * 24, b"\xff" * 16
        task.kernel.block_dim = 1000
    model = any_bench.load(builder)
    x, y, flowtable = words(any_bench.args(model.tasks[1]))
    assert (x, y) == (base(model) + 512, base(model) + 1024)
    assert words(any_bench.driver.read(flowtable, 16)) == [6, 10]
    assert model.tasks[1].block_dim == 2
    assert model.run({"x": ints(range(6))})["y"].tolist() == list(range(111, 117))


def test_sm_desc_relocation():
    before = sm_desc(0x1100, 0, 0x1000, 0x1008, write_back=[1, 7, 0, 2]) + b"extra"
    assert relocate_sm_desc(before, 0x1000, 0x50000, False) == sm_desc(
        0x50100, 0, 0x50000, 0x50008, write_back=[1, 7, 0, 0]
    )
    assert relocate_sm_desc(before, 0x1000, 0x10, True) == sm_desc(
        0x110, 0, 0x10, 0x18, write_back=[1, 7, 1, 1]
    )


def mirror_model(**model_attrs):
    builder = Builder(task_gen_base_addr=0x9000, **model_attrs)
    x, y = builder.ints(64), builder.ints(1)
    op = builder.op("Op", [x], [y], name="mirror")
    builder.kernel(op, KernelType.TE, sm_desc=sm_desc(0x9000 + 40))
    builder.output("y", y)
    return builder


def test_the_kernel_sees_its_relocated_sm_desc(any_bench):
    any_bench.register("mirror")
    assert any_bench.load(mirror_model()).run({})["y"].tolist() == [40]


def test_mirrors_follow_a_known_node(any_bench):
    any_bench.register("mirror")
    model, y = any_bench.load(mirror_model(), known_node=True), any_bench.buffer(4)
    for _ in range(2):
        model.update_known_node_args([], [y], any_bench.buffer(1024))
        model.execute()
        assert any_bench.download(y) == [40]


def test_operands_in_other_regions(bench):
    bench.register("nothing", "op")
    builder = Builder(variable_size=1024, task_gen_variable_addr=1 << 40, p2p_memory_size=256)
    desc, inner = tensor_desc([2]), tensor_desc([2])
    inner.attrs["_inner_offset"] = 8
    empty = tensor_desc([0])
    empty.attrs["_memory_size_calc_type"] = 1
    builder.op("Variable", [], [Tensor(desc, (1 << 40) + 512)])
    inputs = [Tensor(inner, (1 << 40) + 520), Tensor(desc, 0x40), Tensor(desc, 16), Tensor(desc, 0)]
    types = [0, rt.RT_MEMORY_L1, rt.RT_MEMORY_P2P_DDR, rt.RT_MEMORY_TS_4G]
    op = builder.op("Op", inputs, [Tensor(empty, 0)], name="op", workspaces=[64, 64])
    op.attrs = {"_input_memory_type": types, "workspace_reuse_flag": [True, False]}
    builder.kernel(op, KernelType.TE)
    model = bench.load(builder)
    p2p, ts, unshared = (base(model, region) for region in (4, 5, 6))
    expected = [base(model, VARIABLES) + 520, 0x40, p2p + 16, ts, base(model), unshared, 0]
    assert words(bench.args(model.tasks[0])) == expected


def binary_model(**attrs):
    defaults = {"imply_type": 1, "tvm_magic": "RT_DEV_BINARY_MAGIC_ELF", "_kernelname": "te_op"}
    builder, op = one_op(name="op", **defaults | attrs)
    builder.model.binaries["te_op"] = b"\x7fELF" + bytes(60)
    builder.kernel(op, KernelType.TE, block_dim=3)
    return builder


def test_binaries_are_counted_across_models(bench):
    first, second = bench.load(binary_model()), bench.load(binary_model())
    stub = bench.driver.function_by_name("op")
    assert first.tasks[0].stub == second.tasks[0].stub == stub
    first.release()
    assert bench.driver.function_by_name("op") == stub
    with pytest.raises(GeError, match='node "op"'):  # the simulator runs no device code
        second.run({"x": X})
    second.release()
    assert status_of(bench.driver.function_by_name, "op") == rt.ACL_ERROR_RT_KERNEL_LOOKUP


def test_binary_keys_and_faults(bench):
    model = bench.load(binary_model(_session_graph_id="-1_0"))
    assert bench.driver.function_by_name(f"-1_0_{model.model_id}_op")
    assert status_of(bench.load, binary_model(_kernelname="other")) == Status.INTERNAL_ERROR
    assert status_of(bench.load, binary_model(tvm_magic="HOST")) == Status.PARAM_INVALID


def test_the_application_can_stand_in_for_a_binary(bench):
    bench.register("increment", "op")
    assert bench.load(binary_model()).run({"x": X})["y"].tolist() == [6, 7, 8]


# CCE


@pytest.mark.parametrize("kernel_type", [0, 1, 4, 5, 8])
def test_cce_flowtable(any_bench, kernel_type):
    any_bench.register("cce")
    builder, op = one_op(model_attrs={"task_gen_base_addr": 0x4000})
    flowtable = struct.pack("<3Q", 0x4000, 0x4200, 3)
    builder.kernel(op, kernel_type, [0, 8], stub_func="cce", args=bytes(8), flowtable=flowtable)
    model = any_bench.load(builder)
    (address,) = words(any_bench.args(model.tasks[0]))
    assert words(any_bench.driver.read(address, 24)) == [base(model), base(model) + 512, 3]
    assert model.run({"x": X})["y"].tolist() == [7, 8, 9]


def test_cce_args_in_each_region(bench):
    bench.register("nothing")
    bases = {"task_gen_base_addr": 0x1000, "task_gen_weight_addr": 0x2000}
    builder, op = one_op(
        model_attrs=bases | {"task_gen_variable_addr": 0x3000, "variable_size": 64}
    )
    builder.const(ints(range(8)))
    args = struct.pack("<5Q", 0x1010, 0x2004, 0x3008, 0, 0x1010)
    kernel = builder.kernel(op, 0, [0, 8, 16, 24], stub_func="nothing", args=args)
    model = bench.load(ge_model := builder.build())
    expected = [base(model) + 16, base(model, WEIGHTS) + 4, base(model, VARIABLES) + 8, 0, 0x1010]
    assert words(bench.args(model.tasks[0])) == expected
    kernel.args = struct.pack("<Q", 0x2020) + args[8:]
    assert status_of(bench.load, ge_model) == Status.PARAM_INVALID


# CUSTOMIZED


def customized_model(shape=(3,), **attrs):
    builder, op = one_op(shape=shape, opattr=ints(9).tobytes(), **attrs)
    builder.model.libraries["test"] = library()[0]
    builder.kernel(
        op, KernelType.CUSTOMIZED, range(0, 40, 8), args=bytes(40), stub_func="customized"
    )
    return builder, op


def test_customized_pointers(any_bench):
    any_bench.register("customized")
    builder, op = customized_model()
    op.output_descs[0] = tensor_desc((1, 3), "int32", "NCHW")
    model, read = any_bench.load(builder), any_bench.driver.read
    assert model.run({"x": X})["y"].tolist() == [14, 15, 16]
    input_descs, _, output_descs, _, attrs = words(any_bench.args(model.tasks[0]))
    assert struct.unpack("<12i", read(input_descs, 48)) == (2, 3, 1, 0, 3, *[1] * 7)
    assert struct.unpack("<12i", read(output_descs, 48)) == (0, 3, 2, 0, 1, 3, *[1] * 6)
    assert read(attrs, 4) == ints(9).tobytes()


def test_a_customized_library_kernel_follows_the_shape(any_bench):
    model = any_bench.load(
        customized_model(["n"], _kernel_library="test", _kernelname="customized")[0]
    )
    for count in (2, 900, 0, 5):
        assert model.run({"x": ints(range(count))})["y"].tolist() == list(range(9, count + 9))


# AI_CPU and CUST_AI_CPU


def aicpu_model(kernel_type=KernelType.AI_CPU, ext_info=b"", model_attrs=(), **attrs):
    builder, op = one_op(model_attrs=model_attrs, **attrs)
    builder.model.libraries["test"] = library()[0]
    args = struct.pack("<IIIQ3Q", 44, 2, 99, 99, 0, 0, 3)
    names = {"so_name": "libtest.so", "kernel_name": "aicpu"}
    builder.kernel(op, kernel_type, args=args, kernel_ext_info=ext_info, **names)
    return builder


def test_aicpu_args(any_bench):
    any_bench.register_cpu("libtest.so", "aicpu")
    model = any_bench.load(aicpu_model())
    x, y = any_bench.upload(X), any_bench.buffer(12)
    model.execute([x], [y])
    expected = struct.pack("<IIIQ3Q", 44, 2, 0, 0, x.address, y.address, 3)
    assert any_bench.args(model.tasks[0]) == expected
    assert any_bench.download(y) == [8, 9, 10]


def test_a_blocking_op_runs_to_its_end(any_bench):
    any_bench.register_cpu("libtest.so", "aicpu")
    model = any_bench.load(aicpu_model(ext_info=record(8, bytes(17)), _is_blocking_op=True))
    assert [model.run({"x": X})["y"].tolist() for _ in range(2)] == [[8, 9, 10]] * 2


def test_cust_aicpu_ships_its_library(bench):
    model = bench.load(
        aicpu_model(KernelType.CUST_AI_CPU, _kernel_library="test", _kernelname="aicpu")
    )
    assert model.run({"x": X})["y"].tolist() == [8, 9, 10]


def launches(bench, monkeypatch):
    """The name and last argument of each call from now on."""
    calls, call = [], bench.driver.call
    monkeypatch.setattr(
        bench.driver, "call", lambda f, *a: (calls.append((f, *a[-1:])), call(f, *a))[1]
    )
    return calls


def test_ext_info_is_completed(bench, monkeypatch):
    bench.register_cpu("libtest.so", "aicpu")

    def ext_info(shape, session, bitmap, wait):
        known = [(0, ints(2).tobytes()), (1, shape), (2, shape), (3, b"kept"), (77, b"odd")]
        known += [(5, session), (6, bitmap), (7, ints(2).tobytes()), (8, wait)]
        return b"".join(record(*pair) for pair in known)

    blank = ext_info(bytes(68), struct.pack("<QQB", 0, 5, 0), struct.pack("<Q", 4), bytes(17))
    attrs = {"_AllShape": True, "_unknown_shape_type": 2, "_is_blocking_op": True}
    calls = launches(bench, monkeypatch)
    model = bench.load(aicpu_model(KernelType.CUST_AI_CPU, blank, {"session_id": 42}, **attrs))
    issued = [
        call for call in calls if call[0].startswith(("rtAicpu", "rtStreamWait", "rtEventRe"))
    ]
    assert issued[0] == ("rtAicpuKernelLaunchWithFlag", 0x28)
    assert [call[0] for call in issued[1:]] == [
        "rtEventRecord",
        "rtStreamWaitEvent",
        "rtEventReset",
    ]
    event = bench.driver.event_id(model.streams.blocking_event(model.tasks[0].stream))
    size, address = struct.unpack_from("<IQ", bench.args(model.tasks[0]), 8)
    assert bench.driver.read(address, size) == ext_info(
        struct.pack("<i2q48x", 3, 3, -(1 << 63)),
        struct.pack("<QQB", 42, 5, 1),
        struct.pack("<Q", 5),
        struct.pack("<BI12x", 1, event),
    )


@pytest.mark.parametrize(
    ("ext_info", "attrs", "expected"),
    [
        (b"\1", {}, Status.ACL_ERROR_GE_PARAM_INVALID),
        (record(9, b"abcd")[:-1], {}, Status.ACL_ERROR_GE_PARAM_INVALID),
        (struct.pack("<iI", 9, 0xFFFFFFF8) + bytes(8), {}, Status.ACL_ERROR_GE_PARAM_INVALID),
        (record(0, ints(1).tobytes()), {}, Status.ACL_ERROR_GE_PARAM_INVALID),
        (record(1, bytes(67)), {}, Status.ACL_ERROR_GE_PARAM_INVALID),
        (record(1, bytes(68)), {"_AllShape": True}, Status.ACL_ERROR_GE_PARAM_INVALID),
        (record(7, ints(4).tobytes()), {}, Status.ACL_ERROR_GE_PARAM_INVALID),
        (record(3, b""), {}, Status.PARAM_INVALID),
        (record(6, bytes(4)), {}, Status.PARAM_INVALID),
        (record(9, b""), {"_is_blocking_op": True}, Status.FAILED),
    ],
)
def test_malformed_ext_info(bench, ext_info, attrs, expected):
    assert status_of(bench.load, aicpu_model(ext_info=ext_info, **attrs)) == expected


# KERNEL_EX


def framework_model(workspaces=(64,), args=bytes(112)):
    builder, op = one_op("FrameworkOp", original_type="framework", workspaces=workspaces)
    kernel = KernelExDef(0, op.id, len(args), args, struct.pack("<Q", 3), record(6, bytes(8)))
    builder.task(TaskType.KERNEL_EX, kernel_ex=kernel)
    return builder


def test_kernel_ex_loads_and_runs_once_its_kernel_is_registered(any_bench):
    model = any_bench.load(framework_model())
    size, address = words(any_bench.args(model.tasks[0]), 96)
    assert any_bench.driver.read(address, size) == record(6, struct.pack("<Q", 1))
    with pytest.raises(GeError, match="FrameworkOp"):
        model.run({"x": X})
    any_bench.register_cpu("fwk", "framework")
    assert model.run({"x": X})["y"].tolist() == [9, 10, 11]


@pytest.mark.parametrize("fault", [{"workspaces": []}, {"workspaces": [7]}, {"args": bytes(113)}])
def test_kernel_ex_faults(bench, fault):
    assert status_of(bench.load, framework_model(**fault)) == Status.FAILED


# What a file may reach


def test_stored_code_needs_consent(bench, monkeypatch):
    monkeypatch.setattr(libraries, "_trusted", set())
    ge_model = chain().build()
    bench.load(ge_model)
    model = bench.enter_context(DavinciModel(bench.driver))
    model.assign(ge_model)
    with pytest.raises(UnsupportedError, match="allow_code=True"):
        model.init()
    trust_library(library()[0])
    model.init()
    assert model.run({"x": np.zeros(6, np.int32)})["y"].tolist() == [111] * 6


@pytest.mark.parametrize(
    ("attrs", "cause"),
    [
        ({"_kernelname": "missing"}, "cannot load"),
        ({"_kernelname": "not_a_kernel"}, "not a geKernelDef"),
        ({"_kernelname": "increment"}, "needs a kernel with a tiling function"),
        ({"_kernel_library": "other"}, "does not hold the library"),
        ({"_kernel_library": "junk"}, "cannot load"),
        ({"_kernel_library": ""}, 'no kernel "add"'),
    ],
)
def test_kernels_that_cannot_be_found(bench, attrs, cause):
    builder = chain()
    builder.model.libraries["junk"] = b"not a library"
    builder.ops[1].attrs |= attrs
    with pytest.raises(GeError, match=cause):
        bench.load(builder)


def test_no_task_reaches_a_trusting_kernel_with_its_own_args(bench):
    loaded = bench.load(chain())
    address = loaded.kernels.definition(loaded.tasks[0].op, tiled=True)
    tiled = f"ge.loader/{bench.driver.table_address:x}/{address:x}"
    assert bench.driver.function_by_name(tiled)
    for name in (tiled, "ge_super_kernel"):
        for kernel_type in (KernelType.TE, KernelType.CCE_AI_CORE):
            builder, op = one_op(name=name)
            builder.kernel(op, kernel_type, stub_func=name)
            with pytest.raises(ModelError, match="reserved"):
                bench.load(builder)
    with pytest.raises(ModelError, match="has a tiling function"):
        bench.load(customized_model(_kernel_library="test", _kernelname="add")[0])
