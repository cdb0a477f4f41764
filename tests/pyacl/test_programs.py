"""The examples, and the cases that need the toolkit's packages."""

import importlib.util
import re
from pathlib import Path

import numpy as np
import pytest

import ge
from tests.pyacl.conftest import DIGITS, ROOT

EXAMPLES = ROOT / "examples/ascend/python"


@pytest.mark.parametrize(
    ("example", "model"),
    [
        ("classify", "digits"),
        ("classify_async", "digits"),
        ("dynamic_batch", "batch"),
        ("infer_session", "batch"),
    ],
)
def test_a_classifier_matches_compile(python, tmp_path, example, model):
    images = np.random.default_rng(0).random((7, 1, 8, 8), np.float32)
    images.tofile(tmp_path / "in.bin")
    done = python(EXAMPLES / f"{example}.py", f"{model}.om", tmp_path / "in.bin", tmp_path / "out")
    assert (done.returncode, done.stderr) == (0, "")
    wanted = ge.compile(DIGITS).run({"images": images})["probabilities"]
    np.testing.assert_allclose(np.fromfile(tmp_path / "out", np.float32), wanted.flat, atol=1e-6)


def test_the_single_op(python):
    done = python(EXAMPLES / "single_op.py", "op_models")
    assert (done.stdout, done.stderr) == ("[[8.0, 17.0], [26.0, 62.0]]\n", "")


def test_custom_sizes_that_are_too_small_are_a_mistake(python):
    code = """if True:
        import numpy as np
        from ais_bench.infer.interface import InferSession
        InferSession(0, "ranges.om").infer([np.ones((1, 2), "f")] * 2, "dymshape", 8)"""
    done = python("-c", code)
    assert done.returncode != 0
    assert re.search("InferenceError.*gave it 8 bytes, but the model needs 16", done.stderr, re.S)


@pytest.mark.parametrize("cases", ["acl_cases", "session_cases", "command_cases"])
def test_inside_the_toolkit(python, cases):
    path = Path(__file__).with_name(f"{cases}.py")
    done = python("-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", path)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", ["acl", "aclruntime", "ais_bench"])
def test_nothing_shadows_a_real_toolkit(name):
    found = importlib.util.find_spec(name)
    assert found is None or not Path(found.origin).is_relative_to(ROOT)
