"""Crews with more threads than a model would get on this machine."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.kernels.emulation.builds import FLAGS, SOURCES, call

STEPS = 400  # of each launcher


@pytest.fixture(scope="module", params=["-fno-sanitize=all", "-fsanitize=thread"])
def stress(request, tmp_path_factory):
    if not shutil.which("gcc"):
        pytest.skip("gcc not installed")
    env = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
    program = tmp_path_factory.mktemp("crews") / "stress"
    gcc = ["gcc", *FLAGS, f"-I{SOURCES}", "-O2", "-pthread", request.param, "-o", program]
    try:
        call(*gcc, "-xc", "-", input=b"int main(void) { return 0; }", env=env)
        subprocess.run([program], env=env, check=True)
    except (AssertionError, subprocess.CalledProcessError):
        pytest.skip(f"{request.param} does not work here")
    call(*gcc, Path(__file__).with_name("crew_stress.c"), env=env)
    return lambda *counts: [*map(int, call(program, *map(str, counts), env=env).split())]


@pytest.mark.parametrize(
    ("blocks", "threads", "launchers"), [(16, 16, 1), (16, 3, 2), (3, 3, 4), (2, 2, 40)]
)
def test_each_share_runs_once_within_its_step(stress, blocks, threads, launchers):
    ran, _ = stress(blocks, threads, launchers)
    assert ran == STEPS * blocks * launchers


def test_helpers_take_shares(stress):
    _, helped = stress(16, 16, 4)
    assert helped


@pytest.mark.parametrize(("blocks", "threads"), [(4, 1), (17, 4)], ids=["one core", "too many"])
def test_the_leader_can_do_without_help(stress, blocks, threads):
    assert stress(blocks, threads, 1) == [STEPS * blocks, 0]
