"""Adding a pass, switching one off and dumping graphs, through the public interface."""

import numpy as np
import pytest

import ge
from ge import op
from ge.session import pass_options

X = np.float32([[-2, 1, 3], [4, -5, 6]])


@pytest.fixture(autouse=True)
def no_registered_passes(monkeypatch):
    monkeypatch.setattr(pass_options, "_registered", {})


def network():
    x = op.Data(shape=("batch", 3), name="x")
    y = op.MatMul(x, np.eye(3, dtype=np.float32), name="product")
    return ge.Graph({"y": op.Relu(y, name="gate")}, name="net")


def run(graph=None, **options):
    with ge.compile(graph or network(), **options) as model:
        return model.run({"x": X})["y"]


def find(graph, op_type):
    return next(node for node in graph.nodes if node.type == op_type)


def leak(graph):
    for node in graph.nodes:
        if node.type == "Relu":
            graph.replace(node.outputs[0], graph.add("LeakyRelu", *node.inputs, negative_slope=0.5))


def test_a_pass_runs_until_it_is_off_or_unregistered():
    assert ge.register_pass(leak) is leak
    np.testing.assert_array_equal(run(), np.where(X < 0, X / 2, X))
    np.testing.assert_array_equal(run(disabled_passes=["leak"]), np.maximum(X, 0))
    ge.unregister_pass("leak")
    np.testing.assert_array_equal(run(), np.maximum(X, 0))


def test_what_a_pass_sees():
    seen = []

    @ge.register_pass
    def look(graph):
        product = find(graph, "BatchMatMulV2")
        x, weights = product.inputs
        assert (graph.name, product.name, x.producer.type) == ("net", "product", "Data")
        assert (x.shape, x.dtype, x.value) == (("batch", 3), np.float32, None)
        assert product.attrs == {"adj_x1": False, "adj_x2": False}
        assert product.outputs[0].users == (find(graph, "Relu"),)
        assert not weights.value.flags.writeable
        assert not weights.producer.attrs["value"].flags.writeable
        seen.append(graph)

    run()
    with pytest.raises(ge.ArgumentError, match="until its pass returns"):
        seen[0].add("Relu")


def test_nodes_can_be_inserted_with_dynamic_dims():
    @ge.register_pass
    def double(graph):
        (y,) = find(graph, "Relu").outputs
        column = graph.add("Reshape", y, shape=(*y.shape, 1))
        scaled = graph.add("Mul", column, graph.constant(2, y.dtype))
        graph.replace(y, graph.add("Reshape", scaled, shape=y.shape))

    np.testing.assert_array_equal(run(), 2 * np.maximum(X, 0))


def test_passes_run_in_order_and_a_name_is_replaced():
    calls = []
    for name, mark in ("a1", "b2", "a3"):
        ge.register_pass(lambda graph, mark=mark: calls.append(mark), name=name)
    run()
    assert calls == ["3", "2"]


def test_a_replacement_keeps_control_edges_and_the_stream(tmp_path):
    ge.register_pass(leak)
    x = op.Data(shape=(2, 3), name="x")
    y = op.Relu(x, control_inputs=[op.Exp(x)], _stream_label="side")
    run(ge.Graph({"y": y}), dump_graphs=tmp_path)
    (line,) = (line for line in max(tmp_path.iterdir()).read_text().splitlines() if "Leaky" in line)
    assert '_stream_label="side"' in line
    assert " after %" in line


def make_cycle(graph):
    gate = find(graph, "Relu")
    graph.replace(gate.inputs[0], gate.outputs[0])


def y_of(graph):
    return find(graph, "Relu").outputs[0]


@pytest.mark.parametrize(
    ("function", "error", "text"),
    [
        (lambda g: 1 / 0, ge.GeError, "ZeroDivisionError"),
        (lambda g: g.replace(y_of(g), g.constant(1.0)), ge.ShapeError, "cannot replace"),
        (lambda g: g.replace(y_of(g), X), ge.ArgumentError, "not a tensor of this graph"),
        (lambda g: g.add("Nope"), ge.UnsupportedError, "Nope"),
        (lambda g: g.add("Data"), ge.ArgumentError, "cannot add"),
        (lambda g: g.add("NonZero", y_of(g)), ge.ArgumentError, "cannot add"),
        (lambda g: g.add("Add", y_of(g)), ge.ModelError, "missing"),
        (lambda g: g.add("Relu", y_of(g), slope=1), ge.ModelError, "slope"),
        (lambda g: g.constant("text"), ge.ArgumentError, "dtype"),
        (make_cycle, ge.ModelError, "its own result"),
    ],
)
def test_a_faulty_pass_is_named(function, error, text):
    ge.register_pass(function, name="mine")
    with pytest.raises(error, match=text) as caught:
        run()
    assert 'the pass "mine"' in str(caught.value)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ge.register_pass("leak"),
        lambda: ge.register_pass(lambda graph: None),
        lambda: ge.register_pass(leak, name="simplify"),
        lambda: ge.unregister_pass("simplify"),
        lambda: run(disabled_passes=["simplfy"]),
        lambda: run(disabled_passes=3),
        lambda: run(dump_graphs=True),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(ge.ArgumentError):
        call()


def test_dumps_show_each_pass_that_ran(tmp_path):
    run(dump_graphs=tmp_path / "on")
    files = sorted((tmp_path / "on").iterdir())
    assert files[0].name == "0000-net-start.txt"
    assert files[-1].name[5:] == "net-read_variables_in_place.txt"
    assert '%3 = Relu(%2) -> float32[batch, 3]  # "gate"' in files[0].read_text()
    assert 'activation="Relu"' in files[-1].read_text()
    run(dump_graphs=tmp_path / "on", disabled_passes=["fuse_epilogues"])
    later = sorted((tmp_path / "on").iterdir())[len(files) :]
    assert len(later) == len(files) - 1
    assert "= Relu(" in later[-1].read_text()


@pytest.mark.parametrize("name", ["file/below", "nul\0"])
def test_a_folder_that_cannot_be_written(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(ge.GeError, match="dump"):
        run(dump_graphs=tmp_path / name)


def test_session_options(tmp_path):
    ge.register_pass(leak)
    options = {"ge.disabledPasses": "simplify, fuse_epilogues", "ge.dumpGraphPath": str(tmp_path)}
    with ge.Session(options) as session:
        session.add_graph(0, network())
        np.testing.assert_array_equal(session.run_graph(0, [X])[0], np.where(X < 0, X / 2, X))
    stages = {path.stem.split("-")[-1] for path in tmp_path.iterdir()}
    assert "leak" in stages
    assert not stages & {"simplify", "fuse_epilogues"}


def test_a_new_reader_of_a_variable_comes_before_the_next_write():
    ge.register_pass(leak)
    variable = op.Variable(np.float32([-2, 4]), name="v")
    y, write = op.Relu(variable), op.Assign(variable, np.float32([9, 9]))
    with ge.Session() as session:
        session.add_graph(0, ge.Graph({"y": op.Neg(y)}, targets=[write]))
        np.testing.assert_array_equal(session.run_graph(0, [])[0], [1, -4])
