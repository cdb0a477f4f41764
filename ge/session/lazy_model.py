"""A model in which the values of inputs decide a rank or axes, and which compiles as it runs."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from ge.compiler.options import CompileOptions
from ge.dtypes import from_numpy
from ge.errors import ArgumentError, GeError, ShapeError, Status, UnsupportedError, quote
from ge.frontend.onnx.importer import UndecidedError
from ge.frontend.onnx.template import Template
from ge.ir.types import Array, TensorType
from ge.loader.ports import Port
from ge.model.descs import OpDesc, TensorDesc
from ge.rt import Driver
from ge.session.building import compile_from
from ge.session.model import Model, TensorInfo, prepare

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MAX_COMPILES = 8


class LazyModel(Model):
    """Compiles for each set of the deciding inputs' values, and keeps the most recent compiles."""

    def __init__(
        self, refusal: UndecidedError, options: CompileOptions, driver: Driver, threads: int | None
    ) -> None:
        template = Template(refusal)
        self.inputs = tuple(_describe(*item) for item in template.inputs.items())
        self.outputs = tuple(map(TensorInfo._make, template.outputs))
        self._template: Template | None = template
        self._options, self._driver, self._threads = options, driver, threads
        self._deciding, self._reason = refusal.deciding_inputs, refusal.cause
        self._compiles: OrderedDict[Hashable, Model] = OrderedDict()
        self._lock = threading.Lock()  # never held for long, so that a compile delays no other run
        self._compiling = threading.Lock()

    def run(
        self, inputs: Mapping[str, ArrayLike], out: Mapping[str, Array] | None = None
    ) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            cause = f"inputs must be a mapping from name to array, not {type(inputs).__name__}"
            raise ArgumentError(cause)
        while True:  # a constant may bring the compiler to a node that needs one more
            template, deciding = self._open_template(), self._deciding
            constants = {
                name: _constant(name, type, inputs)
                for name, type in template.inputs.items()
                if name in deciding
            }
            key = tuple((name, x.shape, x.tobytes()) for name, x in constants.items())
            if model := self._cached(key) or self._compile(template, key, constants):
                return model.run(inputs, out)

    def close(self) -> None:
        with self._lock:
            self._template, compiles, self._compiles = None, self._compiles, OrderedDict()
        for model in compiles.values():
            model.close()

    def __repr__(self) -> str:
        return f"<ge.Model, compiled for each value of {self._names()}>"

    def _open(self) -> NoReturn:
        self._open_template()
        raise UnsupportedError(
            f"the model is compiled anew for each value of {self._names()}, so there is no one "
            f"model to save or examine. Without those values, {self._reason}",
            remedy="make those inputs initializers of the ONNX model",
        )

    def _open_template(self) -> Template:
        if (template := self._template) is None:
            raise GeError("the model is closed", status=Status.ACL_ERROR_GE_EXEC_MODEL_ID_INVALID)
        return template

    def _names(self) -> str:
        return ", ".join(map(quote, sorted(self._deciding)))

    def _cached(self, key: Hashable) -> Model | None:
        with self._lock:
            if model := self._compiles.get(key):
                self._compiles.move_to_end(key)
            return model

    def _compile(
        self, template: Template, key: Hashable, constants: Mapping[str, Array]
    ) -> Model | None:
        """None if the run must start over: more inputs decide, or the model has been closed."""
        with self._compiling:
            if model := self._cached(key):
                return model
            try:
                built = compile_from(partial(template.fill, constants), self._options)
            except UndecidedError as refusal:
                self._deciding |= refusal.deciding_inputs
                return None
            model = Model(prepare(built, self._driver), self._threads)
            with self._lock:
                if self._template is not None:
                    self._compiles[key] = model
                    if len(self._compiles) > MAX_COMPILES:
                        self._compiles.popitem(last=False)  # freed once no run holds it
                    return model
            model.close()
            return None


def _describe(name: str, type: TensorType) -> TensorInfo:
    shape = (dim if isinstance(dim, int) else str(dim) for dim in type.shape)
    return TensorInfo(name, type.dtype, tuple(shape))


def _constant(name: str, type: TensorType, inputs: Mapping[str, Any]) -> Array:
    """A copy, since the compiled model may keep it."""
    if name not in inputs:
        raise ArgumentError(f"input {quote(name)} is missing")
    port = Port("input", name, OpDesc(name, "Data"), 0, TensorDesc(from_numpy(type.dtype), ()))
    array = port.convert(inputs[name])
    sizes = zip(type.shape, array.shape, strict=False)
    if array.ndim != type.rank or any(isinstance(m, int) and m != n for m, n in sizes):
        raise ShapeError(f"expected shape {type.shape}, but got {array.shape}", where=port.where)
    return array.copy()
