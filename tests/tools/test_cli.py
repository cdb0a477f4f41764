"""`ge demo`, `ge compile`, `ge run` and `ge config`."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from ge.errors import ArgumentError
from ge.tools.cli import main
from ge.tools.shape_syntax import parse_shapes
from tests.api.models import WEIGHTS, dense, dense_case, lookup, parse

FEEDS, WANTED = dense_case(5)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(dense(), "dense.onnx")
    np.savez("in.npz", **FEEDS)
    for name, array in FEEDS.items():
        np.save(name, array)
        array.tofile(f"{name}.bin")


def test_the_demo_classifies_held_out_digits(capsys):
    assert main(["demo"]) == 0
    right, total = map(int, re.search(r"(\d+) of (\d+) held-out", capsys.readouterr().out).groups())
    assert total == 360
    assert right / total > 0.93


@pytest.mark.parametrize("model", ["dense.om", "dense.onnx"])
@pytest.mark.parametrize(
    "inputs",
    [
        "-i in.npz",
        "-i x=x.npy -i bias=bias.bin",
        "-i x=x.bin bias=bias.npy",
    ],
)
def test_compile_then_run(model, inputs):
    assert main(["compile", "dense.onnx", "-o", "dense.om"]) == 0
    assert main(["run", model, *inputs.split(), "-o", "out.npz", "--threads", "1"]) == 0
    np.testing.assert_allclose(np.load("out.npz")["y"], WANTED, atol=1e-5)


def test_compile_reports_the_shapes_that_it_fixed(capsys):
    assert main(["compile", "dense.onnx", "-o", "dense.om", "--input-shapes", "x:5,4"]) == 0
    assert 'output "y" float32[5, 3]' in capsys.readouterr().out


@pytest.mark.parametrize("name", ["file", "allow_pickle", "a/b:0", "输出", "x=y"])
def test_any_name_reaches_the_output_file(name, capsys):
    model = lookup()
    model.graph.output[0].name = model.graph.node[0].output[0] = name
    onnx.save(model, "lookup.onnx")
    np.save("ids.npy", np.array([2]))
    assert main(["run", "lookup.onnx", "-i", "ids.npy", "-o", "out.npz"]) == 0
    np.testing.assert_array_equal(np.load("out.npz")[name], WEIGHTS[[2]])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("compile absent.onnx -o a.om", "No such file"),
        ("compile in.npz -o a.om", "not an ONNX model"),
        ("compile dense.onnx -o dense.onnx", "would overwrite"),
        ("compile dense.onnx -o absent/a.om", "No such file"),
        ("compile dense.onnx -o a.om --input-shapes x:1,?!", "not a size"),
        ("run absent.om -i in.npz", "No such file"),
        ("run dense.onnx", '"x"'),
        ("run dense.onnx -i absent.npz", "No such file"),
        ("run dense.onnx -i dense.onnx", "NumPy arrays"),
        ("run dense.onnx -i x.npy", "NAME=FILE"),
        ("run dense.onnx -i z=x.npy", "names none"),
        ("run dense.onnx -i in.npz -i x=x.npy", "given twice"),
        ("run dense.onnx -i x=bias.bin", "a multiple of 16"),
        ("run dense.onnx -i in.npz -o in.npz", "would overwrite"),
        ("run dense.onnx -i in.npz -o absent/out.npz", "No such file"),
    ],
)
def test_bad_input_exits_with_2_and_loses_nothing(command, message, capsys):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    "command", ["", "dance", "compile dense.onnx", "run dense.onnx --threads x"]
)
def test_bad_usage_exits_with_2(command):
    with pytest.raises(SystemExit) as caught:
        main(command.split())
    assert caught.value.code == 2


def test_config_prints_flags_for_headers_and_libraries(capsys):
    assert main(["config", "--cflags", "--libs"]) == 0
    flags = capsys.readouterr().out.split()
    assert Path(flags[0].removeprefix("-I"), "runtime", "rt.h").is_file()
    assert "-lruntime" in flags


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("a:1,3;b:batch,-1", {"a": (1, 3), "b": ("batch", -1)}),
        (' "a" : [1, ?, 3,] ;\r\n', {"a": (1, None, 3)}),
        ("input:0:1x3x8", {"input:0": (1, 3, 8)}),
        ("scalar=", {"scalar": ()}),
    ],
)
def test_shapes_as_people_type_them(text, shapes):
    assert parse_shapes([text]) == shapes


@pytest.mark.parametrize("text", ["1,3", "a:1,,3", "a:1.5", "a:-2", "a:1;a:1", "a:1 3", "a:1,b:2"])
def test_ambiguous_shapes_are_refused(text):
    with pytest.raises(ArgumentError):
        parse_shapes([text])


def test_a_type_that_numpy_lacks_passes_from_one_run_to_the_next():
    onnx.save(parse("g (float[n, 3] x) => (z) { z = Cast <to = 16> (x) }"), "down.onnx")
    onnx.save(parse("g (bfloat16[n, 3] z) => (y) { y = Cast <to = 1> (z) }"), "up.onnx")
    np.save("x.npy", np.float32([[1, -2, 0.5]]))
    assert main(["run", "down.onnx", "-i", "x.npy", "-o", "z.npz"]) == 0
    assert main(["run", "up.onnx", "-i", "z.npz", "-o", "y.npz"]) == 0
    with np.load("y.npz") as outputs:
        assert outputs["y"].tolist() == [[1, -2, 0.5]]


def test_an_archive_of_other_files_is_refused(capsys):
    with zipfile.ZipFile("notes.npz", "w") as archive:
        archive.writestr("x", "hello")
    assert main(["run", "dense.onnx", "-i", "notes.npz"]) == 2
    assert "plain NumPy arrays" in capsys.readouterr().err


def save_with_output(name):
    model = dense()
    model.graph.node[-1].output[0] = model.graph.output[0].name = name
    onnx.save(model, "named.onnx")


def test_a_name_that_an_archive_would_cut_is_refused(capsys):
    save_with_output("y\0z")
    assert main(["run", "named.onnx", "-i", "in.npz", "-o", "out.npz"]) == 2
    assert "cannot hold the name" in capsys.readouterr().err


@pytest.mark.parametrize(("redirection", "status"), [("", 0), (">&-", 0), (">/dev/full", 2)])
def test_no_standard_output_causes_a_traceback(redirection, status):
    save_with_output("größe")
    settings = {"PYTHONIOENCODING": "ascii", "PYTHONPATH": str(Path(__file__).parents[2])}
    command = ["sh", "-c", f'"$0" -m ge run named.onnx -i in.npz {redirection}', sys.executable]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, check=False)
    assert (done.returncode, b"Traceback" in done.stderr) == (status, False)


@pytest.mark.parametrize("name", ["inspect", "check", "profile", "compare"])
def test_a_model_may_come_from_a_pipe(command, name):
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "wb") as pipe:
            pipe.write(dense().SerializeToString())
        assert "truncated" not in command(name, f"/dev/fd/{reading}")


def test_passes_can_be_switched_off_and_dumped(command, inspect):
    passes = "--disabled-passes", "fuse_epilogues, fuse_elementwise"
    assert inspect("dense.onnx")["compiled"]["fused"]
    command("compile", "dense.onnx", "-o", "plain.om", *passes, "--dump-graphs", "dumps")
    assert not inspect("plain.om")["fused"]
    assert any(Path("dumps").glob("*-simplify.txt"))
    assert "were fixed" in command("run", "plain.om", "-i", "in.npz", *passes, status=2)
    assert "no pass" in command("inspect", "dense.onnx", "--disabled-passes", "typo", status=2)


@pytest.mark.parametrize(
    "arguments", ["run -i in.npz -o", "profile --trace", "profile --csv", "inspect --html"]
)
def test_an_empty_path_is_not_taken_for_no_path(command, arguments):
    name, *options = arguments.split()
    assert "FileError" in command(name, "dense.onnx", *options, "", status=2)


def test_errors_go_by_their_public_names(command):
    text = "g (float[2] x, int64[1] axes) => (float[?, ?] y) { y = Unsqueeze(x, axes) }"
    onnx.save(parse(text), "lazy.onnx")
    assert command("check", "lazy.onnx", status=2).startswith("ge: UnsupportedError ")
