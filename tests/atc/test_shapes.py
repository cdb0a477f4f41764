"""Gears and ranges, and the record that tells AscendCL of them."""

import json

import numpy as np
import pytest

import ge
from ge.model import om
from ge.model.interface import ATTRIBUTE, Gear, Input, read_interface
from tests.atc.models import interface, onnx_file, run

PAIR = "g (float[n, a] x, float[n, b] z) => (float[n, c] y) { y = Concat<axis = 1>(x, z) }"
IMAGE = "g (float[1, 3, h, w] x) => (float[1, 3, 1, 1] y) { y = GlobalMaxPool(x) }"


def ones(*shape):
    return np.ones(shape, np.float32)


def test_batch_gears_reach_an_input_that_shares_the_dim(convert):
    path = onnx_file("g (float[n, 2] x, float[n, 2] z) => (float[n, 2] y) { y = Add(x, z) }")
    convert(path, "--input_shape=x:-1,2", "--dynamic_batch_size=4, 1,")
    assert interface().gear_kind == "batch"
    assert interface().gears == (
        Gear((4,), (4, 2, 4, 2), ((4, 2), (4, 2))),
        Gear((1,), (1, 2, 1, 2), ((1, 2), (1, 2))),
    )
    assert run(x=ones(4, 2), z=ones(4, 2))["y"].tolist() == [[2, 2]] * 4


def test_image_gears(convert):
    convert(onnx_file(IMAGE), "--input_shape=x:2,3,-1,-1", "--dynamic_image_size=4,6;8,10;")
    assert interface().inputs == (Input("NCHW"),)
    assert [gear.shapes for gear in interface().gears] == [((2, 3, 4, 6),), ((2, 3, 8, 10),)]


def test_dim_gears_follow_the_order_of_the_flag(convert):
    flags = "--input_shape=z:-1,-1;x:-1,5", "--dynamic_dims=1,2,1;3,4,3", "--input_format=ND"
    convert(onnx_file(PAIR), *flags)
    assert interface().gears[1] == Gear((3, 4, 3), (3, 4, 3, 5), ((3, 5), (3, 4)))
    assert run(x=ones(3, 5), z=ones(3, 4))["y"].shape == (3, 9)


@pytest.mark.parametrize(
    "flags",
    [
        ["--input_shape=x:1~8,-1;z:1~8,3"],
        ["--input_shape_range=x:[1~8,-1];z:[1 ~ 8,3]"],
        ["--input_shape_range=[1~8,-1],[1~8,3]"],
        ["--input_shape=x:-1,-1;z:-1,3", "--input_shape_range=x:[1~8,-1];z:[1~8,3]"],
        ["--input_shape=x:1~8,-1", "--input_shape_range=z:[1~8,3]"],
    ],
)
def test_ranges(convert, flags):
    convert(onnx_file(PAIR), *flags)
    assert [port.ranges for port in interface().inputs] == [((1, 8), (0, -1)), ((1, 8), (3, 3))]
    assert run(x=ones(2, 4), z=ones(2, 3))["y"].shape == (2, 7)


def test_ranged_dims_may_differ_though_the_model_gives_them_one_name(convert):
    path = onnx_file("g (float[n] x, float[n] z) => (float[m] y) { y = Concat<axis = 0>(x, z) }")
    convert(path, "--input_shape=x:-1;z:-1")
    assert run(x=ones(2), z=ones(3))["y"].shape == (5,)


@pytest.mark.parametrize(
    ("other", "shapes", "joined"),
    [("n", "x:-1;z:-1", True), ("m", "x:-1;z:-1", False), ("n", "x:1~8;z:1~4", False)],
)
def test_dims_that_share_a_name_and_are_broadcast_become_one(convert, other, shapes, joined):
    path = onnx_file(f"g (float[n] x, float[{other}] z) => (float[k] y) {{ y = Add(x, z) }}")
    convert(path, f"--input_shape={shapes}")
    x, z = ge.load("out.om").inputs
    assert (x.shape == z.shape) == joined
    assert run(x=ones(3), z=ones(3))["y"].tolist() == [2] * 3


def test_the_dims_of_many_inputs_become_one(convert):
    names = [f"x{index}" for index in range(20)]
    inputs = ", ".join(f"float[n] {name}" for name in names)
    path = onnx_file(f"g ({inputs}) => (float[k] y) {{ y = Sum({', '.join(names)}) }}")
    convert(path, "--input_shape=" + ";".join(f"{name}:-1" for name in names))
    assert len({port.shape for port in ge.load("out.om").inputs}) == 1


SEARCH = "g (float[n, 6] x) => (y) { at = NonZero(x) %s }"
DETECT = """g (float[n, 20, 4] boxes, float[n, 3, 20] scores) => (y) {
    most = Constant<value = int64[1] {%d}>() y = NonMaxSuppression(boxes, scores, most) }"""
FIRST_FIVE = """a = Constant<value_ints = [0]>() b = Constant<value_ints = [5]>()
    c = Constant<value_ints = [1]>() y = Slice(at, a, b, c)"""


@pytest.mark.parametrize(
    ("text", "flags", "elements"),
    [
        (SEARCH % "y = Neg(at)", "--input_shape=x:2,6", 2 * 12),
        (SEARCH % "y = Concat<axis = 1>(at, at)", "--input_shape=x:1~5,6", 2 * 60),
        (SEARCH % "y = Neg(at)", "--input_shape=x:-1,6 --dynamic_batch_size=4,1", 2 * 24),
        (SEARCH % "y = Neg(at)", "--input_shape=x:-1,6", 0),
        (SEARCH % "y = Neg(at)", "--input_shape=x:1~100000000,6", 0),
        (SEARCH % FIRST_FIVE, "--input_shape=x:-1,6", 2 * 5),
        (SEARCH % "y = Unique(at)", "--input_shape=x:1,6", 12),
        (DETECT % 7, "--input_shape=boxes:2,20,4", 2 * 3 * 7 * 3),
        (DETECT % (2**63 - 1), "--input_shape=boxes:1,20,4", 3 * 20 * 3),
    ],
)
def test_outputs_that_depend_on_the_data_have_a_limit(convert, text, flags, elements):
    convert(onnx_file(text), *flags.split())
    assert interface().output_sizes == (elements * 8,)


def test_an_input_that_stays_dynamic_is_reported(convert):
    assert '"images" stays dynamic' in convert("digits.onnx")
    assert interface().inputs[0].ranges == ((0, -1), (1, 1), (8, 8), (8, 8))


def test_a_scalar_input(convert):
    convert(onnx_file("g (float x) => (float y) { y = Neg(x) }"), "--input_shape=x:")
    assert run(x=np.float32(2))["y"] == -2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--input_shape=x:-1,2;z:-1,2 --dynamic_batch_size=4", "2 to 100 gears, not 1"),
        ("--input_shape=x:-1,2;z:-1,2 --dynamic_batch_size=1,2,1", "given twice"),
        ("--input_shape=x:-1,2;z:-1,2 --dynamic_batch_size=0,1", "not within 1"),
        ("--input_shape=x:-1,2;z:-1,2 --dynamic_batch_size=1,two", '"two"'),
        ("--input_shape=x:-1,-1;z:-1,2 --dynamic_batch_size=1,2", "-1 only as one for the batch"),
        ("--input_shape=x:1,2;z:1,2 --dynamic_batch_size=1,2", "no dim is geared"),
        ("--input_shape=x:-1,2 --dynamic_batch_size=1,2", '"z" has a dynamic dim'),
        ("--input_shape=x:-1,1~2;z:-1,2 --dynamic_batch_size=1,2", "exclude each other"),
        ("--dynamic_batch_size=1,2 --dynamic_dims=1;2", "exclude each other"),
        ("--input_shape=x:-1,2;z:-1,2 --dynamic_dims=1,1;2", "has 1 values, but 2"),
        ("--input_shape=x:-1,2;z:-1,2 --dynamic_dims=1,1;2,3", "at the gear 2,3"),
    ],
)
def test_mistakes_are_named(refusal, flags, message):
    assert message in refusal(onnx_file(PAIR), *flags.split())


def test_the_record_outlives_the_tasks(convert):
    convert("digits.onnx", "--input_shape=images:-1,1,8,8", "--dynamic_batch_size=1,2")
    model = om.load("out.om")
    model.attrs["_kernel_version"] = -1
    om.save(model, "old.om")
    ge.load("old.om").save("new.om")
    assert om.load("new.om").attrs["_kernel_version"] != -1
    assert interface("new.om") == interface()


def test_a_model_without_the_record_has_the_default_one():
    ge.compile("digits.onnx").save("plain.om")
    assert interface("plain.om").inputs == (Input("NCHW"),)
    assert not interface("plain.om").gears


@pytest.mark.parametrize(
    "change",
    [
        {"inputs": []},
        {"inputs": [{"ranges": [[1, 2]]}]},
        {"gear_kind": "batch"},
        {"gear_kind": "other"},
        {"gear_kind": "batch", "gears": [{"values": [1], "all_dims": [], "shapes": [[1]]}]},
        {"soc_version": 310},
    ],
)
def test_a_record_that_does_not_fit_is_refused(convert, change):
    convert("digits.onnx")
    model = om.load("out.om")
    model.attrs[ATTRIBUTE] = json.dumps(json.loads(model.attrs[ATTRIBUTE]) | change)
    with pytest.raises(ge.GeError, match="malformed"):
        read_interface(model)
