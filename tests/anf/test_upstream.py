"""The cases of MindSpore's anf_runtime_algorithm_test.cc."""

import numpy as np
import pytest

from ge.anf import (
    AbstractNone,
    AbstractTensor,
    AbstractTuple,
    AnfAlgo,
    DeviceAddress,
    FuncGraph,
    KernelBuildInfoBuilder,
    KernelGraph,
    KernelInfo,
    KernelMod,
    KernelType,
    Primitive,
    Processor,
    ValueNode,
)
from tests.anf.support import IMAGE, apply, item, parameter, refuses, select

FORMATS = ["NCHW", "NC1HWC0"]


@pytest.mark.upstream("VisitKernel")
def test_visit_kernel():
    value, x, add = ValueNode(0), parameter(), apply("Add")
    for node in (value, x, add):
        assert AnfAlgo.visit_kernel(node, 0) == (node, 0)
    second = apply("Add")
    pair = apply("MakeTuple", add, second)
    assert AnfAlgo.visit_kernel(pair, 0) == (add, 0)
    assert AnfAlgo.visit_kernel(pair, 1) == (second, 0)
    assert AnfAlgo.visit_kernel(item(pair, 1), 0) == (second, 0)
    assert AnfAlgo.visit_kernel(apply("Depend", add, second), 0) == (add, 0)
    refuses(AnfAlgo.visit_kernel, (None, 0))


@pytest.mark.upstream("GetCNodePrimitive")
def test_get_cnode_primitive():
    primitive = Primitive("Add")
    add = KernelGraph().new_cnode([ValueNode(primitive)])
    assert AnfAlgo.get_cnode_primitive(add) is primitive
    refuses(AnfAlgo.get_cnode_primitive, (None,))


@pytest.mark.upstream("GetCNodeName")
def test_get_cnode_name():
    assert AnfAlgo.get_cnode_name(apply("Add")) == "Add"
    refuses(AnfAlgo.get_cnode_name, (None,), (parameter(),))


@pytest.mark.upstream("GetNodeDebugString")
def test_get_node_debug_string():
    add = apply("Add", parameter())
    text = 'node "Add_0" (Add) of parameter "input_0"'
    assert AnfAlgo.get_node_debug_string(add) == add.debug_string() == text
    refuses(AnfAlgo.get_node_debug_string, (None,))


@pytest.mark.upstream("SetNodeAttr")
def test_set_node_attr():
    add = apply("Add")
    AnfAlgo.set_node_attr("key", "text", add)
    assert AnfAlgo.get_cnode_primitive(add).attrs == {"key": "text"}
    refuses(AnfAlgo.set_node_attr, ("key", "text", parameter()))


@pytest.mark.upstream("CopyNodeAttr")
def test_copy_node_attr():
    add, mul = apply("Add", key="old"), apply("Mul", key="new", other=1)
    AnfAlgo.copy_node_attr("key", mul, add)
    assert AnfAlgo.get_cnode_primitive(add).attrs == {"key": "new"}
    for wrong in (parameter(), None):
        refuses(AnfAlgo.copy_node_attr, ("key", wrong, add), ("key", mul, wrong))


@pytest.mark.upstream("CopyNodeAttrs")
def test_copy_node_attrs():
    add, mul = apply("Add", key="old", own=2), apply("Mul", key="new", other=1)
    AnfAlgo.copy_node_attrs(mul, add)
    assert AnfAlgo.get_cnode_primitive(add).attrs == {"key": "new", "own": 2, "other": 1}
    for wrong in (parameter(), None):
        refuses(AnfAlgo.copy_node_attrs, (wrong, add), (mul, wrong))


@pytest.mark.upstream("EraseNodeAttr")
def test_erase_node_attr():
    add = apply("Add", key="text")
    assert AnfAlgo.get_node_attr(add, "key") == "text"
    AnfAlgo.erase_node_attr("key", add)
    refuses(AnfAlgo.get_node_attr, (add, "key"))
    refuses(AnfAlgo.erase_node_attr, ("key", None), ("key", parameter()))


@pytest.mark.upstream("GetInputTensorNum")
def test_get_input_tensor_num():
    assert AnfAlgo.get_input_tensor_num(apply("Add", parameter(), parameter())) == 2
    refuses(AnfAlgo.get_input_tensor_num, (None,), (parameter(),))


@pytest.mark.upstream("GetOutputTensorNum")
def test_get_output_tensor_num():
    norm = apply("BatchNorm", abstract=AbstractTuple([IMAGE] * 5))
    assert AnfAlgo.get_output_tensor_num(select(norm, outputs_device_type=["float32"] * 5)) == 5
    assert AnfAlgo.get_output_tensor_num(apply("Add", abstract=AbstractNone())) == 0
    assert AnfAlgo.get_output_tensor_num(apply("Add", abstract=IMAGE)) == 1
    refuses(AnfAlgo.get_output_tensor_num, (None,))


@pytest.mark.upstream("GetOutputFormat")
def test_get_output_format():
    add = select(apply("Add", abstract=AbstractTuple([IMAGE] * 2)), outputs_format=FORMATS)
    assert [AnfAlgo.get_output_format(add, i) for i in (0, 1)] == FORMATS
    refuses(AnfAlgo.get_output_format, (add, 2), (None, 0))


@pytest.mark.upstream("GetInputFormat")
def test_get_input_format():
    add = select(apply("Add", parameter(), parameter()), inputs_format=FORMATS)
    assert [AnfAlgo.get_input_format(add, i) for i in (0, 1)] == FORMATS
    refuses(AnfAlgo.get_input_format, (add, 2), (None, 0))


@pytest.mark.upstream("GetPrevNodeOutputFormat")
def test_get_prev_node_output_format():
    add = apply("Add", select(apply("Add"), outputs_format=["NCHW"]))
    assert AnfAlgo.get_prev_node_output_format(add, 0) == "NCHW"
    refuses(AnfAlgo.get_prev_node_output_format, (None, 0), (parameter(), 0))


@pytest.mark.upstream("GetOutputInferShape")
def test_get_output_infer_shape():
    value = ValueNode(0)
    value.abstract = IMAGE
    add = apply("Add", abstract=AbstractTuple([IMAGE, AbstractNone(), IMAGE]))
    for node, index in ((value, 0), (parameter(IMAGE), 0), (add, 0), (add, 2)):
        assert AnfAlgo.get_output_infer_shape(node, index) == (2, 32, 224, 224)
    assert AnfAlgo.get_output_infer_shape(add, 1) == ()
    assert AnfAlgo.get_output_infer_shape(apply("Add"), 0) == ()
    refuses(AnfAlgo.get_output_infer_shape, (value, 1), (add, 3), (None, 0))


@pytest.mark.upstream("GetPrevNodeOutputInferShape")
def test_get_prev_node_output_infer_shape():
    add = apply("Add", parameter(IMAGE))
    assert AnfAlgo.get_prev_node_output_infer_shape(add, 0)[1] == 32
    refuses(AnfAlgo.get_prev_node_output_infer_shape, (add, 1), (parameter(IMAGE), 0))


@pytest.mark.upstream("GetOutputDeviceShape")
def test_get_output_device_shape():
    add = apply(
        "Add", abstract=AbstractTuple([*[IMAGE] * 3, AbstractTensor("float32", (1, 2, 3, 4))])
    )
    select(
        add,
        outputs_format=["NCHW", "NCHW", "NHWC", "FRACTAL_NZ"],
        outputs_device_type=["float32"] * 4,
    )
    shapes = [AnfAlgo.get_output_device_shape(add, i) for i in range(4)]
    assert shapes == [IMAGE.shape, IMAGE.shape, (2, 224, 224, 32), (1, 2, 1, 1, 16, 16)]


@pytest.mark.upstream("GetInputDeviceShape")
def test_get_input_device_shape():
    add = apply("Add", *(parameter(IMAGE) for _ in range(3)))
    select(add, inputs_format=["NCHW", "NCHW", "NHWC"], inputs_device_type=["float32"] * 3)
    shapes = [AnfAlgo.get_input_device_shape(add, i) for i in range(3)]
    assert shapes == [IMAGE.shape, IMAGE.shape, (2, 224, 224, 32)]
    refuses(AnfAlgo.get_input_device_shape, (None, 0))


@pytest.mark.upstream("GetOutputInferDataTypeTest")
def test_get_output_infer_data_type():
    norm = apply("BatchNorm", abstract=AbstractTuple([IMAGE] * 5))
    assert [AnfAlgo.get_output_infer_data_type(norm, i) for i in (0, 4)] == [np.float32] * 2
    refuses(AnfAlgo.get_output_infer_data_type, (norm, 5))


@pytest.mark.upstream("GetPrevNodeOutputInferDataType")
def test_get_prev_node_output_infer_data_type():
    add = apply("Add", apply("Add", abstract=IMAGE))
    assert AnfAlgo.get_prev_node_output_infer_data_type(add, 0) == np.float32
    refuses(AnfAlgo.get_prev_node_output_infer_data_type, (add, 1), (None, 0), (parameter(), 0))


@pytest.mark.upstream("GetOutputDeviceDataTypeTest")
def test_get_output_device_data_type():
    add = select(apply("Add"), outputs_device_type=["float32"])
    assert AnfAlgo.get_output_device_data_type(add, 0) == np.float32
    refuses(AnfAlgo.get_output_device_data_type, (add, 1))


@pytest.mark.upstream("GetInputDeviceDataTypeTest")
def test_get_input_device_data_type():
    add = select(apply("Add", parameter(), parameter()), inputs_device_type=["float32", "float16"])
    assert [AnfAlgo.get_input_device_data_type(add, i) for i in (0, 1)] == [np.float32, np.float16]
    refuses(AnfAlgo.get_input_device_data_type, (add, 2))


@pytest.mark.upstream("GetPrevNodeOutputDeviceDataType")
def test_get_prev_node_output_device_data_type():
    add = apply("Add", select(apply("Add"), outputs_device_type=["float32"]))
    assert AnfAlgo.get_prev_node_output_device_data_type(add, 0) == np.float32
    refuses(AnfAlgo.get_prev_node_output_device_data_type, (add, 1), (parameter(), 0))


@pytest.mark.upstream("GetOutputAddr")
def test_get_output_addr():
    add, address = apply("Add"), DeviceAddress(None, 1)
    refuses(AnfAlgo.get_output_addr, (add, 0))
    AnfAlgo.set_output_addr(address, 0, add)
    assert AnfAlgo.get_output_addr(add, 0) is address


@pytest.mark.upstream("GetPrevNodeOutputAddr")
def test_get_prev_node_output_addr():
    first, address = apply("Add"), DeviceAddress(None, 1)
    AnfAlgo.set_output_addr(address, 0, first)
    add = apply("Add", first)
    assert AnfAlgo.get_prev_node_output_addr(add, 0) is address
    refuses(AnfAlgo.get_prev_node_output_addr, (add, 1), (parameter(), 0))


@pytest.mark.upstream("SetOutputAddr")
def test_set_output_addr():
    add, address = apply("Add"), DeviceAddress(None, 1)
    refuses(AnfAlgo.set_output_addr, (address, 0, None))
    AnfAlgo.set_output_addr(address, 0, add)
    assert AnfAlgo.get_output_addr(add, 0) is address


@pytest.mark.upstream("GetWorkspaceAddr")
def test_get_workspace_addr():
    add, address = apply("Add"), DeviceAddress(None, 1)
    refuses(AnfAlgo.get_workspace_addr, (add, 0))
    AnfAlgo.set_workspace_addr(address, 0, add)
    assert AnfAlgo.get_workspace_addr(add, 0) is address


@pytest.mark.upstream("SetWorkspaceAddr")
def test_set_workspace_addr():
    add, address = apply("Add"), DeviceAddress(None, 1)
    refuses(AnfAlgo.set_workspace_addr, (address, 0, None), (address, 1, add))
    AnfAlgo.set_workspace_addr(address, 0, add)
    assert AnfAlgo.get_workspace_addr(add, 0) is address


@pytest.mark.upstream("SetOutputInferTypeAndShape")
def test_set_output_infer_type_and_shape():
    add = apply("Add")
    for count, wanted in ((1, IMAGE), (0, AbstractNone()), (3, AbstractTuple([IMAGE] * 3))):
        AnfAlgo.set_output_infer_type_and_shape(["float32"] * count, [IMAGE.shape] * count, add)
        assert add.abstract == wanted
    refuses(AnfAlgo.set_output_infer_type_and_shape, ([], [], None), (["float32"], [], add))


@pytest.mark.upstream("CopyAbstract")
def test_copy_abstract():
    dtypes = [np.float16, np.float32, np.int32]
    source = apply("Add", abstract=AbstractTuple([AbstractTensor(t, IMAGE.shape) for t in dtypes]))
    target = apply("Add", abstract=IMAGE)
    AnfAlgo.copy_abstract(source, target)
    assert [AnfAlgo.get_output_infer_data_type(target, i) for i in range(3)] == dtypes
    assert [len(AnfAlgo.get_output_infer_shape(target, i)) for i in range(3)] == [4] * 3


@pytest.mark.upstream("GetKernelType")
def test_get_kernel_type():
    add = select(apply("Add"), kernel_type=KernelType.AKG_KERNEL)
    assert AnfAlgo.get_kernel_type(add) is KernelType.AKG_KERNEL
    refuses(AnfAlgo.get_kernel_type, (None,))


@pytest.mark.upstream("GetProcessor")
def test_get_processor():
    add = select(apply("Add"), processor=Processor.AICORE)
    assert AnfAlgo.get_processor(add) is Processor.AICORE
    refuses(AnfAlgo.get_processor, (None,))


@pytest.mark.upstream("GetFusionType")
def test_get_fusion_type():
    assert AnfAlgo.get_fusion_type(select(apply("Add"), fusion_type="Convolution")) == "Convolution"
    refuses(AnfAlgo.get_fusion_type, (None,))


@pytest.mark.upstream("SetSelectKernelBuildInfo")
def test_set_select_kernel_build_info():
    add, info = apply("Add"), KernelBuildInfoBuilder().set_fusion_type("Convolution").build()
    AnfAlgo.set_select_kernel_build_info(info, add)
    assert AnfAlgo.get_fusion_type(add) == "Convolution"
    refuses(AnfAlgo.set_select_kernel_build_info, (info, None))


@pytest.mark.upstream("GetKernelMod")
def test_get_kernel_mod():
    add = apply("Add")
    add.kernel_info = KernelInfo(kernel_mod=None)
    assert AnfAlgo.get_kernel_mod(add) is None
    refuses(AnfAlgo.get_kernel_mod, (None,))


@pytest.mark.upstream("SetKernelMod")
def test_set_kernel_mod():
    add = apply("Add")
    for module in (KernelMod(), None):
        AnfAlgo.set_kernel_mod(module, add)
        assert AnfAlgo.get_kernel_mod(add) is module
    refuses(AnfAlgo.set_kernel_mod, (None, None))


@pytest.mark.upstream("IsRealKernel")
def test_is_real_kernel():
    nodes = (
        ValueNode(Primitive("Add")),
        KernelGraph().add_parameter(),
        apply("Add"),
        apply("Depend"),
    )
    assert list(map(AnfAlgo.is_real_kernel, nodes)) == [True, True, True, False]
    refuses(AnfAlgo.is_real_kernel, (None,))


@pytest.mark.upstream("IsRealCNodeKernel")
def test_is_real_cnode_kernel():
    nodes = (
        ValueNode(Primitive("Add")),
        KernelGraph().add_parameter(),
        apply("Add"),
        apply("Depend"),
    )
    assert list(map(AnfAlgo.is_real_cnode_kernel, nodes)) == [False, False, True, False]
    refuses(AnfAlgo.is_real_cnode_kernel, (None,))


@pytest.mark.upstream("IsParameterWeight")
def test_is_parameter_weight():
    x = KernelGraph().add_parameter()
    assert not AnfAlgo.is_parameter_weight(x)
    x.default = np.int32(0)
    assert AnfAlgo.is_parameter_weight(x)
    refuses(AnfAlgo.is_parameter_weight, (None,))


@pytest.mark.upstream("GetStreamId")
def test_get_stream_id():
    add = apply("Add")
    add.kernel_info = KernelInfo(stream_id=0)
    assert AnfAlgo.get_stream_id(add) == 0
    refuses(AnfAlgo.get_stream_id, (None,))


@pytest.mark.upstream("SetStreamId")
def test_set_stream_id():
    add = apply("Add")
    for stream_id in (3, 0):
        AnfAlgo.set_stream_id(stream_id, add)
        assert AnfAlgo.get_stream_id(add) == stream_id
    refuses(AnfAlgo.set_stream_id, (0, None))


@pytest.mark.upstream("GetAllOutputWithIndex")
def test_get_all_output_with_index():
    leaves, graph = AnfAlgo.get_all_output_with_index, FuncGraph()
    zero, one, two, three = map(ValueNode, range(4))
    inner = apply("MakeTuple", one, two)
    outer = apply("MakeTuple", zero, inner, three)
    assert leaves(inner) == leaves(item(outer, 1)) == [(one, 0), (two, 0)]
    assert leaves(outer) == [(zero, 0), (one, 0), (two, 0), (three, 0)]
    assert leaves(item(item(outer, 1), 1)) == [(two, 0)]
    assert leaves(item(outer, 2)) == [(three, 0)]
    nested = AbstractTuple([IMAGE, AbstractTuple([IMAGE] * 2), IMAGE])
    call = graph.new_cnode([ValueNode(graph)], abstract=nested)
    assert leaves(call) == [(call, i) for i in range(4)]
    assert leaves(item(call, 1)) == [(call, 1), (call, 2)]
    assert leaves(item(call, 2)) == [(call, 3)]
    mixed = apply("MakeTuple", three, item(call, 2), one, abstract=nested)
    assert leaves(mixed) == [(three, 0), (call, 3), (one, 0)]
    assert leaves(item(mixed, 1)) == [(call, 3)]
