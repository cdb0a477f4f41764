"""Faulty AscendCL programs are caught under GE_STRICT=1, and correct ones are left alone."""

import re
import signal
import subprocess

import pytest

from tests.compat.support import DENSE, convert
from tests.rt.support import ROOT, build_program, needs_libpython

pytestmark = needs_libpython

X = r"allocation \d+ \(32 bytes of device memory at 0x\w+, from aclrtMalloc\)"
Y = X.replace("32", "24")
HOST = r"allocation \d+ \(24 bytes of host memory at 0x\w+, from aclrtMallocHost\)"
RUN, COPY = r"aclmdlExecuteAsync on stream \d+", r"aclrtMemcpyAsync on stream \d+"
CRASHES = {
    "touches_device": f"host access to device memory: host code touches offset 8 of {X}",
    "allocates_into_device": f"host access to device memory: host code touches offset 8 of {X}",
    "reads_early": f"buffer in use: host code touches {HOST}, but {COPY} writes it",
    "refills_early": f"buffer in use: host code touches {HOST}, but {COPY} reads it",
}
FAILS = {
    "wrong_direction": f"wrong copy direction: aclrtMemcpy .* to host, but its destination is {X}",
    "pinned_as_device": f"wrong copy direction: aclrtMemcpyAsync .* but its source is {HOST}",
    "frees_early": f"buffer in use: aclrtFree frees {X}, but {RUN} reads it",
    "copies_early": f"buffer in use: aclrtMemcpy reads {Y}, but {RUN} writes it",
    "races": f"unordered access: {COPY} reads {Y}, {RUN} writes it",
    "runs_race": f"unordered access: {RUN} writes {Y}, {RUN} writes it",
    "records_too_soon": f"unordered access: {COPY} reads {Y}, {RUN} writes it",
    "uses_freed": "use after free: aclrtMemset writes .*4096 bytes.* which aclrtFree has freed",
    "small_buffer": 'aclmdlExecute.*"y" is too small: aclCreateDataBuffer.* 12 .* 24',
    "pinned_output": f"host memory as a buffer: aclmdlExecute writes {HOST}",
    "blocking_run_races": f"buffer in use: aclmdlExecute reads {X}, but aclrtMemsetAsync",
    "leaks": r"aclFinalize.* 2 leaks(?=[^$]*40 bytes at .* aclrtMalloc)(?=[^$]*aclrtCreateStream)",
}
CORRECT = (
    "waits_in_every_way",
    "orders_by_event",
    "waits_before_the_record",
    "shares_a_buffer",
    "reuses_buffers_behind_callbacks",
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("strict")
    program = build_program(ROOT / "tests/strict/programs.c", folder / "programs", "-pthread")
    model = convert(folder, DENSE, "--input_shape=x:2,4")

    def run(name, strict="1"):
        options = {"cwd": folder, "capture_output": True, "text": True, "timeout": 60}
        return subprocess.run([program, model, name], env={"GE_STRICT": strict}, **options)

    return run


@pytest.mark.parametrize("name", CRASHES)
def test_a_touch_is_named_and_stops_the_program(run, name):
    done = run(name)
    assert re.match(f"GE_STRICT: {CRASHES[name]}", done.stderr), done.stderr
    assert done.returncode == -signal.SIGSEGV
    assert ("harmless" in done.stdout) == (name == "refills_early")


@pytest.mark.parametrize("name", FAILS)
def test_a_mistake_is_named_and_fails_the_program(run, name):
    done = run(name)
    assert re.match(f"GE_STRICT: {FAILS[name]}", done.stderr), done.stderr
    assert done.stderr.endswith("GE_STRICT: 1 mistake was reported\n")
    assert done.returncode == 66


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_program_raises_no_report(run, name):
    done = run(name)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("name", ["touches_device", "wrong_direction", "races", "leaks"])
def test_the_simulator_forgives_outside_strict_mode(run, name):
    done = run(name, strict="0")
    assert (done.returncode, done.stderr) == (0, "")
