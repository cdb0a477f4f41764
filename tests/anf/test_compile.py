"""ge.compile on KernelGraphs."""

import re
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import ge
from ge.anf import (
    AbstractTensor,
    AnfAlgo,
    AnfError,
    FuncGraph,
    KernelGraph,
    Monad,
    Primitive,
    ValueNode,
    to_graph,
)
from ge.compiler import compile_graph
from ge.engines.cpu import ENGINE
from ge.frontend.graphs import lower
from tests.anf.support import select


class Net(KernelGraph):
    """Remembers an array for each input."""

    def __init__(self):
        super().__init__()
        self.feeds, self.rng = {}, np.random.default_rng(0)

    def random(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def input(self, *shape):
        node = self.new_parameter(abstract=AbstractTensor("float32", shape))
        self.feeds[node.name] = self.random(*(3 if dim < 0 else dim for dim in shape))
        return node, self.feeds[node.name]

    def __call__(self, primitive, *operands, name="", **attrs):
        nodes = (x if isinstance(x, ge.anf.AnfNode) else ValueNode(x) for x in operands)
        return self.new_cnode([Primitive(primitive, **attrs), *nodes], name)

    def run(self, output, **options):
        self.output = output
        with ge.compile(self, **options) as model:
            return list(model.run(self.feeds).values())

    def lowered(self, output):
        self.output = output
        return lower(to_graph(self))


@pytest.fixture
def net():
    return Net()


def close(found, wanted):
    np.testing.assert_allclose(found, wanted, 1e-5, 1e-5, strict=True)


def named(graph, name):
    return next(node for node in graph.nodes() if node.name == name)


def test_the_example(capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples/kernel_graph_cnn.py", run_name="__main__")
    printed = capsys.readouterr().out
    assert "(-1, 2, 8, 8, 16)" in printed
    assert "agree with NumPy" in printed


def test_tuples_are_looked_through(net):
    x, array = net.input(4, 6)
    parts = net("Split", x, axis=1, output_num=3)
    nested = net("MakeTuple", net("TupleGetItem", parts, 2), net("MakeTuple", x, parts))
    first = net("TupleGetItem", net("TupleGetItem", net("TupleGetItem", nested, 1), 1), 0)
    joined = net("Concat", net("MakeTuple", net("TupleGetItem", nested, 0), first), axis=0)
    found = net.run(net("Return", net("MakeTuple", joined, None, parts, 7)))
    wanted = [np.concatenate([array[:, 4:], array[:, :2]]), *np.split(array, 3, 1), 7]
    assert len(found) == len(wanted)
    for pair in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(*pair)


def test_a_call_is_inlined_each_time(net):
    x, array = net.input(5)
    body = FuncGraph("scale")
    body.output = body.new_cnode([Primitive("Mul"), body.add_parameter(), x])
    (y,) = net.run(net.new_cnode([body, net.new_cnode([body, net("Neg", x)])]))
    close(y, -(array**3))


def test_depend_is_a_control_edge(net):
    x, array = net.input(5)
    first, last = net("Exp", x, name="first"), net("Abs", x, name="last")
    y = net("Neg", net("Depend", x, net("MakeTuple", first)), name="second")
    graph = net.lowered(output := net("Depend", y, last))
    assert named(graph, "second").control_inputs == (named(graph, "first"),)
    model = compile_graph(graph, ENGINE)
    order = [op.name for op in model.graphs[0].ops]
    assert order.index("first") < order.index("second")
    close(net.run(output)[0], -array)


def test_stream_ids_become_streams(net):
    x, array = net.input(64)
    left, right = net("Exp", x, name="left"), net("Tanh", x, name="right")
    total = net("Add", left, right, name="total")
    AnfAlgo.set_stream_id(5, right)
    streams = {
        op.name: op.stream_id for op in compile_graph(net.lowered(total), ENGINE).graphs[0].ops
    }
    assert streams["total"] != streams["right"]
    close(net.run(total)[0], np.exp(array) + np.tanh(array))


@pytest.mark.parametrize(
    ("shape", "format", "axes"),
    [
        ((2, 19, 3, 4), "NC1HWC0", ""),
        ((-1, 19, -1, 4), "NC1HWC0", ""),
        ((-1, 19), "NC1HWC0", "NC"),
        ((19,), "NC1HWC0", ""),
        ((2, 19, 3, 4), "NHWC", ""),
        ((2, 19, 3, 4), "HWCN", ""),
        ((20, 19, 3, 1), "FracZ", ""),
        ((-1, 20, 19), "FRACTAL_NZ", ""),
    ],
)
def test_an_elementwise_node_runs_in_its_format(net, shape, format, axes):
    x, array = net.input(*shape)
    fields = {
        f"{end}_{key}": [value] * 2
        for end in ("inputs", "outputs")
        for key, value in (("format", format), ("reshape_type", axes))
    }
    exp = select(net("Exp", x, name="exp"), **fields)
    exp.abstract = x.abstract
    y = select(net("Div", exp, select(net("Add", exp, 1), **fields)), **fields)
    graph = net.lowered(y)
    compile_graph(graph, ENGINE)
    (kernel,) = (node for node in graph.nodes() if node.op.type == "FusedElementwise")
    stored = [dim if isinstance(dim, int) else -1 for dim in kernel.output.shape]
    if format not in ("NHWC", "HWCN"):  # mere transposes, which cancel across the kernel
        assert np.prod(np.abs(stored)) == np.prod(np.abs(AnfAlgo.get_output_device_shape(exp, 0)))
    close(net.run(y)[0], np.exp(array) / (np.exp(array) + 1))


@pytest.mark.parametrize("format", ["NC1HWC0", "FRACTAL_NZ"])
def test_operands_with_dynamic_dims_of_their_own_leave_no_padding(net, format):
    (x, first), (y, second) = net.input(-1, 5, 2, 3), net.input(-1, 5, 2, 3)
    total = select(net("Add", x, y), inputs_format=[format] * 2, outputs_format=[format])
    close(net.run(total)[0], first + second)


@pytest.mark.parametrize("numbers", [(1, 2, 3), range(1, 4)])
def test_a_tuple_of_numbers_follows_the_host_axes(net, numbers):
    x, array = net.input(1, 3, 2, 3)
    y = select(net("Add", x, numbers), inputs_format=["NHWC"])
    close(net.run(y)[0], array + np.float32([1, 2, 3]))


def test_sizes_stay_known_in_any_format(net):
    x, array = net.input(-1, 4)
    tiled = {"inputs_format": ["NC1HWC0"] * 2, "outputs_format": ["NC1HWC0"]}
    flat = select(net("Reshape", x, np.int64([-1])), **tiled)
    close(net.run(select(net("Reshape", flat, net("Shape", x)), **tiled))[0], array)


@pytest.mark.parametrize("primitive", ["Conv2D", "PReLU"])
def test_a_format_does_not_change_what_the_axes_mean(net, primitive):
    x, _ = net.input(1, 3, 3, 3)
    x = net("Add", x, net("MaxPool", x, format="NHWC"))
    w, attrs = net.random(3), {}
    if primitive == "Conv2D":
        w, attrs = net.random(3, 3, 3, 3), {"format": "NHWC"}
    plain, tiled = (net(primitive, x, w, **attrs) for _ in range(2))
    select(tiled, inputs_format=["NC1HWC0", "FRACTAL_Z"])
    close(*net.run(net("MakeTuple", tiled, plain)))


def test_padding_never_reaches_other_operators(net):
    x, array = net.input(2, 5, 3, 3)
    filters = net.random(7, 5, 1, 1)
    w = select(net.new_parameter(default=filters), outputs_format=["FRACTAL_Z"])
    tiled = {"inputs_format": ["NC1HWC0", "FRACTAL_Z"], "outputs_format": ["NC1HWC0"]}
    y = select(net("Exp", select(net("Conv2D", x, w), **tiled)), **tiled)
    y = select(net("Softmax", y, axis=1), **tiled)
    y = select(net("Mul", y, net.random(7, 1, 1) * 0 + 2), inputs_format=["NC1HWC0", "ND"])
    y = select(net("TransData", y), inputs_format=["C1HWNCoC0"], outputs_format=["NHWC"])
    scores = np.exp(np.exp(np.einsum("nchw,oc->nohw", array, filters[..., 0, 0])).astype(float))
    close(net.run(y)[0], np.float32(2 * scores / scores.sum(1, keepdims=True)))


@pytest.mark.parametrize("format", ["ND", "FRACTAL_NZ"])
def test_device_types_round_and_outputs_keep_the_host_type(net, format):
    x, array = net.input(4, 5)
    half = {"inputs_device_type": ["float16"] * 2, "outputs_device_type": ["float16"]}
    (y,) = net.run(select(net("Mul", x, x), **half, inputs_format=[format] * 2))
    np.testing.assert_array_equal(y, np.float32(np.float16(array) ** 2), strict=True)


def test_a_wider_device_type_is_not_rounded_between_kernels(net):
    x = net.new_parameter("x", abstract=AbstractTensor("float16", (1,)))
    net.feeds["x"] = np.float16([1])
    wide = {"inputs_device_type": ["float32"], "outputs_device_type": ["float32"]}
    (y,) = net.run(select(net("Sub", select(net("Add", x, 4096), **wide), 4096), **wide))
    np.testing.assert_array_equal(y, np.float16([1]), strict=True)


def test_positions_do_not_take_the_host_type_of_an_operand(net):
    x = net.new_parameter("x", abstract=AbstractTensor("int8", (300,)))
    net.feeds["x"] = np.int8(np.arange(300) == 299)
    value, position = net.run(select(net("TopK", x, 1), inputs_device_type=["int32"]))
    close(value, np.int8([1]))
    close(position, np.int32([299]))


def test_a_node_whose_type_waits_for_input_shapes(net):
    x, array = net.input(1, -1, 2, 2)
    window = {"strides": (1, 1, 1, 1), "pads": (0, 0, 0, 0)}
    y = net("DepthwiseConv2D", x, np.ones((1, 3, 1, 1), np.float32), **window)
    y.abstract = x.abstract
    close(net.run(net("ReduceSum", y), input_shapes={x.name: array.shape})[0], array.sum())


def test_a_cast_finds_its_type(net):
    x, _ = net.input(3)
    by_abstract = net.new_cnode([Primitive("Cast"), x], abstract=AbstractTensor("int32", (3,)))
    casts = net(
        "MakeTuple", by_abstract, net("Cast", x, "bool"), net("Cast", x, dst_type="float16")
    )
    assert [y.dtype for y in net.run(casts)] == [np.int32, np.bool_, np.float16]


def gelu(x):
    return np.float32(0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))))


ONES = np.ones((1, 2, 2, 2), np.float32)
SPELLINGS = {
    "GeLU": ((), {}, gelu),
    "ReLU6": ((), {"input_names": ["x"], "_note": object()}, lambda x: x.clip(0, 6)),
    "SiLU": ((), {}, lambda x: x / (1 + np.exp(-x))),
    "ReduceSum": (((),), {}, np.sum),
    "ReduceProd": (((),), {}, np.prod),
    "ReduceMax": ((np.int64([]),), {}, np.max),
    "ReduceMin": ((), {"axis": np.int64([])}, np.min),
    "ReduceAll": (((),), {}, np.all),
    "ReduceAny": ((), {"keep_dims": True}, partial(np.any, keepdims=True)),
    "MaxPool": ((), {"kernel_size": np.int64(4)}, lambda x: x.max((2, 3), keepdims=True)),
    "ReduceMean": (
        (),
        {"axis": (2, 3), "keep_dims": True},
        lambda x: x.mean((2, 3), keepdims=True),
    ),
    "Pad": ((np.ones((4, 2), np.int32),), {"mode": "CONSTANT"}, lambda x: np.pad(x, 1)),
    "Reshape": (((-1, 8),), {}, lambda x: x.reshape(-1, 8)),
    "Transpose": ((), {"perm": (3, 2, 1, 0)}, np.transpose),
    "Gather": ((np.int32([1, 0]), 1), {}, lambda x: x[:, ::-1]),
    "BiasAdd": ((np.float32([1, 2]),), {}, lambda x: x + np.float32([[[1]], [[2]]])),
    "BatchMatMul": (
        (np.ones((3, 4), np.float32),),
        {"transpose_b": True},
        lambda x: x @ np.ones((4, 3), np.float32),
    ),
    "AvgPool": (
        (),
        {"kernel_size": 4, "pad_mode": "valid"},
        lambda x: x.mean((2, 3), keepdims=True),
    ),
    "Conv2D": (
        (ONES,),
        {
            "stride": 2,
            "pad_mode": "pad",
            "pad": 1,
            "out_channel": 1,
            "mode": 1,
            "kernel_size": 2,
            "format": "NCHW",
        },
        lambda x: np.pad(x.sum(1), ((0, 0), (1, 1), (1, 1))).reshape(1, 1, 3, 2, 3, 2).sum((3, 5)),
    ),
}


@pytest.mark.parametrize("primitive", SPELLINGS)
def test_mindspore_spellings(net, primitive):
    operands, attrs, reference = SPELLINGS[primitive]
    x, array = net.input(1, 2, 4, 4)
    close(net.run(net(primitive, x, *operands, **attrs))[0], reference(array))


def test_a_mean_may_ask_that_no_axes_reduce_nothing(net):
    x, array = net.input(2, 3)
    close(net.run(net("ReduceMean", x, (), noop_with_empty_axes=True))[0], array)


def test_gelu_may_be_exact(net):
    exact = net("GeLU", np.float32([-2.5]), approximate="none")
    close(net.run(exact)[0], np.float32([-0.01552416]))


def test_a_resized_image_has_its_channels_first_by_default(net):
    x, array = net.input(1, 2, 2, 2)
    resize = partial(net, "ResizeNearestNeighborV2")
    pooled = net("MaxPool", x, format="NHWC")
    images = resize(x, (4, 2)), resize(x, (4, 2), format="NHWC"), resize(pooled, (4, 2))
    for y, axis in zip(net.run(net("MakeTuple", *images)), (2, 1, 1), strict=True):
        close(y, array.repeat(2, axis))


def test_batch_norm_infers_by_default(net):
    x, array = net.input(2, 3, 1, 1)
    parameters = (np.full(3, value, np.float32) for value in (2, 1, 0.5, 4))
    (y,) = net.run(net("TupleGetItem", net("BatchNorm", x, *parameters), 0))
    close(y, (array - 0.5) / np.float32(np.sqrt(4 + 1e-5)) * 2 + 1)


def test_monads_order_the_reads_and_writes_of_a_weight(net):
    x, array = net.input(3)
    total = net.new_parameter("total", default=np.ones(3, np.float32))
    state = ValueNode(Monad())
    old = net("Load", total, state)
    state = net("UpdateState", state, old)
    state = net("UpdateState", state, net("AssignAdd", total, x, state))
    net.output = net("MakeTuple", net("Load", total, state), old)
    with ge.Session() as session:
        session.add_graph(0, to_graph(net))
        for step in (0, 1):
            new, before = session.run_graph(0, [array])
            close(before, 1 + step * array)
            close(new, 1 + (step + 1) * array)


def test_a_write_that_only_depend_needs_still_happens(net):
    x, array = net.input(3)
    total = net.new_parameter("total", default=np.zeros(3, np.float32))
    net.output = net(
        "Depend", old := net("Neg", total), net("AssignAdd", net("Depend", total, old), x)
    )
    with ge.Session() as session:
        session.add_graph(0, to_graph(net))
        for step in range(3):
            close(session.run_graph(0, [array])[0], -step * array)


def counter(net, name="count"):
    return net.new_parameter(name, default=np.float32([1]))


def step(net, output):
    """The outputs of one run in a session, and then the variables."""
    net.output = output
    with ge.Session() as session:
        session.add_graph(0, to_graph(net))
        found = [*session.run_graph(0, net.feeds), *session.get_variables().values()]
    return [x.item() for x in found]


def test_a_call_may_write_a_weight(net):
    passed, captured = counter(net, "passed"), counter(net, "captured")
    body = FuncGraph("update")
    first = body.new_cnode([Primitive("AssignAdd"), body.add_parameter(), ValueNode(1)])
    body.output = body.new_cnode([Primitive("AssignAdd"), captured, first])
    assert step(net, net.new_cnode([body, passed])) == [3, 2, 3]


def test_a_write_that_a_call_captures_happens_once(net):
    write = net("AssignAdd", counter(net), 1)
    body = FuncGraph("negate")
    body.output = body.new_cnode([Primitive("Neg"), write])
    assert step(net, net("MakeTuple", net.new_cnode([body]), write)) == [-2, 2, 2]


def test_a_load_of_a_tuple_keeps_the_old_values(net):
    count, state = counter(net), ValueNode(Monad())
    old = net("Load", net("MakeTuple", count), state)
    write = net("AssignAdd", count, 1, net("UpdateState", state, old))
    assert step(net, net("Depend", old, write)) == [1, 2]


def test_a_write_with_a_device_type(net):
    write = net("AssignAdd", counter(net), np.float32([2049]))
    select(write, inputs_device_type=["float16"] * 2, outputs_device_type=["float16"])
    assert step(net, write) == [1 + 2048] * 2


def test_a_deep_graph(net):
    y, array = net.input(2)
    for _ in range(1200):
        y = net("Depend", y, None)
    close(net.run(net("Neg", y))[0], -array)


def test_tuples_that_nest_too_deeply_are_refused(net):
    made, numbers = net.input(2)[0], 1
    for _ in range(1200):
        made, numbers = net("MakeTuple", made), (numbers,)
    for operand in (made, numbers):
        with pytest.raises(AnfError, match="nest too deeply"):
            net.run(net("Neg", operand))
    with pytest.raises(AnfError, match="nest too deeply"):
        AnfAlgo.get_all_output_with_index(ValueNode(numbers))


def recursive(net, x):
    body = FuncGraph("again")
    body.output = body.new_cnode([body, body.add_parameter()])
    return net.new_cnode([body, x])


@pytest.mark.parametrize(
    ("make", "error", "text"),
    [
        (lambda net, x: None, AnfError, "has no output"),
        (lambda net, x: net("Reluu", x, name="n"), ge.UnsupportedError, '"n" (Reluu)'),
        (lambda net, x: net("Add", x, name="n"), ge.ArgumentError, '"n" (Add)'),
        (lambda net, x: net("ReLU", x, slope=1), ge.ArgumentError, "slope"),
        (lambda net, x: net("Pad", x, ((1, 1),), mode="REFLECT"), ge.ArgumentError, '"mode"'),
        (lambda net, x: net("Pooling", x, kernel_size=2), ge.ArgumentError, '"kernel_size"'),
        (lambda net, x: net("Neg", x, control_inputs=[x]), ge.ArgumentError, "control_inputs"),
        (lambda net, x: net("Depend"), AnfError, "no operand 0"),
        (lambda net, x: net("TupleGetItem", net("MakeTuple", x), 1), AnfError, "no item 1"),
        (lambda net, x: net("TupleGetItem", x, x), AnfError, "expected ValueNode"),
        (lambda net, x: net("Partial", net), ge.UnsupportedError, "Partial"),
        (lambda net, x: net.new_cnode([x]), ge.UnsupportedError, "computed"),
        (lambda net, x: net("Add", x, Net().input(2)[0]), AnfError, "not a parameter"),
        (lambda net, x: net.new_parameter("bare"), AnfError, '"bare"'),
        (lambda net, x: select(net("Neg", x), inputs_format=["NZ"]), AnfError, '"NZ"'),
        (lambda net, x: net("Neg", "text"), ge.ArgumentError, "input x"),
        (lambda net, x: net("Conv2D", x, x, pad_mode="full"), AnfError, "FULL"),
        (lambda net, x: net.parameters.append(None) or x, AnfError, "expected Parameter"),
        (
            lambda net, x: net("Assign", counter(net), net("Assign", counter(net), 2)),
            AnfError,
            'are named "count"',
        ),
        (recursive, ge.UnsupportedError, "recurse"),
        (
            lambda net, x: net.new_cnode(
                [Primitive("Neg"), x], abstract=AbstractTensor("float32", (3,))
            ),
            ge.ShapeError,
            "is float32[2], but its abstract says float32[3]",
        ),
    ],
)
def test_a_faulty_graph_is_refused_by_name(net, make, error, text):
    with pytest.raises(error, match=re.escape(text)):
        net.run(make(net, net.input(2)[0]))
