"""examples/ascend: converted by atc, built by CMake and run, all as on a card's host."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import ge
from ge.tools import demo
from tests.rt.support import ROOT, needs_libpython

EXAMPLES = ROOT / "examples/ascend"
IMAGES = np.random.default_rng(0).random((7, 1, 8, 8), np.float32)
CLASSIFIERS = {
    "classify": "digits.om",
    "classify_async": "digits.om",
    "dynamic_batch": "digits_batch.om",
}

pytestmark = needs_libpython


@pytest.fixture(scope="module")
def built(toolkit, tmp_path_factory):
    """The folder in which run.sh has run, and what it printed."""
    path = os.pathsep.join([os.path.dirname(sys.executable), toolkit["PATH"]])
    if not (shutil.which("cmake", path=path) and shutil.which(os.environ.get("CXX", "c++"))):
        pytest.skip("CMake or a C++ compiler is missing")
    folder = tmp_path_factory.mktemp("examples")
    IMAGES.tofile(folder / "images.bin")
    command, env = [EXAMPLES / "run.sh", "images.bin"], toolkit | {"PATH": path}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return folder, done.stdout


@pytest.fixture(scope="module")
def expected():
    with ge.compile(demo.DATA / "digits.onnx") as model:
        return model.run({"images": IMAGES})["probabilities"].ravel()


def run_strictly(toolkit, folder, name, *args):
    command = [folder / "build" / name, EXAMPLES / "acl.json", *args]
    env = toolkit | {"GE_STRICT": "1"}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_matches_ge_compile_also_in_strict_mode(toolkit, built, expected, name):
    folder, _ = built
    run_strictly(toolkit, folder, name, CLASSIFIERS[name], "images.bin", "strict.bin")
    for result in f"{name}.bin", "strict.bin":
        np.testing.assert_allclose(np.fromfile(folder / result, np.float32), expected, 1e-5, 1e-7)


def test_batches_follow_the_gears(built):
    assert "ran a batch of 4\nran a batch of 2\nran a batch of 1\n" in built[1]


def test_single_ops(toolkit, built):
    folder, output = built
    assert output.endswith("the roots are 3 4 4 8\n")
    assert run_strictly(toolkit, folder, "single_op", "op_models") == "the roots are 3 4 4 8\n"
