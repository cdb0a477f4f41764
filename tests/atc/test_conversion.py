"""Types at a model's edges, the choice of outputs, precision, AIR sources and the other modes."""

import json
from pathlib import Path

import numpy as np
import pytest

import ge
from ge import op
from tests.atc.models import interface, onnx_file, run

X = np.float32([-3, 0.1, 2.6, 300])
CHAIN = """g (float[4] x) => (float[4] y, int64[1] top) {
    a = Relu(x)  b, c = Split(a)  y = Neg(a)  top = ArgMax(x) }"""
SQUARE = "g (float[4] x) => (float[4] y) { big = Mul(x, x)  y = Sqrt(big) }"
FOREIGN = "g (float[4] x) => (float[4] y) { a = Relu(x)  y = x.Mystery(a) }"


def test_fp16_inputs(convert):
    convert(onnx_file(CHAIN), "--input_fp16_nodes=x;")
    assert ge.load("out.om").inputs[0][:2] == ("x", np.float16)
    y = run(x=X.astype(np.float16))["y"]
    assert y.dtype == np.float32
    assert y.tolist() == (-np.maximum(X.astype(np.float16), 0)).tolist()


def test_one_output_type_serves_every_output(convert):
    assert 'int64 output "top"' in convert(onnx_file(CHAIN), "--output_type=FP16")
    assert [y.dtype for y in run(x=X).values()] == [np.float16, np.float16]


def test_out_nodes_choose_order_and_type_the_outputs(convert):
    convert(onnx_file(CHAIN), "--out_nodes=n1:1; top;n0:0", "--output_type=n0:0:UINT8;c:FP16")
    outputs = run(x=X)
    assert {name: y.dtype for name, y in outputs.items()} == {"c": "f2", "top": "i8", "a": "u1"}
    assert list(outputs) == ["c", "top", "a"]
    assert outputs["a"].tolist() == [0, 0, 2, 255]


def test_out_nodes_cut_off_what_is_not_supported(convert, refusal):
    assert "Mystery" in refusal(onnx_file(FOREIGN))
    assert "not an output" in refusal(onnx_file(CHAIN), "--output_type=n0:0:FP16")
    convert(onnx_file(FOREIGN), "--out_nodes=n0:0")
    assert run(x=X)["a"].tolist() == np.maximum(X, 0).tolist()


@pytest.mark.parametrize(
    ("flags", "variable", "rounds"),
    [
        ("--precision_mode=force_fp16", "", False),
        ("--emulate_fp16", "", True),
        ("--precision_mode=allow_fp32_to_fp16", "1", True),
        ("--precision_mode_v2=fp16", "1", True),
        ("--emulate_fp16=false", "1", False),
        ("--precision_mode=force_fp32", "1", False),
        ("--precision_mode_v2=origin --emulate_fp16=1", "", False),
    ],
)
def test_float16_is_emulated_only_on_request(convert, monkeypatch, flags, variable, rounds):
    monkeypatch.setenv("GE_EMULATE_FP16", variable)
    convert(onnx_file(SQUARE), *flags.split())
    x = X.astype(np.float16 if rounds else np.float32)
    with np.errstate(over="ignore"):
        wanted = np.sqrt(x * x)
    assert np.isinf(wanted[3]) == rounds
    assert run(x=X)["y"].tolist() == wanted.tolist()


def test_rounding_spares_the_inside_of_a_node_but_reaches_subgraphs(convert):
    graph = """g (float[4] x, bool c) => (float[1] norm, float[4] y) {
        norm = ReduceL2(x)
        y = If(c) <then_branch = t () => (float[4] r) { big = Mul(x, x)  r = Sqrt(big) },
                   else_branch = e () => (float[4] r) { r = Neg(x) }> }"""
    convert(onnx_file(graph), "--emulate_fp16=1")
    outputs = run(x=X, c=np.array(True))
    assert outputs["norm"].tolist() == [300]
    assert np.isinf(outputs["y"]).tolist() == [False, False, False, True]


@pytest.mark.parametrize(("flag", "wanted"), [("0", 300), ("1", np.inf)])
def test_a_float16_network_overflows_under_emulation(convert, flag, wanted):
    graph = """g (float16[1, 1] x) => (float16[1, 1] y) <float[1, 1] w = {300}> {
        h = Cast<to = 10>(w)  big = MatMul(x, h)  y = Div(big, x) }"""
    convert(onnx_file(graph), f"--emulate_fp16={flag}")
    assert run(x=np.float16([[300]]))["y"] == wanted


def test_air(atc):
    x = op.Data(shape=(1, 4), name="x")
    weight = op.Variable(np.float32([1, 2, 3, 4]), name="w")
    ge.Graph({"y": op.Neg(op.Mul(x, weight, name="scaled"))}).save("net.air")
    flags = "--input_shape=x:-1,4 --dynamic_batch_size=1,2 --out_nodes=scaled:0;y"
    atc("--model=net.air", "--framework=1", "--output=out", "--output_type=y:FP16", *flags.split())
    outputs = run(x=np.ones((2, 4), np.float32))
    assert outputs["scaled:0"].tolist() == (-outputs["y"]).tolist() == [[1, 2, 3, 4]] * 2
    assert outputs["y"].dtype == np.float16
    assert len(interface().gears) == 2
    atc("--mode=1", "--om=net.air", "--framework=1", "--json=net.json")
    (graph,) = json.loads(Path("net.json").read_text())["graph"]
    assert "scaled" in [node["name"] for node in graph["op"]]


def test_the_original_model_is_kept_on_request(convert):
    convert("digits.onnx", "--save_original_model=true")
    images = np.ones((1, 1, 8, 8), np.float32)
    original, optimised = (run(path, images=images) for path in ("out_original.om", "out.om"))
    np.testing.assert_allclose(original["probabilities"], optimised["probabilities"], atol=1e-5)
    assert Path("out_original.om").read_bytes() != Path("out.om").read_bytes()


def test_mode_1_writes_json(atc, convert):
    convert(onnx_file(SQUARE), "--input_fp16_nodes=x")
    atc("--mode=1", "--om=out.om", "--json=sub/out.json")
    ops = json.loads(Path("sub/out.json").read_text())["graph"][0]["op"]
    (desc,) = next(node for node in ops if node["type"] == "Data")["output_desc"]
    assert (desc["dtype"], desc["shape"]) == ("DT_FLOAT16", {"dim": [4]})

    atc("--mode=1", "--om=digits.onnx", "--framework=5", "--json=onnx.json")
    graph = json.loads(Path("onnx.json").read_text())["graph"]
    assert "Conv" in [node["op_type"] for node in graph["node"]]
    assert not any("raw_data" in weight for weight in graph["initializer"])


def test_mode_5_reads_a_text_dump(atc):
    node = 'op { name: "x" type: "Data" output_desc { dtype: DT_INT8 shape { dim: 3 } } }'
    Path("dump.txt").write_text(f'graph {{ name: "g" {node} }}')
    atc("--mode=5", "--om=dump.txt", "--json=dump.json")
    (node,) = json.loads(Path("dump.json").read_text())["graph"][0]["op"]
    assert node["output_desc"] == [{"dtype": "DT_INT8", "shape": {"dim": [3]}}]


def test_mode_3_reports_each_node(atc, folder):
    atc("--mode=3", "--framework=5", f"--model={onnx_file(FOREIGN)}", status=2)
    report = json.loads(Path("check_result.json").read_text())
    assert (report["result"], report["pass"], report["fail"]) == ("failed", 1, 1)
    assert [node["result"] for node in report["op"]] == ["success", "failed"]

    atc("--mode=3", "--framework=5", f"--model={onnx_file(SQUARE)}", "--check_report=r.json")
    assert json.loads(Path("r.json").read_text())["result"] == "success"
    assert not list(folder.glob("*.om"))


def test_mode_6_describes_the_model(atc, convert):
    convert("digits.onnx", "--input_shape=images:2,1,8,8", "--soc_version=Ascend310P3")
    text = atc("--mode=6", "--om=out.om")
    assert "soc_version[Ascend310P3]" in text
    assert '"images" DT_FLOAT [2, 1, 8, 8] NCHW' in text
    assert "stream_num[1]" in text
    assert "memory_size[0 B]" not in text
