"""From a source to a GeModel. Loading a saved model that fits does not import this module."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ge.compiler import bounds, compile_graph, segments
from ge.compiler.options import CompileOptions, Limits
from ge.engines.base import Engine
from ge.engines.cpu import ENGINE, HALF_WEIGHTS_ENGINE
from ge.errors import ArgumentError, GeError, Status
from ge.frontend import graphs
from ge.frontend.stored import damage_as_model_error, restore_graph
from ge.ir.graph import ComputeGraph
from ge.model import interface
from ge.model.ge_model import GeModel
from ge.model.graph_files import is_graph_file
from ge.model.heap import collection_paused
from ge.ops.host import needs_host
from ge.rt import Driver
from ge.rt.tables import parse_device
from ge.session.arguments import as_path
from ge.session.progress import Progress

if TYPE_CHECKING:
    from ge.frontend.onnx.inputs import ShapeSpec
    from ge.frontend.onnx.template import Template

PASSES = "_passes"  # the model attribute that lists those that ran, unless they were the usual ones


def device_options(driver: Driver, threads: int | None, **others: Any) -> CompileOptions:
    """Options that fit a device, for runs on at most this many of its cores."""
    cores, (streams, tasks) = driver.core_count(), driver.max_streams_and_tasks()
    limits = Limits(streams, driver.get_option("max_events"), tasks)
    cores = min(cores, threads or cores)
    return CompileOptions(device=parse_device(driver.name)[0], cores=cores, limits=limits, **others)


def engine_for(options: CompileOptions) -> Engine:
    if options.device != "cuda":
        return HALF_WEIGHTS_ENGINE if options.half_weights else ENGINE
    from ge.engines import cuda

    return cuda.HALF_ENGINE if options.half_precision else cuda.ENGINE


def build(
    source: object,
    input_shapes: Mapping[str, ShapeSpec],
    options: CompileOptions,
    on_guess: Callable[[Template], None] | None = None,
) -> GeModel:
    return compile_from(lambda: _import(source, input_shapes, on_guess), options)


def lower_again(model: GeModel, options: CompileOptions) -> GeModel:
    """New tasks for a model whose own were made for another device or kernel version."""
    # A stored graph that still rounds was saved to do so.
    passes = options.passes._replace(disabled=options.passes.disabled | {"widen_half_networks"})
    half_weights = model.attrs.get("_weight_dtype") == "float16"
    options = replace(options, passes=passes, half_weights=half_weights)
    with damage_as_model_error():  # an attribute of the wrong type can fail in any stage
        if not model.is_host_program:
            lowered = compile_from(lambda: restore_graph(model), options)
            if interface.ATTRIBUTE in model.attrs:
                lowered.attrs[interface.ATTRIBUTE] = model.attrs[interface.ATTRIBUTE]
            return lowered
        parts = [compile_from(partial(restore_graph, x), options) for x in model.segments]
        host = replace(model, graphs=deepcopy(model.graphs), attrs=dict(model.attrs))
        return segments.join(host, parts)


def _import(
    source: object,
    input_shapes: Mapping[str, ShapeSpec],
    on_guess: Callable[[Template], None] | None,
) -> ComputeGraph:
    if isinstance(source, str | os.PathLike) and is_graph_file(source):
        source = graphs.Graph.load(source)
    if "ge.anf" in sys.modules:  # or else there is no KernelGraph, and no need to import it
        from ge import anf

        source = anf.to_graph(source) if isinstance(source, anf.FuncGraph) else source
    if isinstance(source, graphs.Graph):
        return graphs.lower(source, input_shapes)

    import onnx

    from ge.frontend.onnx import import_model
    from ge.frontend.onnx.template import Template

    if isinstance(source, str | os.PathLike):
        source = as_path(source, "the source")
    elif isinstance(source, bytearray | memoryview):
        source = bytes(source)
    if not isinstance(source, Path | bytes | onnx.ModelProto):
        raise ArgumentError(
            f"the source is of type {type(source).__name__}",
            remedy="pass an .onnx or .air path, an ONNX model or bytes, a Graph or a KernelGraph",
        )
    if on_guess is None:
        return import_model(source, input_shapes)
    return import_model(
        source, input_shapes, on_guess=lambda x: on_guess(Template(x, from_file=True))
    )


def _in_segments(graph: ComputeGraph, whole: segments.Compile) -> GeModel:
    """With the most that each output can hold, which AscendCL programs ask before a run."""
    sizes, shapes = bounds.output_bounds(graph, [{}])
    model = segments.compile_in_segments(graph, whole)
    if any(sizes):
        record = replace(interface.read_interface(model), output_sizes=sizes, output_shapes=shapes)
        interface.write_interface(model, record)
    return model


def compile_from(read_graph: Callable[[], ComputeGraph], options: CompileOptions) -> GeModel:
    engine = engine_for(options)
    try:
        with Progress() as announce, collection_paused():
            announce("read the model")
            graph = read_graph()
            whole = partial(compile_graph, engine=engine, options=options, announce=announce)
            model = _in_segments(graph, whole) if needs_host(graph) else whole(graph)
            graph.clear()
            if options.half_weights:
                model.attrs["_weight_dtype"] = "float16"
            if options.passes.custom or options.passes.disabled:  # for ge.compare
                passes = (*options.passes.custom, *engine.pipeline)
                ran = (name for name, _ in passes if name not in options.passes.disabled)
                model.attrs[PASSES] = ",".join(dict.fromkeys(ran))
            return model
    except MemoryError:
        raise GeError("the compiler ran out of memory", status=Status.OUT_OF_MEMORY) from None
