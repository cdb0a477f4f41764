"""What is left when a save or a compile does not get to its end."""

import gc
import inspect
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import ge
from ge import files
from ge.session import building

ROOT = Path(__file__).parents[2]
OLD = ROOT / "tests/released/v1/text.om"
NEW = ROOT / "tests/released/v1/vision.om"
DIGITS = ROOT / "ge/tools/demo_data/digits.onnx"

# The kernel cuts the write short at 20,000 bytes, and then either fails it or kills the process.
SAVE = """
import resource, signal, sys, ge
model = ge.load(sys.argv[1])
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[3]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
try:
    model.save(sys.argv[2])
except ge.FileError as error:
    print(error.cause)
"""


def save_over_an_old_file(folder, action):
    (path := folder / "m.om").write_bytes(OLD.read_bytes())
    command = [sys.executable, "-B", "-c", SAVE, NEW, path, action]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False)
    assert path.read_bytes() == OLD.read_bytes()
    return result


def test_a_save_that_is_killed_leaves_the_old_file_and_nothing_else(tmp_path):
    assert save_over_an_old_file(tmp_path, "SIG_DFL").returncode == -signal.SIGXFSZ
    assert [path.name for path in tmp_path.iterdir()] == ["m.om"]


@pytest.mark.parametrize("lacking", [None, "O_TMPFILE", "/proc", "links"])
def test_a_file_is_written_alike_with_or_without_a_name(tmp_path, monkeypatch, lacking):
    if lacking == "O_TMPFILE":
        monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)  # as an old kernel reads the flag
    elif lacking == "links":
        monkeypatch.setattr(os, "link", Mock(side_effect=PermissionError))
    elif lacking == "/proc":
        monkeypatch.setattr(files, "_DESCRIPTORS", str(tmp_path / "absent"))

    def failing():
        yield b"lost"
        raise KeyboardInterrupt

    (usual := tmp_path / "usual").touch()
    files.write_atomically(path := tmp_path / "new", [b"first"])
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o600)
    files.write_atomically(path, [b"sec", b"ond"])
    with pytest.raises(KeyboardInterrupt):
        files.write_atomically(path, failing())
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"second", 0o600)
    assert sorted(tmp_path.iterdir()) == [path, usual]


def test_a_save_that_runs_out_of_room_leaves_the_old_file_and_nothing_else(tmp_path):
    assert "cannot write the file" in save_over_an_old_file(tmp_path, "SIG_IGN").stdout
    assert [path.name for path in tmp_path.iterdir()] == ["m.om"]


@pytest.mark.unverified
def test_ctrl_c_anywhere_in_a_compile_leaves_the_process_usable():
    images = {"images": np.linspace(0, 1, 128, dtype=np.float32).reshape(2, 1, 8, 8)}
    with ge.compile(DIGITS) as model:
        expected = model.run(images)["probabilities"]
    options = building.device_options(ge.rt.open_driver(), None)

    def build(interrupt_at):
        """The number of calls that GE made, unless Ctrl-C arrives at one of them."""
        calls = 0

        def on_call(frame, event, argument):
            nonlocal calls
            # What a generator raises while it is being closed is lost.
            if event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR:
                calls += 1
                if calls == interrupt_at:
                    signal.raise_signal(signal.SIGINT)

        sys.setprofile(on_call)
        try:
            building.build(DIGITS, {}, options)
        finally:
            sys.setprofile(None)
        return calls

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for share in np.linspace(0.02, 0.9, 25) * build(None):
            with pytest.raises(KeyboardInterrupt):
                build(int(share))
            assert gc.isenabled()
    finally:
        signal.signal(signal.SIGINT, previous)
    with ge.compile(DIGITS) as model:
        assert np.array_equal(model.run(images)["probabilities"], expected)
