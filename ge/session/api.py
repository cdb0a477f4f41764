"""ge.compile and ge.load."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ge.errors import ArgumentError, UnsupportedError
from ge.model import om
from ge.model.heap import collection_paused
from ge.rt import Driver, open_driver
from ge.session.arguments import as_path, thread_cap
from ge.session.model import Model, prepare
from ge_native import kernels

if TYPE_CHECKING:
    import onnx

    from ge.anf import KernelGraph
    from ge.compiler.options import CompileOptions
    from ge.frontend.graphs import Graph
    from ge.frontend.onnx.inputs import ShapeSpec
    from ge.frontend.onnx.template import Template
    from ge.model.ge_model import GeModel


def compile(
    source: str | os.PathLike[str] | bytes | onnx.ModelProto | Graph | KernelGraph,
    *,
    device: str = "cpu",
    threads: int | None = None,
    input_shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    precision: str = "fp32",
    weight_dtype: str | None = None,
    disabled_passes: Iterable[str] = (),
    dump_graphs: str | os.PathLike[str] | None = None,
) -> Model:
    """Compile an ONNX model or a graph, once for all the shapes that its inputs allow.

    An ONNX model in which a run's inputs decide a rank or axes also compiles when it runs.

    `threads` caps the cores that one run uses. `input_shapes` replaces the declared shapes of
    the inputs that it names: each dim is a size, the name of a dynamic dim, or None.
    `precision="fp16"` gives CUDA's products float16 operands, and float32 sums.
    `weight_dtype="float16"` halves the weights of products, which still compute in float32.
    `dump_graphs` is a folder that gets the graph as text after each pass.
    """
    threads = thread_cap(threads)
    if not isinstance(input_shapes, Mapping | None):
        raise ArgumentError("input_shapes must map input names to shapes")
    for option, value in ("precision", precision), ("weight_dtype", weight_dtype):
        if isinstance(value, np.ndarray):  # which no comparison with a name could answer
            raise ArgumentError(f"{option} must be a name, not an array")
    kind = str(device).partition(":")[0]
    if precision not in (("fp32", "fp16") if kind == "cuda" else ("fp32",)):
        remedy = 'use "fp32", or "fp16" with device="cuda"'
        raise UnsupportedError(f"precision={precision!r} is not supported", remedy=remedy)
    if (kind, precision, weight_dtype) == ("cuda", "fp32", "float16"):
        cause = "on CUDA, weights have the type that products compute on"
        raise UnsupportedError(cause, remedy='use precision="fp16"')
    if weight_dtype not in (None, "float32", "float16"):
        raise UnsupportedError(
            f"weight_dtype={weight_dtype!r} is not supported", remedy='use "float16" or None'
        )
    if kind == "ascend":
        raise UnsupportedError(
            "GE does not produce Ascend binaries",
            remedy='compile with the vendor\'s toolkit and pass the file to ge.load, or use "cpu"',
        )
    driver = open_driver(device)

    from ge.session.building import device_options
    from ge.session.pass_options import from_keywords

    passes = from_keywords(disabled_passes, dump_graphs)
    halves = {"half_weights": weight_dtype == "float16", "half_precision": precision == "fp16"}
    options = device_options(driver, threads, passes=passes, **halves)
    with collection_paused():
        return _build_model(source, input_shapes or {}, options, driver, threads)


def _build_model(
    source: object,
    input_shapes: Mapping[str, ShapeSpec],
    options: CompileOptions,
    driver: Driver,
    threads: int | None,
) -> Model:
    from ge.session.building import build

    templates: list[Template] = []
    try:
        built = build(source, input_shapes, options, templates.append)
    except UnsupportedError as error:
        from ge.frontend.onnx.importer import UndecidedError
        from ge.session.lazy_model import LazyModel

        if not isinstance(error, UndecidedError):
            raise
        return LazyModel.undecided(error, options, driver, threads)
    model = Model(prepare(built, driver), threads)
    if not templates:
        return model
    from ge.session.lazy_model import LazyModel

    return LazyModel(templates[0], options, driver, threads, model)


def load(
    path: str | os.PathLike[str],
    *,
    device: str = "cpu",
    threads: int | None = None,
    verify: bool = True,
    allow_code: bool = False,
) -> Model:
    """Open a `.om` file. Its weights are mapped, not read.

    `verify=False` skips the checksum of the weights. Code that the file holds runs only with
    `allow_code=True`.
    """
    threads = thread_cap(threads)
    if not (isinstance(verify, bool) and isinstance(allow_code, bool)):
        raise ArgumentError("verify and allow_code must each be True or False")
    driver = open_driver(device)
    model = om.load(as_path(path, "the path"), verify=verify)
    model = fit_to_device(model, driver, threads)
    return Model(prepare(model, driver, allow_code=allow_code), threads)


def fit_to_device(model: GeModel, driver: Driver, threads: int | None) -> GeModel:
    """A saved model, lowered again if its tasks are for another device or kernel version."""
    attrs = (model.segments[0] if model.segments else model).attrs
    made_for = attrs.get("_engine"), attrs.get("_kernel_version")
    if "_engine" in attrs and made_for != _engine_of(driver):
        from ge.session.building import device_options, lower_again

        return lower_again(model, device_options(driver, threads))
    return model


def _engine_of(driver: Driver) -> tuple[str, int]:
    """Its name and the version of its tasks, without importing the compiler."""
    if driver.name.startswith("cuda"):
        from ge import cuda

        return "cuda", cuda.VERSION
    return "cpu", kernels.VERSION
