"""Command lines as they are really written, and the messages for those that are wrong."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import ge
from ge.compat.atc import syntax
from tests.atc.models import interface, onnx_file, run

IMAGES = np.random.default_rng(0).random((2, 1, 8, 8), np.float32)


@pytest.mark.parametrize(
    "line",
    [
        "--model=digits.onnx --framework=5 --output=out --input_shape=images:2,1,8,8",
        "--model digits.onnx --framework 5 --output out --input_shape images:2,1,8,8",
        "-model=digits.onnx -framework 5 -output out -input-shape=images:2,1,8,8 --mode=0",
        "--model='digits.onnx' --framework=5 --output=x --output=out\r --input_fp16_nodes= "
        "--input_shape=\u201cimages:2,1,8,8\u201d --out_nodes='' \\",
    ],
)
def test_every_spelling_gives_the_model_that_compile_gives(atc, line):
    assert "ATC run success" in atc(*line.split(" "))
    with ge.load("out.om") as model:
        assert model.inputs[0].shape == (2, 1, 8, 8)
    wanted = ge.compile("digits.onnx").run({"images": IMAGES})["probabilities"]
    np.testing.assert_allclose(run(images=IMAGES)["probabilities"], wanted, atol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "a:0:1,3;b:2",
        ' "a:0": 1, 3 ; b : 2, ;\r\n',
        "'a:0:[1,3]; \\\n  b:(2)'",
        "\ufeffa:0\uff1a1\uff0c3\uff1bb:2",
    ],
)
def test_shapes_as_people_type_them(text):
    assert syntax.parse_shapes(text) == {"a:0": ((1, 1), (3, 3)), "b": ((2, 2),)}


def test_the_suffix_is_always_appended_and_folders_are_made(atc):
    atc("--model=digits.onnx", "--framework=5", "--output=a/b/net.om")
    assert os.listdir("a/b") == ["net.om.om"]


def test_each_flag_without_effect_is_named_once(convert):
    idle = "--soc_version=Ascend310 --log=error --log=info --enable_small_channel=1"
    text = convert("digits.onnx", *idle.split(), "--precision_mode=force_fp16", "--input_format=ND")
    for name in ("--soc_version", "--log", "--enable_small_channel", "--precision_mode"):
        assert text.count(name) == 1
    assert "--input_format" not in text
    assert interface().soc_version == "Ascend310"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--framework=0 --weight=w.caffemodel", "caffe2onnx"),
        ("--framework=3", "tf2onnx"),
        ("--framework=4", "must be 5 (ONNX) or 1 (AIR)"),
        ("--framework=", "--framework is missing"),
        ("--model=absent.onnx", "No such file"),
        ("--model=.", "it is a directory"),
        ("--output=sub/", "add the model's name"),
        ("--output = x", "space between --output and"),
        ("--input_shapes=a:1", "did you mean --input_shape?"),
        ("--input_shape", "lacks its value"),
        ("--input_shape=x:1,1,8,8", 'the model\'s inputs are "images"'),
        ("--input_shape=images:1,8,8", "it gives 3 dims"),
        ("--input_shape=images:,1,8,8", "is not a size"),
        ("--input_shape=images:1,1,8,8,b:2", "lacks a semicolon"),
        ("--input_shape=1,1,8,8", "names no input"),
        ("--input_shape=images:4~2,1,8,8", "rising range"),
        ("--input_shape=images:99999999999999999,1,8,8", "larger than"),
        ("--input_format=CHW", "must be one of NCHW"),
        ("--precision_mode=fast", "must be one of force_fp16"),
        ("--precision_mode=force_fp32 --precision_mode_v2=origin", "exclude each other"),
        ("--input_fp16_nodes=image", 'it names "image"'),
        ("--output_type=FP8", "is not one of FP32"),
        ("--out_nodes=probability", 'did you mean "probabilities"'),
        ("--out_nodes=probabilities;probabilities", "twice"),
        ("--mode=2", "must be one of 0"),
        ("--mode=1", "--om is missing"),
    ],
)
def test_mistakes_are_named(refusal, flags, message):
    assert message in refusal("digits.onnx", *flags.split())


def test_external_weights_are_found_beside_the_model(convert):
    os.mkdir("sub")
    model = onnx.load("digits.onnx")
    onnx.save(model, "sub/net.onnx", save_as_external_data=True, size_threshold=0)
    convert("sub/net.onnx")
    assert run(images=IMAGES)["probabilities"].shape == (2, 10)


def test_it_runs_as_a_program():
    path = onnx_file("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    command = [sys.executable, "-m", "ge.compat.atc", "--model", path, "--framework=5"]
    env = os.environ | {"PYTHONPATH": str(Path(ge.__file__).parents[1])}
    done = subprocess.run([*command, "--output=out"], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.endswith("ATC run success, welcome to the next use.\n")
    assert run(x=np.float32([1, -2]))["y"].tolist() == [-1, 2]
