"""Builds kernels for the host, where the mock driver runs them in place of a card."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from ge.cuda import cublas, cudnn, nvrtc

# An alignment that a card would fault on traps here too.
_FLAGS = "-std=c++17 -O1 -w -fwrapv -fno-strict-aliasing -fPIC -shared -pipe"
_CHECKS = "-fsanitize=alignment -fsanitize-undefined-trap-on-error"


def emulate(patch, folder):
    compiler = os.environ.get("CXX") or shutil.which("g++") or shutil.which("clang++")
    if compiler is None:
        pytest.skip("there is neither a card nor a C++ compiler")
    sources = shutil.copytree(nvrtc.SOURCES, folder / "sources")
    shutil.copy(Path(__file__).with_name("hardware.cuh"), sources)

    def compile_image(source, architecture):
        path = folder / f"{len(os.listdir(folder))}.so"
        command = [compiler, *_FLAGS.split(), *_CHECKS.split(), "-xc++", "-", "-o", path]
        done = subprocess.run(command, input=source, cwd=sources, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr
        return bytes(path)

    patch.setattr(nvrtc, "compile_image", compile_image)
    patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    for module in (cublas, cudnn):
        patch.setattr(module, "library", lambda: None)
