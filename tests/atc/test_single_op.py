"""--singleop, and the compilation of one op that AscendCL shares."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from ge.compat.atc.single_op import constant_inputs, infer_outputs
from ge.dtypes import DataType
from ge.model import om
from ge.model.interface import Operand, SingleOp
from tests.atc.models import interface, run


def desc(type, *shape, format="ND", **more):
    return {"format": format, "shape": shape, "type": type, **more}


def entry(op, inputs, outputs, **attrs):
    listed = [{"name": name, "type": kind, "value": x} for name, (kind, x) in attrs.items()]
    return {"op": op, "input_desc": inputs, "output_desc": outputs, "attr": listed}


ADD = entry("Add", [desc("int32", 2, 3)] * 2, [desc("int32", 2, 3)])


@pytest.fixture
def build(atc):
    """Gives the paths of the models, or the message of a failure."""

    def run(*entries, status=0):
        Path("ops.json").write_text(json.dumps(entries, indent=1), "utf-8-sig", newline="\r\n")
        text = atc("--singleop=ops.json", "--output=ops", "--soc_version=X", status=status)
        return text if status else [f"ops/{name}" for name in sorted(os.listdir("ops"))]

    return run


def test_each_op_gets_a_model_with_its_description(build):
    half = desc("float16", 2, 2)
    absent = {"format": "RESERVED", "shape": [], "type": "UNDEFINED"}
    product = entry("MatMul", [half, half, absent], [half], transpose_x2=("bool", True))
    add, matmul = build({"compile_flag": "1"}, ADD, product)
    assert add == "ops/0_Add_3_2_2_3_3_2_2_3_3_2_2_3.om"
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    assert run(add, x0=x, x1=x)["y0"].tolist() == (x + x).tolist()

    operand = Operand(DataType.FLOAT16, (2, 2))
    described = SingleOp("MatMul", (operand, operand, None), (operand,), {"transpose_x2": True})
    assert interface(matmul).single_op == described
    a = np.float16([[1, 2], [3, 4]])
    y = run(matmul, x0=a, x1=a)["y0"]
    assert (y.dtype, y.tolist()) == (np.float16, (a @ a.T).tolist())


def test_formats_decide_the_axes(build):
    x, w, y = (desc("float", *s, format="NCHW") for s in ((1, 2, 3, 3), (4, 2, 3, 3), (1, 4, 1, 1)))
    lists = {"strides": ("list_int", [1] * 4), "pads": ("list_int", [0] * 4)}
    (path,) = build(entry("Conv2D", [x, w], [y], **lists))
    ones = np.ones((4, 2, 3, 3), np.float32)
    assert run(path, x0=ones[:1], x1=ones)["y0"].ravel().tolist() == [18] * 4


def test_cast_takes_its_type_from_the_output_and_constants_are_compiled_in(build):
    axes = desc("int32", 1, is_const=True, const_value=[1])
    cast, total = build(
        entry("Cast", [desc("float", 2)], [desc("int32", 2)], truncate=("bool", False)),
        entry("ReduceSum", [desc("float", 2, 2), axes], [desc("float", 2)]),
    )
    assert run(cast, x0=np.float32([1.5, -2]))["y0"].tolist() == [1, -2]
    assert run(total, x0=np.float32([[1, 2], [3, 4]]), x1=np.int32([1]))["y0"].tolist() == [3, 7]


def test_an_op_that_waits_for_shapes_or_values_is_only_described(build):
    ranged = desc("float", -1, 4, shape_range=[[1, 8]])
    relu, total = build(
        entry("Relu", [ranged], [ranged]),
        entry("ReduceSum", [desc("float", 2, 2), desc("int32", 1)], [desc("float", 2)]),
    )
    assert interface(relu).single_op.inputs[0].ranges == ((1, 8), (4, 4))
    assert constant_inputs(interface(total).single_op) == {1}
    assert not om.load(total).graphs


def test_outputs_are_inferred():
    x = Operand(DataType.FLOAT16, (4, 6))
    op = SingleOp("SplitD", (x,), (), {"split_dim": 1, "num_split": 2})
    assert infer_outputs(op) == [Operand(DataType.FLOAT16, (4, 3))] * 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"op": "Addd"}, "did you mean Add"),
        ({"op": None}, 'the key "op" is missing'),
        ({"input_desc": {}}, "must be a list"),
        ({"input_desc": [desc("int32", 2, 3)]}, "x2 is missing"),
        ({"input_desc": [desc("int33", 2)] * 2}, '"int33" is not an element type'),
        ({"input_desc": [desc("int32", "2")] * 2}, "a dim must be an integer"),
        ({"input_desc": [desc("int32", 2, is_const=True)] * 2}, "const_value"),
        ({"output_desc": [desc("int32", 5)]}, "is [2, 3], but is described as [5]"),
        ({"output_desc": []}, "has 1 outputs, not 0"),
        ({"attr": [{"name": "n", "type": "list_int", "value": 1}]}, 'attribute "n"'),
        ({"attr": [{"name": "n", "type": "map", "value": 1}]}, 'its type "map"'),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(build, change, message):
    text = build(ADD, ADD | change, status=2)
    assert message in text
    assert "op 1 in file" in text
    assert not os.path.exists("ops")


def test_an_attribute_that_the_op_lacks_is_passed_over_with_a_warning(atc):
    odd = ADD | {"attr": [{"name": "n", "type": "int", "value": 1}]}
    Path("ops.json").write_text(json.dumps([odd]))
    text = atc("--singleop=ops.json", "--output=ops")
    assert text.count('Add has no attribute "n"') == 1
    assert len(os.listdir("ops")) == 1


def test_comments_and_trailing_commas_pass_and_other_faults_have_a_line(atc):
    Path("ops.json").write_text(f"// sums\n[\n{json.dumps(ADD)},\n]")
    atc("--singleop=ops.json", "--output=o")
    assert len(os.listdir("o")) == 1
    Path("ops.json").write_text("[\n{'op': 1}]")
    assert "line 2" in atc("--singleop=ops.json", "--output=o", status=2)
