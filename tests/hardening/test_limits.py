"""Past each stated limit the refusal comes before the work, whatever a file asks for."""

import os
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest

import ge
from ge import limits, op
from ge.errors import Status
from ge.model import graph_files, om
from ge.model.descs import GraphDesc, OpDesc
from ge.model.ge_model import GeModel
from ge.model.om.schema import ModelDef
from ge.ops import builder
from tests.vendor.support import container, partitions, small_file

HERE = Path(__file__).parent


@contextmanager
def refused(limit):
    """With the limit in the message, and with next to no memory taken."""
    tracemalloc.start()
    try:
        with pytest.raises(ge.ModelError, match=f"limit is {limit.most:,}") as caught:
            yield
        assert tracemalloc.get_traced_memory()[1] < 1 << 26
    finally:
        tracemalloc.stop()
    assert caught.value.status == Status.UNSUPPORTED


def onnx_model(body, x="float[1]"):
    header = '<ir_version: 10, opset_import: ["": 21]>'
    return onnx.parser.parse_model(f"{header} g ({x} x) => (float[] y) {{ {body} }}")


def ints(name, *values):
    return f"{name} = Constant<value = int64[{len(values)}] {{{str(list(values))[1:-1]}}}>()"


ONE = "one = Constant<value = float[1] {1}>()"
MAKERS = {
    "ConstantOfShape": "c = ConstantOfShape(n)",
    "Expand": f"{ONE} c = Expand(one, n)",
    "Tile": f"{ONE} c = Tile(one, n)",
    "Resize": f"{ONE} c = Resize(one, , , n)",
    "HannWindow": "length = Squeeze(n) c = HannWindow(length)",
}


@pytest.mark.parametrize("maker", MAKERS)
@pytest.mark.parametrize(
    ("elements", "limit"),
    [(1 << 31, limits.COMPUTED_CONSTANT_BYTES), (1 << 50, limits.TENSOR_BYTES)],
)
def test_a_tiny_onnx_file_that_asks_for_a_huge_constant(maker, elements, limit):
    data = onnx_model(f"{ints('n', elements)} {MAKERS[maker]} y = Add(x, c)").SerializeToString()
    with refused(limit):
        ge.compile(data)


def test_a_huge_sparse_initializer():
    model = onnx_model("y = Add(x, c)")
    values = onnx.numpy_helper.from_array(np.float32([1]), "c")
    indices = onnx.numpy_helper.from_array(np.int64([0]))
    model.graph.sparse_initializer.append(
        onnx.helper.make_sparse_tensor(values, indices, [1 << 33])
    )
    with refused(limits.COMPUTED_CONSTANT_BYTES):
        ge.compile(model)


def test_a_huge_constant_in_a_graph():
    with refused(limits.COMPUTED_CONSTANT_BYTES):
        op.Fill([1 << 33], 1.0)


def test_a_huge_list_of_sizes():
    sizes = "sizes = ConstantOfShape<value = int64[1] {1}>(n)"
    with refused(limits.LIST_ITEMS):
        ge.compile(onnx_model(f"{ints('n', 2_000_000)} {sizes} y = Reshape(x, sizes)"))


def test_constants_beyond_the_allowance_are_computed_at_run_time(monkeypatch):
    steps = " ".join(f"c{i + 1} = Neg(c{i})" for i in range(41))
    first = "c0 = ConstantOfShape<value = float[1] {3}>(n)"
    source = onnx_model(f"{ints('n', 1 << 18)} {first} {steps} y = Add(x, c41)")
    folded, run_reference = [], builder.run_reference
    monkeypatch.setattr(builder, "FOLDING_ALLOWANCE", 4 << 20)
    monkeypatch.setattr(builder, "run_reference", lambda *a: folded.append(1) or run_reference(*a))
    with ge.compile(source) as model:
        assert (model.run({"x": np.float32([1])})["y"] == -2).all()
    assert 0 < len(folded) < 10


def test_rank():
    shape = ", ".join(["1"] * limits.RANK.most)
    x = np.ones((1,) * limits.RANK.most, np.float32)
    with ge.compile(onnx_model("y = Neg(x)", f"float[{shape}]")) as model:
        assert np.array_equal(model.run({"x": x})["y"], -x)
    with refused(limits.RANK):
        ge.compile(onnx_model(f"{ints('axis', 0)} y = Unsqueeze(x, axis)", f"float[{shape}]"))


def test_an_input_of_too_many_bytes():
    with refused(limits.TENSOR_BYTES):
        ge.compile(onnx_model("y = Neg(x)", f"float[n, {1 << 20}, {1 << 20}]"))


@pytest.mark.parametrize(
    ("name", "limit", "read"),
    [
        ("m.om", limits.FILE_BYTES, ge.load),
        ("m.onnx", limits.MESSAGE_BYTES, ge.compile),
        ("m.air", limits.MESSAGE_BYTES, ge.compile),
        ("m.txt", limits.TEXT_BYTES, graph_files.read_graphs),
    ],
)
def test_file_size(tmp_path, name, limit, read):
    (path := tmp_path / name).write_bytes(small_file("C") if read is ge.load else b"\x08")
    try:
        os.truncate(path, limit.most + 1)
    except OSError:
        pytest.skip("the file system holds no sparse file of this size")
    try:
        with refused(limit):
            read(path)
    finally:
        path.unlink()


def test_node_count(tmp_path):
    count = limits.NODES.most + 1
    message = ModelDef(graph=[{}])
    message.graph[0].MergeFromString(b"\x32\x00" * count)
    (tmp_path / "m.air").write_bytes(message.SerializeToString())
    model = onnx_model("y = Neg(x)")
    model.graph.MergeFromString(b"\x0a\x00" * count)
    for source in (tmp_path / "m.air", model):
        with refused(limits.NODES):
            ge.compile(source)
    with refused(limits.NODES):
        om.parse(memoryview(container("C", partitions() | {0: message.SerializeToString()})))


def test_task_count(monkeypatch):
    monkeypatch.setattr(limits, "TASKS", limits.TASKS._replace(most=3))
    with refused(limits.TASKS):
        om.parse(memoryview(small_file("C")))


def nest(depth):
    graphs = [
        GraphDesc(f"g{i}", [OpDesc(f"op{i}", "If", i, subgraph_names=[f"g{i + 1}"] * (i < depth))])
        for i in range(depth + 1)
    ]
    return GeModel(graphs=graphs)


def test_subgraph_depth_in_a_file(tmp_path, monkeypatch):
    most = limits.SUBGRAPH_DEPTH.most
    om.save(nest(most), tmp_path / "m.om")
    assert len(om.load(tmp_path / "m.om").graphs) == most + 1
    with refused(limits.SUBGRAPH_DEPTH):
        om.save(nest(most + 1), tmp_path / "m.om")
    monkeypatch.setattr(limits, "SUBGRAPH_DEPTH", limits.SUBGRAPH_DEPTH._replace(most=most - 1))
    with refused(limits.SUBGRAPH_DEPTH):
        om.load(tmp_path / "m.om")


def test_subgraph_depth_in_a_source(monkeypatch):
    monkeypatch.setattr(limits, "SUBGRAPH_DEPTH", limits.SUBGRAPH_DEPTH._replace(most=2))
    chosen = op.Data(shape=(), dtype="bool")

    def branches(depth, x):
        if not depth:
            return op.Neg(x)
        return op.If(chosen, x, then_branch=lambda t: branches(depth - 1, t), else_branch=op.Neg)

    def text(depth):
        inner = text(depth - 1) if depth > 1 else "y0 = Neg(x)"
        then, other = f"t () => (y{depth - 1}) {{ {inner} }}", "e () => (z) { z = Abs(x) }"
        return f"y{depth} = If<then_branch = {then}, else_branch = {other}>(p)"

    assert branches(2, op.Data(shape=(1,))).shape == (1,)
    with refused(limits.SUBGRAPH_DEPTH):
        branches(3, op.Data(shape=(1,)))
    with refused(limits.SUBGRAPH_DEPTH):
        ge.compile(onnx_model(f"p = IsNaN(x) {text(3)} y = Neg(y3)"))


def test_the_manual_states_each_limit():
    manual = (HERE.parents[1] / "docs/file-format.md").read_text()
    stated = [x.most for x in vars(limits).values() if isinstance(x, limits.Limit)]
    assert [most for most in stated if f"| {most:,}" not in manual] == []


def test_a_function_that_calls_itself_for_ever():
    def endless(x):
        return op.PartitionedCall(x, f=endless)

    x = op.Data(shape=(1,), name="x")
    with refused(limits.SUBGRAPH_DEPTH):
        endless(x)
    assert op.PartitionedCall(x, f=op.Neg).shape == (1,)
