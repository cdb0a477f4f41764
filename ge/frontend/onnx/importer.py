"""From an ONNX model to a ComputeGraph."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx

from ge.errors import GeError, ModelError, UnsupportedError, quote
from ge.frontend.onnx import inputs, nodes, reader
from ge.frontend.onnx.converter import OnnxBuilder
from ge.frontend.onnx.guesses import REMEDY, Guesses
from ge.frontend.onnx.ratios import Caution
from ge.frontend.onnx.reader import text
from ge.frontend.onnx.scope import Reading, Scope
from ge.ir.graph import ComputeGraph
from ge.ir.types import Array
from ge.model.ge_model import IN_SUBGRAPHS
from ge.ops.control import parameters
from ge.ops.host import needs_host
from ge.ops.sequences import is_sequence
from ge.ops.structure import NetOutput


class UndecidedError(UnsupportedError):
    """Only the values of some inputs or dims are lacking. `ge.compile` then waits for a run."""

    deciding_inputs: frozenset[str]
    reading: Reading

    def __reduce__(self) -> tuple[Any, ...]:
        return UnsupportedError(self.cause, where=self.where, remedy=self.remedy).__reduce__()


def import_model(
    source: Path | bytes | onnx.ModelProto,
    input_shapes: Mapping[str, inputs.ShapeSpec],
    path: Path | None = None,  # where a model in memory came from, for its external data
    on_guess: Callable[[Reading], None] | None = None,  # if other dims would give another graph
) -> ComputeGraph:
    path = source if isinstance(source, Path) else path
    model = read_model(source, path)
    try:
        reading, graph = _convert_somehow(model, path, input_shapes)
    except RecursionError:
        cause = "its functions or subgraphs nest too deeply"
        raise ModelError(cause, where=_describe(path)) from None
    if reading.guesses.count and on_guess:
        on_guess(reading)
    return graph


def _convert_somehow(
    model: onnx.ModelProto, path: Path | None, input_shapes: Mapping[str, inputs.ShapeSpec]
) -> tuple[Reading, ComputeGraph]:
    def fit(guesses: Guesses) -> tuple[Reading, ComputeGraph]:
        def attempt() -> tuple[Reading, ComputeGraph]:
            reading = Reading(model, path, guesses)
            return reading, convert(reading, input_shapes, {})

        return guesses.until_it_fits(attempt).result

    # Sizes that were left to the run may be needed sooner, or may settle a rank.
    cautious, bold = Guesses(), Guesses(caution=Caution(is_on=False))
    try:
        result = fit(cautious)
    except GeError:
        if cautious.caution.has_mattered:
            with suppress(GeError):
                return fit(bold)
        raise
    if cautious.caution.has_mattered and cautious.bets:
        with suppress(GeError):
            followed = fit(bold)
            if len(bold.bets) < len(cautious.bets):
                return followed
    return result


def read_model(source: Path | bytes | onnx.ModelProto, path: Path | None) -> onnx.ModelProto:
    where = _describe(path)
    if isinstance(source, Path):
        source = reader.read_file(source)
    model = reader.parse_model(source, where) if isinstance(source, bytes) else source
    if not model.HasField("graph") or not model.opset_import:
        missing = "opset" if model.HasField("graph") else "graph"
        raise ModelError(f"it has no {missing}: it is truncated, or not an ONNX model", where=where)
    return model


def _describe(path: Path | None) -> str:
    return f"file {quote(path)}" if path else "the model"


def convert(
    reading: Reading, input_shapes: Mapping[str, inputs.ShapeSpec], constants: Mapping[str, Array]
) -> ComputeGraph:
    """`constants` holds the values of the inputs that decide ranks or axes."""
    source = reading.model.graph
    builder = OnnxBuilder(ComputeGraph(text(source.name)), guesses=reading.guesses)
    scope = Scope(reading, builder, nodes.opset_versions(reading.model.opset_import))
    scope.add_initializers(source)
    infos = {text(i.name): i for i in source.input if text(i.name) not in scope.values}
    types = reading.input_types
    for index, (name, shape) in enumerate(inputs.input_shapes(infos, input_shapes).items()):
        try:
            types[name] = inputs.value_type(infos[name], shape)
            scope.values[name] = builder.data(name, index, types[name])
        except UnsupportedError as error:
            scope.refuse(f"input {quote(name)}", error)
            scope.values[name] = None
        except ModelError as error:
            raise error.at(f"input {quote(name)}") from None
    reading.guesses.input_dims |= builder.symbols
    for name, array in constants.items():
        builder.name = name
        scope.values[name] = builder.const(array)
    scope.add_nodes(source.node)
    if reading.refusals:
        raise _refusal(reading, reading.deciding_inputs & types.keys() - constants.keys())
    names = tuple(text(output.name) for output in source.output)
    if not names:
        raise ModelError("the graph has no outputs")
    builder.name = "Node_Output"
    results = scope.results(names)
    if needs_host(builder.graph):
        for value in parameters(builder.graph).values():
            if value.uses and value not in reading.read_at_top:
                value.producer.attrs[IN_SUBGRAPHS] = True
    reading.read_at_top.clear()
    builder.drop_unused_sequences(results)
    builder.node(NetOutput(names=names), results)
    return builder.graph


def _refusal(reading: Reading, deciding: set[str]) -> UnsupportedError:
    """One error that lists every node that cannot be compiled."""
    count = len(reading.refusals)
    title = "1 node is" if count == 1 else f"{count} nodes are"
    cause = "\n  ".join([f"{title} not supported:", *reading.refusals])
    if any(is_sequence(reading.input_types[name]) for name in deciding):
        return UnsupportedError(cause, remedy="give a tensor for an input that decides a rank")
    if not (deciding or reading.deciding_dims) or reading.refusals.keys() - reading.curable:
        return UnsupportedError(cause, remedy="ge.register_op can supply a missing op")
    remedy = "make an input that decides a rank or axes constant" if deciding else REMEDY
    error = UndecidedError(cause, remedy=remedy)
    error.deciding_inputs, error.reading = frozenset(deciding), reading
    return error
