"""ge.compare: the first tensor at which two ways of running a model part, and why."""

from __future__ import annotations

import bisect
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ge.compiler.options import CompileOptions
from ge.dtypes import ValueKind
from ge.errors import ArgumentError, describe_node, quote
from ge.ir.types import Array
from ge.model.ge_model import GeModel
from ge.rt import open_driver
from ge.session import building
from ge.session.model import Model, TensorInfo, model_for, parts_of, prepare
from ge.session.pass_options import from_keywords
from ge.tools.containers import items_among, length_name, tensors_in
from ge.tools.probes import on_host
from ge.tools.tensors import Found, capture
from ge.tools.text import counted, table, typed

_TOLERANCE = 1e-3
_NARROW_TOLERANCE = 2e-2  # for floats of under 32 bits
_RANDOM = "it is random: two runs of the reference differ too"
_NO_PASS = "no pass causes it: the cause is a kernel, the precision or the weights' type"


class Difference(NamedTuple):
    name: str
    cosine: float
    relative_error: float  # the norm of the difference, over that of the reference
    max_error: float
    departs: bool
    note: str = ""  # what is wrong, where the figures cannot say it


class Comparison(NamedTuple):
    tensors: tuple[Difference, ...]  # in the order of the run
    first: Difference | None  # that departs
    pass_name: str | None  # that made it depart
    explanation: str

    def report(self, everything: bool = False) -> str:
        """What `ge compare` prints: the verdict, after every tensor if they are wanted."""
        head = "tensor", "cosine", "relative error", "max error", ""
        rows = (
            (x.name, f"{x.cosine:.6f}", f"{x.relative_error:.2e}", f"{x.max_error:.2e}", mark)
            for x in self.tensors
            for mark in ["departs" if x.departs else ""]
        )
        lines = [*table(head, rows), ""] if everything else []
        count = counted(len(self.tensors), "tensor")
        shown = self.first or max(self.tensors, key=lambda x: x.relative_error)
        figures = f"cosine {shown.cosine:.6f}, relative error {shown.relative_error:.2e}"
        if self.first:
            departing = sum(x.departs for x in self.tensors)
            lines += [f"{count} compared, {departing:,} departing", f"first: {quote(shown.name)}"]
        else:
            lines += [f"{count} compared, none departing", f"furthest: {quote(shown.name)}"]
        details = filter(None, (figures, shown.note, *self.explanation.splitlines()))
        return "\n".join([*lines, *(f"  {line}" for line in details)])

    def __str__(self) -> str:
        return self.report()


def compare(
    model: Model,
    reference: Any,
    inputs: Mapping[str, Any],
    *,
    tolerance: float | None = None,
    allow_code: bool = False,
) -> Comparison:
    """Run a model beside a reference, and compare every tensor that both have by name.

    The reference is the model's source, which runs unoptimised in NumPy; another Model; saved
    arrays by name; or None, for the model's own stored graph in NumPy.
    """
    given, model = model, model_for(model, inputs)
    ge_model = parts_of(model)[0].ge_model
    if tolerance is not None and not (isinstance(tolerance, int | float) and tolerance >= 0):
        raise ArgumentError(f"the tolerance must be a number from 0 up, not {tolerance!r}")
    inputs = on_host(model, inputs)
    found = _capture(model, inputs)
    # Where the shapes have chosen the compile, the source must be read for the same ones.
    shapes = {
        x.name: np.shape(inputs[x.name]) if model is not given and _is_tensor(x) else x.shape
        for x in model.inputs
        if x.shape is not None
    }
    runner = _NumPyRunner(model, inputs, shapes, allow_code)
    is_source = not isinstance(reference, Model | Mapping | None)
    if is_source:
        wanted = runner.run(reference, 0, found)
    elif isinstance(reference, Mapping):
        wanted = _saved(model, reference, found)
    elif reference is None:
        wanted = runner.run_stored(ge_model, found)
    else:
        wanted = _capture(model_for(reference, inputs), inputs, found)
    if not wanted:
        outputs = ", ".join(quote(info.name) for info in model.outputs)
        raise ArgumentError(f"the reference has none of the model's tensors, such as {outputs}")
    tensors = tuple(measure(x, found[x].array, wanted[x].array, tolerance) for x in wanted)
    first = next((x for x in tensors if x.departs), None)
    if first is None:
        return Comparison(tensors, None, None, "")

    culprit, cause, array = None, "", wanted[first.name].array
    if is_source:
        culprit, cause = runner.blame(reference, first.name, array, tolerance)
    elif reference is None:
        again = runner.run_stored(ge_model, [first.name]).get(first.name)
        is_random = again and measure(first.name, again.array, array, tolerance).departs
        cause = _RANDOM if is_random else _NO_PASS
    lines = _origin(found[first.name]), cause
    return Comparison(tensors, first, culprit, "\n".join(filter(None, lines)))


def _is_tensor(info: TensorInfo) -> bool:
    return info.kind is ValueKind.TENSOR


def _containers(model: Model) -> set[str]:
    return {info.name for info in model.outputs if not _is_tensor(info)}


def _as_tensors(model: Model, values: Mapping[str, Found]) -> dict[str, Found]:
    """An output that is a sequence or optional becomes its length, and then its tensors."""
    tensors, containers = {}, _containers(model)
    for name, found in values.items():
        if name in containers:
            items = tensors_in(name, found.array)
            tensors[length_name(name)] = Found(np.array(len(items)))
            tensors |= {key: Found(item) for key, item in items.items()}
        else:
            tensors[name] = found
    return tensors


def _saved(model: Model, reference: Mapping[str, Any], names: Collection[str]) -> dict[str, Found]:
    """Reads no other entry. A sequence may be a list there, or its items may have entries."""
    values: dict[str, Any] = {}
    for info in model.outputs:
        if info.kind.is_sequence and info.name in reference:
            value = reference[info.name]
            if not isinstance(value, list | tuple | None):
                cause = f"the reference must have a list of arrays, not {type(value).__name__}"
                raise ArgumentError(cause, where=f"output {quote(info.name)}")
            values[info.name] = value if value is None else list(value)
        elif info.kind.is_sequence and (items := items_among(info.name, reference)):
            values[info.name] = [reference[name] for name in items]
        elif info.kind.is_optional and info.name in reference:
            value = reference[info.name]
            values[info.name] = value if value is None else np.asarray(value)
    held = _as_tensors(model, {name: Found(value) for name, value in values.items()})
    return {
        name: Found(np.asarray(held[name].array if name in held else reference[name]))
        for name in names
        if name in held or name in reference
    }


def _capture(
    model: Model, inputs: Mapping[str, Any], names: Collection[str] | None = None
) -> dict[str, Found]:
    wanted = None if names is None else {*names, *_containers(model)}
    tensors = _as_tensors(model, capture(model, inputs, wanted))
    return {name: found for name, found in tensors.items() if names is None or name in names}


def _origin(found: Found) -> str:
    kernel = f", with the kernel {quote(found.kernel)}" if found.kernel else ""
    return f"computed by {describe_node(found.op.name, found.op.type)}{kernel}" if found.op else ""


def measure(name: str, found: Array, wanted: Array, tolerance: float | None) -> Difference:
    """Floats may differ by the tolerance. Integers, infinities and NaNs must be equal."""
    if found.shape != wanted.shape or wanted.dtype.kind in "OSUMm" or wanted.dtype.type is np.void:
        ours, theirs = (typed(array.dtype, array.shape) for array in (found, wanted))
        note = f"it is {ours}, but the reference is {theirs}"
        return Difference(name, math.nan, math.inf, math.inf, True, note)
    wide = np.complex128 if "c" in (found.dtype.kind, wanted.dtype.kind) else np.float64
    with np.errstate(all="ignore"):
        a, b = found.astype(wide).ravel(), wanted.astype(wide).ravel()
        finite = np.isfinite(a) & np.isfinite(b)
        odd = np.count_nonzero(~finite & (a != b) & ~(np.isnan(a) & np.isnan(b)))
        a, b = a[finite], b[finite]
        scale = float(max(np.abs(a).max(initial=0), np.abs(b).max(initial=0))) or 1.0
        a, b = a / scale, b / scale  # so that no square overflows
        norm_a, norm_b, distance = (float(np.linalg.norm(x)) for x in (a, b, a - b))
        largest = float(np.abs(a - b).max(initial=0)) * scale
        aligned = float(np.vdot(a, b).real)
    cosine = min(aligned / norm_a / norm_b, 1.0) if norm_a and norm_b else float(norm_a == norm_b)
    error = distance / norm_b if norm_b else largest  # against zeros, the error is absolute
    if odd:
        note = f"{odd:,} of its elements differ in being infinite or NaN"
        return Difference(name, cosine, math.inf, math.inf, True, note)
    if found.dtype.name.startswith(("bool", "int", "uint")):
        return Difference(name, cosine, error, largest, not np.array_equal(found, wanted))
    if tolerance is None:
        is_narrow = min(found.dtype.itemsize, wanted.dtype.itemsize) < 4
        tolerance = _NARROW_TOLERANCE if is_narrow else _TOLERANCE
    return Difference(name, cosine, error, largest, error > tolerance)


class _NumPyRunner:
    """Runs graphs on the operators' NumPy references, after only some of the model's passes."""

    def __init__(
        self, model: Model, inputs: Mapping[str, Any], shapes: Mapping[str, Any], allow_code: bool
    ) -> None:
        self._inputs, self._allow_code, self._driver = inputs, allow_code, open_driver("cpu")
        self._shapes = shapes
        prepared = parts_of(model)[0]
        self._device = "cuda" if prepared.driver.is_cuda else "cpu"
        engine = building.engine_for(CompileOptions(device=self._device))
        usual = [name for name, _ in engine.pipeline]
        self._known = list(dict.fromkeys([*(name for name, _ in from_keywords().custom), *usual]))
        listed = prepared.ge_model.attrs.get(building.PASSES)
        ran = listed.split(",") if isinstance(listed, str) else usual
        self._passes = [name for name in self._known if name in ran]

    def options(self, pass_count: int) -> CompileOptions:
        passes = from_keywords(set(self._known).difference(self._passes[:pass_count]))
        options = building.device_options(self._driver, 1, passes=passes, reference_kernels=True)
        return replace(options, device=self._device)

    def open(self, ge_model: GeModel) -> Model:
        return Model(prepare(ge_model, self._driver, allow_code=self._allow_code), 1)

    def run(self, source: object, pass_count: int, names: Collection[str]) -> dict[str, Found]:
        with self.open(building.build(source, self._shapes, self.options(pass_count))) as model:
            return _capture(model, self._inputs, names)

    def run_stored(self, ge_model: GeModel, names: Collection[str]) -> dict[str, Found]:
        with self.open(building.lower_again(ge_model, self.options(0))) as model:
            return _capture(model, self._inputs, names)

    def blame(
        self, source: object, name: str, wanted: Array, tolerance: float | None
    ) -> tuple[str | None, str]:
        """The pass at fault and a verdict, by bisection. No kernel takes part, to mislead it."""

        def departs(pass_count: int) -> bool:
            found = self.run(source, pass_count, [name]).get(name)
            return bool(found and measure(name, found.array, wanted, tolerance).departs)

        if departs(0):
            return None, _RANDOM
        if not departs(len(self._passes)):
            return None, _NO_PASS
        culprit = self._passes[bisect.bisect(range(1, len(self._passes)), False, key=departs)]
        return culprit, f"the pass {quote(culprit)} causes it"
