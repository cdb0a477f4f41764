"""Intermediate tensors by their source names, copied out while a model's own tasks run."""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ge.dtypes import ValueKind
from ge.errors import ArgumentError, ModelError, UnsupportedError, describe_node, quote
from ge.loader.dump import Dump, DumpedTensor
from ge.loader.host_program import Action, Array, Segments
from ge.model.descs import CONTAINER, Edge, OpDesc
from ge.model.ge_model import DATA_TYPES, GeModel
from ge.model.source_names import RESHAPE, StoredAlias, read_source_names
from ge.ops import reference_kernel
from ge.session.model import Model, model_for, parts_of
from ge.tools.ops import all_ops, fusions, kernel_name, op_index, sources_of
from ge.tools.probes import Arrays, Probe, ProbedModel, on_host, probed, task_lists

_NOT_COMPUTED = {*DATA_TYPES, "Const", "Segment"}


class Found(NamedTuple):
    array: Array
    op: OpDesc | None = None  # that computed it
    kernel: str = ""


def intermediates(
    model: Model, inputs: Mapping[str, Any], names: Iterable[str] | None = None
) -> Arrays:
    """Run a model once, and return tensors by their names in its source, in the source's layout.

    Without `names`, these are all that the run computes and optimisation has kept.
    """
    model = model_for(model, inputs)
    inputs = on_host(model, inputs)
    if names is None:
        return {name: found.array for name, found in capture(model, inputs).items()}
    wanted = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    if not all(isinstance(name, str) for name in wanted):
        raise ArgumentError("names must be a list of tensor names")
    ge_model = parts_of(model)[0].ge_model
    given = {info.name: info.dtype for info in model.inputs if info.kind is ValueKind.TENSOR}
    known = {*given, *(info.name for info in model.outputs), *kept_tensors(ge_model)}
    for name in wanted:
        if name not in known:
            raise _missing(ge_model, name, known)
    arrays = {name: found.array for name, found in capture(model, inputs, set(wanted)).items()}
    arrays |= {name: np.array(inputs[name], given[name]) for name in wanted if name in given}
    for name in wanted:
        if name not in arrays:
            cause = "this run did not compute it, or only passed it between branches and loops"
            raise UnsupportedError(cause, where=f"tensor {quote(name)}")
    return {name: arrays[name] for name in wanted}


def capture(
    model: Model, inputs: Mapping[str, Any], names: Collection[str] | None = None
) -> dict[str, Found]:
    """Those of the names that a run computes, in the order in which it does."""
    probe = _Capture(parts_of(model)[0].ge_model, names)
    with probed(model, probe) as run:
        outputs = run(inputs)
    for name, array in outputs.items():
        if names is None or name in names:
            probe.found[name] = probe.found.get(name, Found(array))._replace(array=array)
    return probe.found


def kept_tensors(model: GeModel) -> list[str]:
    parts = [model, *model.segments]
    return list(dict.fromkeys(place.name for part in parts for place in _places(part)))


def removed_tensors(model: GeModel) -> dict[str, str | None]:
    """Each with its node in the source, or with None if it is a constant."""
    kept = set(kept_tensors(model))
    tables = (read_source_names(part).removed for part in task_lists(model))
    return {name: node for table in tables for name, node in table.items() if name not in kept}


def _places(model: GeModel) -> Iterator[StoredAlias]:
    aliases = defaultdict(list)
    for alias in read_source_names(model).aliases:
        aliases[alias.op].append(alias)
    for op in sorted(all_ops(model).values(), key=lambda op: op.id):
        if op.type not in _NOT_COMPUTED:
            for port, desc in enumerate(op.output_descs):
                if desc.name and CONTAINER not in desc.attrs:
                    yield StoredAlias(desc.name, op.id, port)
        yield from aliases[op.id]


def _missing(model: GeModel, name: str, known: Collection[str]) -> Exception:
    where, removed = f"tensor {quote(name)}", removed_tensors(model)
    if name not in removed:
        close = difflib.get_close_matches(name, known)
        return ArgumentError(
            "the model holds no tensor of this name",
            where=where,
            remedy=f"did you mean {' or '.join(map(quote, close))}?"
            if close
            else "`ge inspect --tensors` lists the names",
        )
    if (node := removed[name]) is None:
        return UnsupportedError("it is a constant, or follows from shapes alone", where=where)
    cause = "optimisation removed it, as nothing needs it in this form"
    for op in fusions(op for part in task_lists(model) for op in all_ops(part).values()):
        if node in sources_of(op):
            cause = f"fusion removed it: its node is now part of {describe_node(op.name, op.type)}"
    remedy = "make it an output of the source, or compile with disabled_passes"
    return UnsupportedError(cause, where=where, remedy=remedy)


class _Capture(Probe):
    def __init__(self, model: GeModel, names: Collection[str] | None) -> None:
        self.found: dict[str, Found] = {}
        self._readers = [_Reader(part, names) for part in task_lists(model)]
        self._on_host = defaultdict(list)
        for place in _places(model) if model.is_host_program else ():
            if names is None or place.name in names:
                self._on_host[place.op].append(place)

    def dump(self, part: int) -> Dump | None:
        return self._readers[part].dump()

    def ran(self, instance: ProbedModel, inputs: Mapping[str, Any], outputs: Arrays) -> None:
        try:
            self.found.update(self._readers[instance.part].collect(instance, inputs, outputs))
        except (LookupError, TypeError, ValueError) as error:
            raise ModelError(f"the names of the model's tensors are damaged ({error!r})") from error

    def wrap(self, op: OpDesc, action: Action) -> Action:
        def step(segments: Segments, arrays: list[Any]) -> list[Array]:
            results = action(segments, arrays)
            for place in self._on_host[op.id]:
                self.found[place.name] = Found(np.array(results[place.port]), op)
            return results

        return step


class _Reader:
    """Gets tensors out of one task list.

    A kernel's result is copied when it ends. Views, branches and loops have no kernel, so their
    results are copied when a kernel starts to read them; a view that none reads is computed.
    """

    def __init__(self, model: GeModel, names: Collection[str] | None) -> None:
        self._model, self._ops = model, all_ops(model)
        self._places = [place for place in _places(model) if names is None or place.name in names]
        self._kernels = {
            index: kernel
            for task in model.tasks
            if (index := op_index(task)) in self._ops
            and (kernel := kernel_name(task, self._ops[index]))
        }
        self._taps: dict[tuple[int, str, int], list[Edge]] = defaultdict(list)
        self._views: set[int] = set()
        self._arrays: dict[Edge, Array] = {}
        self._plan([Edge(place.op, place.port) for place in self._places])

    def _plan(self, pending: list[Edge]) -> None:
        readers: dict[Edge, tuple[int, str, int]] = {}
        for op in reversed(self._ops.values()):
            for port, edge in enumerate(op.inputs):
                if op.id in self._kernels:
                    readers[edge] = op.id, "input", port
                elif op.type == RESHAPE and Edge(op.id, 0) in readers:
                    readers.setdefault(edge, readers[Edge(op.id, 0)])
        while pending:
            edge = pending.pop()
            if edge.producer in self._kernels:
                self._taps[edge.producer, "output", edge.port].append(edge)
            elif edge in readers:
                self._taps[readers[edge]].append(edge)
            elif (view := self._ops.get(edge.producer)) and view.attrs.get("_no_task"):
                pending += () if view.id in self._views else view.inputs
                self._views.add(view.id)

    def dump(self) -> Dump | None:
        names = {self._ops[op].name for op, _, _ in self._taps}
        inputs = any(role == "input" for _, role, _ in self._taps)
        return Dump(self._take, names, inputs=inputs) if names else None

    def _take(self, tensor: DumpedTensor) -> None:
        for edge in self._taps.get((tensor.op.id, tensor.role, tensor.port), ()):
            self._arrays[edge] = tensor.array

    def collect(
        self, instance: ProbedModel, inputs: Mapping[str, Any], outputs: Arrays
    ) -> Iterator[tuple[str, Found]]:
        assert instance.prepared
        arrays, self._arrays = self._arrays, {}
        for port in instance.prepared.ports.inputs:
            arrays[Edge(port.op.id, port.index)] = np.asarray(inputs[port.name], port.dtype)
        for port in instance.prepared.ports.outputs:
            arrays[port.op.inputs[port.index]] = outputs[port.name]
        for edge, array in arrays.items():
            shape = self._ops[edge.producer].output_descs[edge.port].shape
            arrays[edge] = array.reshape([*map(instance.size, shape)])
        for view in (self._ops[index] for index in sorted(self._views)):
            if all(edge in arrays for edge in view.inputs):
                attrs = {
                    name: [*map(instance.size, value)] if isinstance(value, list) else value
                    for name, value in view.attrs.items()
                }
                compute = reference_kernel(view.type, attrs)
                (arrays[Edge(view.id, 0)],) = compute([arrays[edge] for edge in view.inputs])
        for name, op, index, moves in self._places:
            if (edge := Edge(op, index)) in arrays:
                array = arrays[edge]
                for kind, sizes in moves:
                    numbers = [*map(instance.size, sizes)]
                    array = array.reshape(numbers) if kind == RESHAPE else array.transpose(numbers)
                yield name, Found(array.copy(), self._ops[op], self._kernels.get(op, ""))
