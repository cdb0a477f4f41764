"""A model in which a run's inputs decide a rank or axes, and which so compiles as it runs."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ge.compiler.options import CompileOptions
from ge.dtypes import from_numpy
from ge.errors import ArgumentError, GeError, ShapeError, Status, UnsupportedError, quote
from ge.frontend.onnx.guesses import REMEDY, Guesses
from ge.frontend.onnx.importer import UndecidedError
from ge.frontend.onnx.template import Template, declared_outputs
from ge.ir import dims
from ge.ir.types import Array, TensorType
from ge.loader.ports import Port
from ge.model.descs import OpDesc, TensorDesc
from ge.rt import Driver
from ge.session.building import compile_from
from ge.session.model import Model, TensorInfo, prepare

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ge.loader import PreparedModel
    from ge.loader.segmented import PreparedSegments

MAX_COMPILES = 8
Sizes = dict[str, int]  # the values of the dynamic dims on which the inputs agree
Guessed = tuple[tuple[dims.Expr, int], ...]


class _Key(NamedTuple):
    """The runs that a compile is for."""

    facts: Hashable
    guessed: Guessed


def _hold(guessed: Guessed, sizes: Sizes) -> bool:
    """As far as the sizes tell."""
    for dim, value in guessed:
        with suppress(KeyError):
            if dims.evaluate(dim, sizes) != value:
                return False
    return True


class LazyModel(Model):
    """Compiles for each run that no earlier compile covers, and keeps the most recent compiles.

    The usual model, if there is one, was compiled without a run. It is the one that is saved.
    """

    def __init__(
        self,
        template: Template,
        options: CompileOptions,
        driver: Driver,
        threads: int | None,
        usual: Model | None = None,
    ) -> None:
        self.inputs = tuple(_describe(*item) for item in template.inputs.items())
        self.outputs = usual.outputs if usual else ()
        self._template: Template | None = template
        self._options, self._driver, self._threads = options, driver, threads
        self._usual, self._guessed = usual, template.guessed
        self._deciding_inputs: frozenset[str] = frozenset()
        self._deciding_dims: frozenset[str] = frozenset()
        self._reason = ""  # why there is no usual model
        self._compiles: OrderedDict[_Key, Model] = OrderedDict()
        self._lock = threading.Lock()  # never held for long, so that a compile delays no other run
        self._compiling = threading.Lock()

    @classmethod
    def undecided(
        cls, refusal: UndecidedError, options: CompileOptions, driver: Driver, threads: int | None
    ) -> LazyModel:
        model = cls(Template(refusal.reading), options, driver, threads)
        model.outputs = tuple(map(TensorInfo._make, declared_outputs(refusal.reading)))
        model._reason = refusal.cause
        model._wait_for(refusal)
        return model

    def run(
        self, inputs: Mapping[str, ArrayLike], out: Mapping[str, Array] | None = None
    ) -> dict[str, Array]:
        if self._usual is None:
            return self._compiled_for(inputs).run(inputs, out)
        model = None
        if self._compiles:
            with suppress(GeError):  # which the usual model words better
                model = self._cached(*self._facts(inputs)[1:])
        if model:
            return model.run(inputs, out)
        try:  # even against its guesses, which may lie in a branch that this run does not take
            return self._usual.run(inputs, out)
        except ShapeError:
            if _hold(self._guessed, self._facts(inputs)[2]):
                raise
        return self._compiled_for(inputs).run(inputs, out)

    def close(self) -> None:
        with self._lock:
            self._template, compiles, self._compiles = None, self._compiles, OrderedDict()
        for model in filter(None, (self._usual, *compiles.values())):
            model.close()

    def __repr__(self) -> str:
        if self._usual:
            return repr(self._usual)
        return f"<ge.Model, compiled for each value of {self._names()}>"

    def _open(self) -> PreparedModel | PreparedSegments:
        if self._usual:
            return self._usual._open()
        self._open_template()
        raise UnsupportedError(
            f"the model is compiled anew for each value of {self._names()}, so there is no one "
            f"model to save or examine. Without those values, {self._reason}",
            remedy="make those inputs initializers of the ONNX model"
            if self._deciding_inputs
            else REMEDY,
        )

    def _for_run(self, inputs: Mapping[str, Any]) -> Model:
        if self._usual is None:
            return self._compiled_for(inputs)
        if not _hold(self._guessed, self._facts(inputs)[2]):
            try:
                self._usual.run(inputs)
            except ShapeError:
                return self._compiled_for(inputs)
        return self._usual

    def _compiled_for(self, inputs: Mapping[str, Any]) -> Model:
        while True:  # a constant may bring the compiler to a node that needs one more
            constants, key, sizes = self._facts(inputs)
            if model := self._cached(key, sizes) or self._compile(constants, key, sizes):
                return model

    def _facts(self, inputs: object) -> tuple[dict[str, Array], Hashable, Sizes]:
        """What a compile may depend on: the deciding inputs, a key for them, and the dims."""
        if not isinstance(inputs, Mapping):
            cause = f"inputs must be a mapping from name to array, not {type(inputs).__name__}"
            raise ArgumentError(cause)
        constants, deciding = {}, self._deciding_inputs
        found: set[tuple[str, int]] = set()
        for name, declared in self._open_template().inputs.items():
            if name not in inputs:
                raise ArgumentError(f"input {quote(name)} is missing")
            value = inputs[name]
            if name in deciding:  # a copy, since the compiled model may keep it
                value = constants[name] = _as_array(name, declared, value).copy()
            elif not isinstance(getattr(value, "shape", None), tuple):
                value = _as_array(name, declared, value)
            found.update(_sizes(name, declared, value.shape))
        sizes = dict(found)
        if len(sizes) < len(found):  # a placeholder for a branch that will not run may differ
            for symbol, _ in found - sizes.items():
                sizes.pop(symbol, None)
        values = tuple((name, x.shape, x.tobytes()) for name, x in constants.items())
        return constants, (values, frozenset(sizes)), sizes

    def _open_template(self) -> Template:
        if (template := self._template) is None:
            raise GeError("the model is closed", status=Status.ACL_ERROR_GE_EXEC_MODEL_ID_INVALID)
        return template

    def _names(self) -> str:
        return ", ".join([*map(quote, sorted(self._deciding_inputs)), *sorted(self._deciding_dims)])

    def _wait_for(self, refusal: UndecidedError) -> None:
        self._deciding_inputs |= refusal.deciding_inputs
        self._deciding_dims |= refusal.deciding_dims

    def _cached(self, facts: Hashable, sizes: Sizes) -> Model | None:
        with self._lock:
            for key in reversed(self._compiles):
                if key.facts == facts and _hold(key.guessed, sizes):
                    self._compiles.move_to_end(key)
                    return self._compiles[key]
        return None

    def _compile(self, constants: Mapping[str, Array], key: Hashable, sizes: Sizes) -> Model | None:
        """None if the run must start over: more inputs decide, or the model has been closed."""
        with self._compiling:
            if model := self._cached(key, sizes):
                return model
            guesses = Guesses(sizes)
            fill = partial(self._open_template().fill, constants, self._deciding_dims, guesses)
            try:
                built = compile_from(fill, self._options)
            except UndecidedError as refusal:
                if unknown := sorted(refusal.deciding_dims - sizes.keys()):
                    raise ShapeError(f"the inputs disagree on the dim {unknown[0]}") from None
                self._wait_for(refusal)
                return None
            model = Model(prepare(built, self._driver), self._threads)
            with self._lock:
                if self._template is not None:
                    self._compiles[_Key(key, tuple(dict.fromkeys(guesses.made)))] = model
                    if len(self._compiles) > MAX_COMPILES:
                        self._compiles.popitem(last=False)  # freed once no run holds it
                    return model
            model.close()
            return None


def _describe(name: str, type: TensorType) -> TensorInfo:
    shape = (dim if isinstance(dim, int) else str(dim) for dim in type.shape)
    return TensorInfo(name, type.dtype, tuple(shape))


def _as_array(name: str, type: TensorType, value: object) -> Array:
    port = Port("input", name, OpDesc(name, "Data"), 0, TensorDesc(from_numpy(type.dtype), ()))
    return port.convert(value)


def _sizes(name: str, type: TensorType, shape: tuple[int, ...]) -> list[tuple[str, int]]:
    pairs = list(zip(type.shape, shape, strict=False))
    if len(shape) != type.rank or any(isinstance(m, int) and m != n for m, n in pairs):
        cause = f"expected shape {type.shape}, but got {tuple(shape)}"
        raise ShapeError(cause, where=f"input {quote(name)}")
    return [(str(dim), int(size)) for dim, size in pairs if not isinstance(dim, int)]
