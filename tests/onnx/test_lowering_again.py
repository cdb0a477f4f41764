"""A file whose tasks were made for other kernels gives the same results from its stored graph."""

import numpy as np
import pytest

import ge
from ge.model import om
from tests.onnx.cases import CASES, SIZES
from tests.onnx.support import Input, assert_close, draw_feeds, one_node, parse, peer, weights


def from_another_release(model, path):
    with ge.compile(model) as compiled:
        compiled.save(path)
    stored = om.load(path)
    stored.attrs["_kernel_version"] = 0
    om.save(stored, path)
    return ge.load(path)


@pytest.mark.parametrize("case", {c.op_type: c for c in CASES}.values(), ids=lambda c: c.op_type)
def test_each_operator(case, tmp_path):
    model, inputs = one_node(case.op_type, case.operands, **case.attrs)
    feeds = {name: x.draw(np.random.default_rng(0), SIZES[0]) for name, x in inputs.items()}
    with from_another_release(model, tmp_path / "old.om") as loaded:
        assert_close(loaded.run(feeds), peer(model)(feeds))


@pytest.mark.parametrize(
    ("layer", "depth"),
    [
        ("v{j} = Slice(v{i}, one, last, last)", 400),
        (
            "p{i} = MaxPool <kernel_shape = [2], strides = [2]> (v{i})"
            "u{i} = Resize(p{i}, , twice) v{j} = Add(u{i}, v{i})",
            20,
        ),
    ],
    ids=["slices", "broadcasts"],
)
def test_dims_that_nest_with_every_layer(layer, depth, tmp_path):
    model = parse(f"""
        g (float[1, 2, n] v0) => (v{depth})
        <int64[1] one = {{1}}, int64[1] last = {{-1}}, float[3] twice = {{1, 1, 2}}>
        {{ {" ".join(layer.format(i=i, j=i + 1) for i in range(depth))} }}""")
    with from_another_release(model, tmp_path / "old.om") as loaded:
        for length in (6, 900):
            feeds = draw_feeds(model, {"n": length})
            assert_close(loaded.run(feeds), peer(model)(feeds))


@pytest.mark.parametrize("unknown", ["kernel", "op type", "layout"])
def test_a_file_from_a_later_release_says_so(unknown, tmp_path):
    path, (model, _) = tmp_path / "later.om", one_node("MatMul", [Input(2, 3), weights(3, 4)])
    ge.compile(model).save(path)
    stored = om.load(path)
    ops = {op.type: op for op in stored.graphs[0].ops}
    if unknown == "kernel":
        ops["FusedMatMul"].attrs["_kernelname"] = "later"
    elif unknown == "op type":
        ops["FusedMatMul"].type, stored.attrs["_kernel_version"] = "later", 0
    else:
        ops["Const"].attrs["value"].format, stored.attrs["_kernel_version"] = "later", 0
    om.save(stored, path)
    with pytest.raises(ge.GeError, match=f'(?s){unknown} "later".*upgrade GE'):
        ge.load(path)
