"""The rules of the queries that the upstream cases leave out."""

import inspect
import itertools

import numpy as np
import pytest

from ge import GeError
from ge.anf import (
    AbstractNone,
    AbstractScalar,
    AbstractTensor,
    AbstractTuple,
    AnfAlgo,
    AnfError,
    DeviceAddress,
    FuncGraph,
    KernelBuildInfo,
    KernelBuildInfoBuilder,
    KernelGraph,
    KernelMod,
    KernelType,
    Monad,
    Primitive,
    ValueNode,
)
from tests.anf.support import IMAGE, apply, item, parameter, refuses, select

RNN = {"input_size": 20, "hidden_size": 40}


def device_shape(shape, format, dtype="float16", axes="", **attrs):
    node = apply("Op", abstract=AbstractTensor("float32", shape), **attrs)
    select(node, outputs_format=[format], outputs_device_type=[dtype], outputs_reshape_type=[axes])
    return AnfAlgo.get_output_device_shape(node, 0)


@pytest.mark.parametrize(
    ("shape", "format", "options", "wanted"),
    [
        ((2, 3), "DefaultFormat", {}, (2, 3)),
        ((), "NC1HWC0", {}, ()),
        ((-2,), "NC1HWC0", {}, (-2,)),
        ((2, 3, 4, 5), "HWCN", {}, (4, 5, 3, 2)),
        ((2, 3, 4), "ChannelLast", {}, (2, 4, 3)),
        ((2, 3, 224, 224), "NC1HWC0", {}, (2, 1, 224, 224, 16)),
        ((2, 65, 1, 1), "NC1HWC0", {"dtype": "int4"}, (2, 2, 1, 1, 64)),
        ((-1, 20, 4, -1), "NC1HWC0", {}, (-1, 2, 4, -1, 16)),
        ((2, -1, 4, 4), "FRACTAL_Z", {}, (-1, 1, 16, 16)),
        ((20,), "NC1HWC0", {}, (1, 2, 1, 1, 16)),
        ((20, 7), "NC1HWC0", {}, (1, 2, 7, 1, 16)),
        ((20, 7), "NC1HWC0", {"axes": "NC"}, (20, 1, 1, 1, 16)),
        ((2, 5, 3, 3), "NC1HWC0_C04", {}, (2, 2, 3, 3, 4)),
        ((2, 20, 3, 4), "C1HWNCoC0", {}, (2, 3, 4, 2, 16, 16)),
        ((64, 3, 7, 7), "FRACTAL_Z", {}, (49, 4, 16, 16)),
        ((64, 3, 7, 7), "FracZ", {}, (49, 4, 16, 16)),
        ((103, 1, 3, 3), "FRACTAL_Z", {"groups": 103}, (63, 1, 16, 16)),
        ((64, 3, 7, 7), "FRACTAL_Z_C04", {}, (13, 4, 16, 16)),
        ((20, 40), "FRACTAL_NZ", {"dtype": "int8"}, (2, 2, 16, 32)),
        ((32,), "FRACTAL_NZ", {}, (32,)),
        ((1,), "FRACTAL_NZ", {}, (1,)),
        ((20,), "FRACTAL_NZ", {}, (2, 1, 16, 16)),
        ((2, 20, 3, 4, 5), "NDC1HWC0", {}, (2, 3, 2, 4, 5, 16)),
        ((20, 3), "NCDHW", {}, (1, 20, 3, 1, 1)),
        ((17, 20, 3, 4, 5), "FRACTAL_Z_3D", {}, (120, 2, 16, 16)),
        ((80, 50, 1, 1), "FRACTAL_ZN_LSTM", {}, (4, 8, 16, 16)),
        ((60, 160), "FRACTAL_ZN_RNN", RNN, (5, 12, 16, 16)),
        ((20, 160), "FRACTAL_ZN_RNN", RNN, (2, 12, 16, 16)),
        ((160,), "ND_RNN_BIAS", RNN, (192,)),
    ],
)
def test_device_shape(shape, format, options, wanted):
    assert device_shape(shape, format, **options) == wanted


@pytest.mark.parametrize(
    ("shape", "format", "options", "text"),
    [
        ((1, 2, 3, 4, 5), "NC1HWC0", {}, "rank 5"),
        ((1, 2), "NWCH", {}, "NWCH"),
        ((1, 2), "NHWC", {"axes": "CN"}, "CN"),
        ((160,), "ND_RNN_BIAS", {}, "hidden_size"),
        ((21, 160), "FRACTAL_ZN_RNN", RNN, "21 rows"),
    ],
)
def test_impossible_device_shape(shape, format, options, text):
    with pytest.raises(AnfError, match=text):
        device_shape(shape, format, **options)


def test_what_each_graph_gives_a_new_node():
    graph = KernelGraph(graph_id=7)
    x, weight = graph.new_parameter(), graph.new_parameter(default=np.ones(3))
    assert x.abstract == AbstractNone()
    assert AnfAlgo.get_output_format(x, 0) == "DefaultFormat"
    nodes = [graph.new_cnode([Primitive("Op"), *args]) for args in ([x, weight], [weight], [])]
    assert [node.kernel_info.is_feature_map for node in nodes] == [True, False, True]
    assert nodes[0].kernel_info.graph_id == 7
    assert AnfAlgo.get_kernel_type(nodes[0]) is KernelType.UNKNOWN_KERNEL_TYPE
    refuses(AnfAlgo.get_processor, (nodes[0],))
    for bare in (FuncGraph().new_cnode([Primitive("Op")]), graph.add_parameter(), ValueNode(1)):
        assert (bare.abstract, bare.kernel_info) == (None, None)
        refuses(AnfAlgo.get_stream_id, (bare,))
        refuses(AnfAlgo.get_output_infer_shape, (bare, 0))


def test_attributes_belong_to_the_callee():
    graph, primitive = KernelGraph(), Primitive("Add")
    first, twin, call = (graph.new_cnode([callee]) for callee in (primitive, primitive, graph))
    AnfAlgo.set_node_attr("key", 1, first)
    AnfAlgo.set_node_attr("key", 2, call)
    assert AnfAlgo.get_node_attr(twin, "key") == 1
    assert not AnfAlgo.has_node_attr("key", apply("Add"))
    assert graph.attrs == {"key": 2}
    assert AnfAlgo.get_cnode_primitive(call) is None


def test_a_built_info_does_not_follow_its_builder():
    builder = KernelBuildInfoBuilder().set_inputs_format(["NCHW"]).set_processor("AICORE")
    first = builder.build()
    builder.set_inputs_format(["NHWC"])
    assert (first.inputs_format, builder.build().inputs_format) == (("NCHW",), ("NHWC",))
    assert KernelBuildInfoBuilder(first).build() == first


def test_object_types_are_kept_and_a_tuple_has_one_entry():
    node = select(apply("Op"), outputs_object_type=["TUPLE"])
    select(node, outputs_format=["NHWC"], outputs_device_type=["int8"])
    assert AnfAlgo.get_output_format(node, 2) == "NHWC"
    assert AnfAlgo.get_output_device_data_type(node, 2) == np.int8


def test_virtual_nodes_answer_from_their_producer():
    split = apply("Split", abstract=AbstractTuple([IMAGE] * 2))
    assert AnfAlgo.get_output_tensor_num(split) == 1
    select(split, outputs_format=["NCHW", "NHWC"])
    second = apply("Load", item(apply("Depend", split, parameter()), 1), ValueNode(Monad()))
    assert AnfAlgo.visit_kernel(second) == (split, 1)
    assert AnfAlgo.get_output_format(second, 0) == AnfAlgo.get_input_format(second, 0) == "NHWC"
    assert AnfAlgo.get_output_device_shape(second, 0) == (2, 224, 224, 32)
    assert AnfAlgo.visit_kernel(apply("UpdateState", ValueNode(Monad()), second)) == (split, 1)
    pair = apply("MakeTuple", second, split)
    assert AnfAlgo.get_prev_node_output(apply("Concat", pair), 0) == (pair, 0)


def test_trailing_monads_are_no_tensors():
    start = ValueNode(Monad())
    state = apply("UpdateState", start, parameter())
    assert AnfAlgo.get_input_tensor_num(apply("Assign", parameter(), parameter(), state)) == 2
    assert AnfAlgo.get_input_tensor_num(apply("Load", parameter(), start)) == 2


def test_the_leaves_of_values():
    leaves, pair, one = AnfAlgo.get_all_output_with_index, ValueNode((1, (2, 3))), ValueNode(1)
    assert leaves(pair) == [(pair, 0), (pair, 1), (pair, 2)]
    assert leaves(item(pair, 1)) == [(pair, 1), (pair, 2)]
    assert leaves(apply("MakeTuple", one, ValueNode(None), one)) == [(one, 0), (one, 1)]
    refuses(leaves, (item(pair, 2),))


def test_a_kernel_module_bounds_the_addresses():
    node, address = select(apply("Op"), outputs_format=["ND"] * 2), DeviceAddress(64, 4)
    AnfAlgo.set_output_addr(address, 5, node)
    AnfAlgo.set_kernel_mod(KernelMod(workspace_sizes=[8, 8]), node)
    for setter in (AnfAlgo.set_output_addr, AnfAlgo.set_workspace_addr):
        setter(address, 1, node)
        refuses(setter, (address, 2, node), (address, -1, node))
    view = apply("Reshape", item(node, 1))
    assert AnfAlgo.get_output_addr(view, 0) is address
    refuses(AnfAlgo.get_output_addr, (view, 0, False))


def test_make_tuple_always_gets_a_tuple():
    node = apply("MakeTuple")
    AnfAlgo.set_output_infer_type_and_shape([IMAGE.dtype], [IMAGE.shape], node)
    assert node.abstract == AbstractTuple([IMAGE])
    assert AnfAlgo.get_output_infer_data_type(parameter(AbstractScalar("int64")), 3) == np.int64


def test_deep_graphs_need_no_recursion():
    node = x = parameter()
    for _ in range(3000):
        node = item(apply("MakeTuple", apply("Depend", node, x)), 0)
    assert AnfAlgo.visit_kernel(node) == (x, 0)
    assert AnfAlgo.get_all_output_with_index(node) == [(x, 0)]


def test_the_error_is_both_kinds():
    assert issubclass(AnfError, GeError)
    assert issubclass(AnfError, RuntimeError)
    refuses(AbstractTensor, ("text", [1]), (None, [1]), ("int8", 3), ("int8", [1, -2]))
    refuses(KernelGraph().new_cnode, ([],), ([Primitive("Add"), None],), (None,))
    refuses(KernelBuildInfoBuilder().set_inputs_format, ("NCHW",), ([1],))
    refuses(KernelBuildInfoBuilder().set_kernel_type, ("FAST",))


@pytest.mark.parametrize("name", [name for name in vars(AnfAlgo) if not name.startswith("_")])
def test_a_wrong_argument_raises_nothing_else(name):
    query = getattr(AnfAlgo, name)
    whole = select(apply("Op", parameter(IMAGE), abstract=IMAGE), inputs_format=["NC1HWC0"])
    values = [None, -1, 0, "key", [], parameter(), apply("Depend"), whole, KernelBuildInfo()]
    refused = 0
    for arguments in itertools.product(values, repeat=len(inspect.signature(query).parameters)):
        try:
            query(*arguments)
        except AnfError:
            refused += 1
    assert refused
