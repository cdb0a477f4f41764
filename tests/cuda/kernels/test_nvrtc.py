"""NVRTC compiles every kernel, which needs no card."""

from types import SimpleNamespace

import pytest

from ge.cuda import cache, cublas, cudnn, nvrtc
from ge.cuda.libraries import find_library
from ge.cuda.nvrtc import compile_image
from ge.cuda.plans import Plan, Site, find_planner
from ge.cuda.problems import Problem
from ge.errors import GeError
from ge.ir.types import TensorType
from ge.ops.base import run_reference
from tests.cuda.kernels.cases import OTHERS, PRODUCTS

needs_nvrtc = pytest.mark.skipif(
    find_library("nvrtc", "nvrtcGetErrorString") is None, reason="NVRTC is not installed"
)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@needs_nvrtc
def test_every_kernel_compiles(monkeypatch):
    for module in (cublas, cudnn):
        monkeypatch.setattr(module, "library", lambda: None)
    sources = []
    card = SimpleNamespace(
        architecture=90, multiprocessors=132, shared_limit=1 << 17, starts_early=True
    )
    card.function = lambda source, entry: sources.append(source)
    card.require_room = lambda function, grid: None
    for op, *inputs in (OTHERS | PRODUCTS).values():
        arrays = *run_reference(op, inputs), *inputs
        result, *types = (x if x is None else TensorType(x.dtype, x.shape) for x in arrays)
        Plan(find_planner(op, result, types), card, False, op, result, types)
    Problem(result.dtype, 8, 8, 8, bias=True).then_epilogue(Site(card, True, False), None)

    by_kernel = {(source.split('"')[-2], "half;" in source): source for source in sources}
    assert {name for name, _ in by_kernel} == {path.name for path in nvrtc.SOURCES.glob("*.cu")}
    for (name, _), source in by_kernel.items():
        for architecture in (80, 90) if name == "tiled_product.cu" else (90,):
            assert compile_image(source, architecture).startswith(b"\x7fELF")


@needs_nvrtc
def test_a_failure_quotes_the_compiler():
    with pytest.raises(GeError, match='identifier "nonsense" is undefined'):
        compile_image("__device__ int x = nonsense;", 90)


def test_a_damaged_entry_of_the_cache_is_made_again(tmp_path):
    assert cache.cached("key", lambda: b"first") == b"first"
    assert cache.cached("key", lambda: b"second") == b"first"
    (entry,) = tmp_path.glob("ge/cuda/*")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert cache.cached("key", lambda: b"third") == b"third"


def test_the_cache_may_be_unwritable(tmp_path):
    (tmp_path / "ge").write_text("a file")
    assert cache.cached("key", lambda: b"made") == b"made"
