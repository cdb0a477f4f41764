"""ge.op and ge.Graph: what they accept, and how they report mistakes."""

import sys

import numpy as np
import pytest

import ge
from ge import op
from ge.errors import Status
from ge.frontend.graphs import lower
from tests.graphs.support import assert_close, data, floats, reloaded, run

X = floats(2, 3)


def test_a_graph_compiles_once_for_every_batch_and_saves_as_a_model(tmp_path):
    x = op.Data(shape=("batch", 3), dtype="float32", name="x")
    y = op.Reshape(op.Relu(x), op.Pack([3, op.Gather(op.Shape(x), 0)]))
    assert (y.dtype, y.shape) == (np.float32, (3, "batch"))
    with ge.compile(ge.Graph(outputs={"y": y})) as model:
        model.save(tmp_path / "net.om")
    with ge.load(tmp_path / "net.om") as model:
        for x in (X, floats(5, 3)):
            assert_close([model.run({"x": x})["y"]], [np.maximum(x, 0).reshape(3, -1)])


def test_input_shapes_fix_dims_and_leave_the_graph_as_it_was():
    a, b = (op.Data(shape=("n", None), name=name) for name in "ab")
    graph = ge.Graph({"y": op.Add(a, b)})
    with ge.compile(graph, input_shapes={"a": (2, 3)}) as model:
        assert [x.shape for x in model.inputs] == [(2, 3), (2, "b.1")]
    assert_close(run(graph, X[:1], X[1:]), [X[:1] + X[1:]])
    for shapes in ({"c": (1, 1)}, {"a": (1,)}, {"a": (1, 2.5)}, {"a": 4}):
        with pytest.raises(ge.ArgumentError):
            ge.compile(graph, input_shapes=shapes)


def test_an_op_that_needs_a_fixed_size_waits_for_input_shapes():
    graph = ge.Graph(op.Squeeze(op.Data(shape=(None, 3), name="x")))
    assert_close(run(graph, X[:1], input_shapes={"x": (1, 3)}), [X[0]])
    with pytest.raises(ge.UnsupportedError, match="dynamic dim"):
        ge.compile(graph)


def test_a_late_error_names_the_line_that_made_the_node():
    x = op.Data(name="x")
    y, line = op.MatMul(x, x), sys._getframe().f_lineno
    with pytest.raises(ge.ShapeError, match=rf"\(MatMul\) at test_building.py:{line}"):
        ge.compile(ge.Graph(y), input_shapes={"x": (2, 3)})
    with pytest.raises(ge.ModelError, match="shape is not known"):
        ge.compile(ge.Graph(y))


MISTAKES = {
    "do not broadcast": lambda x: op.Add(x, floats(4)),
    "one dtype": lambda x: op.Add(x, np.ones(3)),
    "does not fit int32": lambda x: op.Add(op.Cast(x, dst_type="int32"), 0.5),
    "did you mean keep_dims": lambda x: op.ReduceSum(x, [0], keepdims=True),
    "did you mean Relu": lambda x: op.ReLU(x),
    "FusedMatMul.* is not known": lambda x: op.FusedMatMul(x),
    'needs the attribute "perm"': lambda x: op.TransposeD(x),
    '"perm" is invalid': lambda x: op.TransposeD(x, perm="10"),
    "'nchw' is not one of NCHW": lambda x: op.Data(format="nchw"),
    "no file_path": lambda x: op.FileConstant(file_id="w", shape=[1], dtype="float32"),
    "x2 is missing": lambda x: op.Add(x),
    "input x is missing": lambda x: op.AddN([]),
    "given twice": lambda x: op.Add(x, x, x1=x),
    "pass attributes by keyword": lambda x: op.Relu(x, 1),
    "N is 3": lambda x: op.AddN(x, x, N=3),
    "several tensors": lambda x: op.Relu(op.SplitD(x, split_dim=0, num_split=2)),
    "cannot have 0 outputs": lambda x: op.SplitD(x, split_dim=0, num_split=0),
    "expected a tensor": lambda x: op.Relu("x"),
    "input x is invalid": lambda x: op.Relu([[1], [1, 2]]),
    "only at run time": lambda x: op.Reshape(x, op.Data(shape=(2,), dtype="int32")),
    "sizes of": lambda x: op.Reshape(x, [4, -1]),
    "out of range": lambda x: op.Gather(floats(2), [2]),
    "not a variable": lambda x: op.Assign(x, 0),
    "needs a value, or a shape": lambda x: op.Variable(name="w", shape=(None,)),
    "not an element type": lambda x: op.Data(shape=(), dtype="U3"),
    "is not a size": lambda x: op.Data(shape=(-3,)),
    "has no value": lambda x: op.Const(),
    "name must be a string": lambda x: op.Relu(x, name=3),
    "control_inputs must be": lambda x: op.Relu(x, control_inputs=[1]),
    '"_stream_label" is invalid': lambda x: op.Relu(x, _stream_label=object()),
    "1 for N and C": lambda x: op.MaxPool(
        floats(1, 4, 4, 1), ksize=(1, 1, 2, 2), strides=(1, 1, 1, 1), padding="SAME"
    ),
    "no value until": lambda x: bool(x),
    "must be tensors": lambda x: ge.Graph({"y": X}),
    "list it in targets": lambda x: ge.Graph(op.NoOp()),
    "inputs does not list": lambda x: ge.Graph(x, inputs=[]),
    "is not a Data node": lambda x: ge.Graph(x, inputs=[x, op.Relu(x)]),
    '2 inputs are named "a"': lambda x: ge.Graph([data(X, name="a"), data(X, name="a")]),
    "elsewhere in the graph": lambda x: ge.Graph([op.Variable(v, name="v") for v in (1, 1.0)]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_reported_where_it_is_made(message):
    with pytest.raises(ge.GeError, match=message):
        MISTAKES[message](data(X))


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_node_may_be_kept_from_folding(is_kept, tmp_path):
    graph = reloaded(ge.Graph(op.Neg(X, no_need_constant_folding=is_kept)), tmp_path)
    assert_close(run(graph, dump_graphs=tmp_path), [-X])
    assert ("Neg(" in max(tmp_path.glob("*.txt")).read_text()) == is_kept


def test_an_empty_graph_is_refused_when_compiled():
    with pytest.raises(ge.ModelError) as caught:
        ge.compile(ge.Graph())
    assert caught.value.status == Status.GE_GRAPH_INIT_FAILED


def test_numbers_take_the_dtype_of_their_neighbours():
    half = op.Data(shape=(), dtype="float16")
    results = op.Mul(2, half), op.Mul(2, 0.5), op.Add(1, 2), op.Constant([1], dtype="DT_UINT8")
    assert [y.dtype for y in results] == [np.float16, np.float32, np.int32, np.uint8]


def test_a_constant_is_a_copy():
    weights = X.astype(">f4")
    graph = ge.Graph(op.Add(x1=data(X), x2=weights))
    weights[:] = 0
    assert_close(run(graph, X), [2 * X])


def test_inputs_follow_the_list_then_the_indexes_then_the_order_of_making():
    def order(indexes, listed=False):
        a, b = (data(X, name=name, index=i) for name, i in zip("ab", indexes, strict=True))
        return "".join(ge.Graph(op.Sub(b, a), inputs=[b, a] if listed else None).inputs)

    assert [order(i) for i in ((None, None), (1, 0), (1, None), (5, 2))] == ["ab", "ba", "ba", "ab"]
    assert order((0, 1), listed=True) == "ba"


def test_made_up_names_are_distinct_and_repeatable():
    x = data(X)
    parts = op.SplitD(op.Relu(x, name="Relu_0"), split_dim=0, num_split=2)
    y = op.Relu(x)
    assert list(ge.Graph([y, y, *parts]).outputs) == [
        "Relu_1",
        "Relu_1#1",
        "SplitD_0:0",
        "SplitD_0:1",
    ]


def test_control_edges_and_private_attributes_reach_the_ir(tmp_path):
    x = data(X)
    first, second = op.Neg(x, name="first"), op.Reshape(x, X.shape, name="second")
    gate = op.NoOp(control_inputs=[first, second])
    y = op.Rsqrt(op.Abs(x), name="last", control_inputs=gate, _stream_label="side")
    graph = reloaded(ge.Graph(y), tmp_path)
    last = [node for node in lower(graph).nodes() if node.name == "last"]
    assert [[before.name for before in n.control_inputs] for n in last] == [["first", "second"]] * 2
    assert [node.attrs for node in last] == [{"_stream_label": "side"}] * 2
    assert_close(run(graph, X), [abs(X) ** -0.5])


def test_a_long_chain_needs_no_recursion(tmp_path):
    y = data(X)
    for _ in range(1500):
        y = op.Neg(y)
    assert_close(run(reloaded(ge.Graph(y), tmp_path), X), [X])


def test_variables_outside_a_session_are_constants_or_refused():
    w = op.Variable(X, name="w")
    assert_close(run(ge.Graph(op.Add(data(X), w)), X), [2 * X])
    for graph in (ge.Graph(op.Assign(w, 0)), ge.Graph(op.Variable(shape=(2,)))):
        with pytest.raises(ge.UnsupportedError, match="only a Session keeps variables"):
            ge.compile(graph)


def test_ref_data_is_written_within_a_run_but_the_callers_array_is_not():
    x, given = op.RefData(shape=X.shape), X.copy()
    before = op.Neg(x)
    write = op.AssignAdd(x, 1)
    assert_close(run(ge.Graph([before, op.Neg(x)], targets=[write]), given), [-X, -X - 1])
    assert_close([given], [X])


def test_a_registered_op_is_built_saved_and_run(tmp_path):
    assert not hasattr(op, "GraphTestShift")
    ge.register_op("GraphTestShift", lambda x, by: x + by, attributes={"by": 1.0})
    graph = reloaded(ge.Graph(op.GraphTestShift(data(X), by=2.5)), tmp_path)
    assert_close(run(graph, X), [X + 2.5])


@pytest.mark.parametrize(
    ("shape", "target", "wanted"),
    [((0, 3), [0, -1], (0, 3)), ((2, 0, 3), [0, -1], (2, 0)), ((0, 3), [0, 0, 1], (0, 3, 1))],
)
def test_a_zero_keeps_a_dim_however_early_the_input_is_known_to_be_empty(shape, target, wanted):
    for declared in (shape, [dim or "n" for dim in shape]):
        graph = ge.Graph({"y": op.Reshape(op.Data(shape=declared, name="x"), target)})
        assert ge.compile(graph).run({"x": floats(*shape)})["y"].shape == wanted


def test_a_zero_is_a_size_where_keeping_the_dim_cannot_fit():
    assert op.Reshape(op.Data(shape=(0, 3)), [3, 0]).shape == (3, 0)
