"""Builds kernels for the host, where the mock driver runs them in place of a card."""

import ctypes
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from ge.cuda import cublas, cudnn, nvrtc
from ge.cuda.card import Card

_FLAGS = "-std=c++17 -O1 -w -fno-strict-aliasing -fPIC -pipe"
# As NVRTC does, fuse a product with the sum that follows it.
_FLAGS += " -march=native -ffp-contract=fast -fexpensive-optimizations"
# These trap: an alignment that a card would fault on, and an overflow that NVRTC would assume away.
_CHECKS = "-fsanitize=alignment,signed-integer-overflow -fsanitize-undefined-trap-on-error"
# By function. The card keeps those for the whole process, which may set the emulation up again.
_args_sizes = {}


def emulate(patch, folder):
    compiler = shutil.which("g++")
    if compiler is None:
        pytest.skip("there is neither a card nor g++")
    sources = shutil.copytree(nvrtc.SOURCES, folder / "sources")
    shutil.copy(Path(__file__).with_name("hardware.cuh"), sources)
    paths, load, launch = {}, Card.function, Card.launch

    def build(*args, source=None):
        command = [compiler, *_FLAGS.split(), *_CHECKS.split(), *args]
        done = subprocess.run(command, input=source, cwd=sources, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr

    def compile_image(source, architecture):
        paths[source] = path = folder / f"{len(os.listdir(folder))}.so"
        build("-shared", "-include", "hardware.cuh", "-xc++", "-", "-o", path, source=source)
        return bytes(path)

    def function(card, source, entry):
        handle = load(card, source, entry)
        if handle not in _args_sizes:
            _args_sizes[handle] = ctypes.CDLL(paths[source]).args_size()
        return handle

    def checked_launch(card, function, grid, stream, args):
        assert len(args) == _args_sizes[function], "a card takes exactly the kernel's own args"
        launch(card, function, grid, stream, args)

    build("-xc++-header", "hardware.cuh")  # precompiled, since it takes most of a kernel's time
    patch.setattr(nvrtc, "compile_image", compile_image)
    patch.setattr(Card, "function", function)
    patch.setattr(Card, "launch", checked_launch)
    patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    for module in (cublas, cudnn):
        patch.setattr(module, "library", lambda: None)
