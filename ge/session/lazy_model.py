"""A model in which a run's inputs decide a rank or axes, and which so compiles as it runs."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ge.compiler.options import CompileOptions
from ge.dtypes import from_numpy
from ge.errors import ArgumentError, GeError, ShapeError, Status, UnsupportedError, quote
from ge.frontend.onnx.guesses import REMEDY, Bet, Guesses, Outcomes, Site
from ge.frontend.onnx.importer import UndecidedError
from ge.frontend.onnx.template import Template, declared_outputs
from ge.ir import dims
from ge.ir.types import Array, TensorType
from ge.loader.ports import Port
from ge.model.descs import OpDesc, TensorDesc
from ge.ops.sequences import VARYING, element_dtype, has_rank, is_sequence, kind_of
from ge.rt import Driver
from ge.session.building import compile_from
from ge.session.model import Model, TensorInfo, prepare

if TYPE_CHECKING:
    from ge.loader import PreparedModel
    from ge.loader.segmented import PreparedSegments

MAX_COMPILES = 8
Sizes = dict[str, int]  # the values of the dynamic dims on which the inputs agree


class _Compile(NamedTuple):
    model: Model
    facts: Hashable  # of the run that it was made for
    guessed: tuple[tuple[dims.Expr, int], ...]
    bets: tuple[Bet, ...]

    @classmethod
    def of(cls, model: Model, facts: Hashable, guesses: Guesses) -> _Compile:
        return cls(model, facts, (*dict.fromkeys(guesses.made),), (*dict.fromkeys(guesses.bets),))

    def lessons(self, error: ShapeError) -> dict[Site, bool]:
        """The outcomes of a bet that a run has lost, and of those like it."""
        lost = {(bet.dim, bet.value) for bet in self.bets if bet.is_lost_in(error)}
        return {bet.site: not bet.value for bet in self.bets if (bet.dim, bet.value) in lost}

    def suits(self, sizes: Sizes) -> bool:
        """As far as the sizes tell."""
        for dim, value in self.guessed:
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
        self._usual = _Compile.of(usual, None, template.guesses) if usual else None
        self._deciding_inputs: frozenset[str] = frozenset()
        self._deciding_dims: frozenset[str] = frozenset()
        self._reason = ""  # why there is no usual model
        self._compiles: list[_Compile] = []  # the latest to be used comes last
        self._lock = threading.Lock()  # never held for long, so that a compile delays no other run
        self._compiling = threading.Lock()

    @classmethod
    def undecided(
        cls, refusal: UndecidedError, options: CompileOptions, driver: Driver, threads: int | None
    ) -> LazyModel:
        model = cls(Template(refusal.reading), options, driver, threads)
        model.outputs = tuple(TensorInfo.of(*x) for x in declared_outputs(refusal.reading))
        model._reason = refusal.cause
        model._wait_for(refusal)
        return model

    def run(
        self, inputs: Mapping[str, Any], out: Mapping[str, Array] | None = None
    ) -> dict[str, Any]:
        return self._run(inputs, out)[1]

    def close(self) -> None:
        with self._lock:
            self._template, compiles, self._compiles = None, self._compiles, []
        for compiled in filter(None, (self._usual, *compiles)):
            compiled.model.close()

    def __repr__(self) -> str:
        if self._usual:
            return repr(self._usual.model)
        return f"<ge.Model, compiled for each value of {self._names()}>"

    def _open(self) -> PreparedModel | PreparedSegments:
        if self._usual:
            return self._usual.model._open()
        self._open_template()
        raise UnsupportedError(
            f"the model is compiled anew for each value of {self._names()}, so there is no one "
            f"model to save or examine. Without those values, {self._reason}",
            remedy="make those inputs initializers of the ONNX model"
            if self._deciding_inputs
            else REMEDY,
        )

    def _for_run(self, inputs: Mapping[str, Any]) -> Model:
        if self._usual and not self._usual.bets and self._suits(self._usual, inputs):
            return self._usual.model
        return self._run(inputs, None)[0]

    def _run(
        self, inputs: Mapping[str, Any], out: Mapping[str, Array] | None
    ) -> tuple[Model, dict[str, Array]]:
        outcomes: dict[Site, bool] = {}
        compiled = self._first_choice(inputs)
        while True:
            try:
                return compiled.model, compiled.model.run(inputs, out)
            except ShapeError as error:
                if lessons := compiled.lessons(error):
                    if not lessons.keys().isdisjoint(outcomes):  # the turns of a loop disagree
                        raise
                    outcomes |= lessons
                elif compiled is not self._usual or self._suits(compiled, inputs):
                    raise
            compiled = self._compiled_for(inputs, outcomes)

    def _suits(self, compiled: _Compile, inputs: Mapping[str, Any]) -> bool:
        with suppress(ArgumentError, ShapeError):  # which the model words better
            return compiled.suits(self._facts(inputs, {})[2])
        return True

    def _first_choice(self, inputs: Mapping[str, Any]) -> _Compile:
        """The usual model's guesses may lie in a branch that the run does not take."""
        if self._usual is None:
            return self._compiled_for(inputs, {})
        if self._compiles:
            with suppress(GeError):  # which the usual model words better
                return self._cached(*self._facts(inputs, {})[1:]) or self._usual
        return self._usual

    def _compiled_for(self, inputs: Mapping[str, Any], outcomes: Outcomes) -> _Compile:
        while True:  # a constant may bring the compiler to a node that needs one more
            constants, facts, sizes = self._facts(inputs, outcomes)
            if compiled := self._cached(facts, sizes):
                return compiled
            if compiled := self._compile(constants, facts, sizes, outcomes):
                return compiled

    def _facts(
        self, inputs: object, outcomes: Outcomes
    ) -> tuple[dict[str, Array], Hashable, Sizes]:
        """The deciding inputs, a key for all that a compile must match exactly, and the dims."""
        if not isinstance(inputs, Mapping):
            cause = f"inputs must be a mapping from name to array, not {type(inputs).__name__}"
            raise ArgumentError(cause)
        constants, deciding = {}, self._deciding_inputs
        found: set[tuple[str, int]] = set()
        for name, declared in self._open_template().inputs.items():
            if is_sequence(declared):  # or optional. Neither decides anything, nor names a dim.
                continue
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
        return constants, (values, frozenset(sizes), frozenset(outcomes.items())), sizes

    def _open_template(self) -> Template:
        if (template := self._template) is None:
            raise GeError("the model is closed", status=Status.ACL_ERROR_GE_EXEC_MODEL_ID_INVALID)
        return template

    def _names(self) -> str:
        return ", ".join([*map(quote, sorted(self._deciding_inputs)), *sorted(self._deciding_dims)])

    def _wait_for(self, refusal: UndecidedError) -> None:
        self._deciding_inputs |= refusal.deciding_inputs
        self._deciding_dims |= refusal.reading.deciding_dims

    def _cached(self, facts: Hashable, sizes: Sizes) -> _Compile | None:
        with self._lock:
            for index, compiled in enumerate(self._compiles):
                if compiled.facts == facts and compiled.suits(sizes):
                    self._compiles.append(self._compiles.pop(index))
                    return compiled
        return None

    def _compile(
        self,
        constants: Mapping[str, Array],
        facts: Hashable,
        sizes: Sizes,
        outcomes: Outcomes,
    ) -> _Compile | None:
        """None if the run must start over: more inputs decide, or the model has been closed."""
        with self._compiling:
            if compiled := self._cached(facts, sizes):
                return compiled
            template = self._open_template()
            guesses = template.guesses.for_run(sizes, outcomes)
            try:
                fill = partial(template.fill, constants, self._deciding_dims, guesses)
                built = compile_from(fill, self._options)
            except UndecidedError as refusal:
                if unknown := sorted(refusal.reading.deciding_dims - sizes.keys()):
                    raise ShapeError(f"the inputs disagree on the dim {unknown[0]}") from None
                self._wait_for(refusal)
                return None
            model = Model(prepare(built, self._driver), self._threads)
            with self._lock:
                if self._template is not None:
                    self._compiles.append(_Compile.of(model, facts, guesses))
                    del self._compiles[:-MAX_COMPILES]  # freed once no run holds them
                    return self._compiles[-1]
            model.close()
            return None


def _describe(name: str, type: TensorType) -> TensorInfo:
    shape = (None if n == VARYING else n if isinstance(n, int) else str(n) for n in type.shape)
    known = tuple(shape) if has_rank(type) else None
    return TensorInfo.of(name, element_dtype(type), known, kind_of(type))


def _as_array(name: str, type: TensorType, value: object) -> Array:
    port = Port("input", name, OpDesc(name, "Data"), 0, TensorDesc(from_numpy(type.dtype), ()))
    return port.convert(value)


def _sizes(name: str, type: TensorType, shape: tuple[int, ...]) -> list[tuple[str, int]]:
    pairs = list(zip(type.shape, shape, strict=False))
    if len(shape) != type.rank or any(isinstance(m, int) and m != n for m, n in pairs):
        cause = f"expected shape {type.shape}, but got {tuple(shape)}"
        raise ShapeError(cause, where=f"input {quote(name)}")
    return [(str(dim), int(size)) for dim, size in pairs if not isinstance(dim, int)]
