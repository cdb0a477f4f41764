"""The base class of operators, and their registry.

An operator is one class: its ports, its attributes, its type inference and its NumPy reference.
An instance holds the attributes of one node, and never changes.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeAlias, dataclass_transform

import numpy as np

from ge.errors import IF_SAVED_LATER, GeError, ModelError, ShapeError, UnsupportedError, quote
from ge.ir.dims import Dim, Expr
from ge.ir.types import Array, TensorType

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Dims: TypeAlias = tuple[Dim, ...]

CUSTOM_PREFIX = "custom::"  # of the types of users' operators

_registry: dict[str, type[Op]] = {}
_REQUIRED: Any = object()


def _as_dim(value: Any) -> Dim:
    return value if isinstance(value, Expr) else operator.index(value)


# Attribute values arrive from callers and from files, and take one form by their annotation.
_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "bool": bool,
    "int": operator.index,
    "float": float,
    "str": str,
    "Dim": _as_dim,
    "Ints": lambda values: tuple(map(operator.index, values)),
    "Floats": lambda values: tuple(map(float, values)),
    "Dims": lambda values: tuple(map(_as_dim, values)),
}


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Op:
    """Annotated names are attributes, and the class name is the GE op type."""

    type: ClassVar[str]
    inputs: ClassVar[str] = "x"  # port names; `?` marks an optional port and `*` a repeated one
    pure: ClassVar[bool] = True
    foldable: ClassVar[bool] = True  # `compute` alone gives its result
    mutable: ClassVar[bool] = False
    writes_input: ClassVar[bool] = False  # output 0 is the storage of input 0
    closes_cycle: ClassVar[bool] = False
    rearranges: ClassVar[bool] = False
    _schema: ClassVar[dict[str, tuple[Callable[[Any], Any], Any]]] = {}
    _values: ClassVar[operator.attrgetter[Hashable] | None] = operator.attrgetter("__class__")
    _floats: ClassVar[tuple[str, ...]] = ()  # the names of attributes

    def __init_subclass__(cls, abstract: bool = False) -> None:
        cls.type = cls.__name__
        cls._schema = dict(cls._schema)
        for name, annotation in inspect.get_annotations(cls).items():
            if not str(annotation).startswith("ClassVar"):
                cls.declare(name, annotation, cls.__dict__.get(name, _REQUIRED))
        if not abstract:
            _registry[cls.type] = cls

    @classmethod
    def declare(cls, name: str, annotation: str, default: Any = _REQUIRED) -> None:
        cls._schema[name] = _CONVERTERS.get(annotation, lambda value: value), default
        comparable = cls._values and annotation in _CONVERTERS
        cls._values = operator.attrgetter("__class__", *cls._schema) if comparable else None
        if annotation in ("float", "Floats"):
            cls._floats += (name,)

    def __init__(self, /, **attrs: Any) -> None:
        for name, (convert, default) in self._schema.items():
            value = attrs.pop(name, default)
            if value is _REQUIRED:
                raise ModelError(f"{self.type} needs the attribute {quote(name)}")
            try:
                setattr(self, name, convert(value))
            except (TypeError, ValueError) as error:
                raise ModelError(f"the attribute {quote(name)} is invalid: {error}") from None
        if attrs:
            raise ModelError(f"{self.type} has no attribute {quote(next(iter(attrs)))}")

    @property
    def attrs(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._schema}

    def replace(self, **attrs: Any) -> Self:
        return self.__class__(**(self.attrs | attrs))

    def to_stored(self) -> dict[str, Any]:
        """The attributes as a model file holds them."""
        return self.attrs

    @classmethod
    def from_stored(cls, attrs: Mapping[str, Any]) -> Self:
        """The inverse of `to_stored`. Attributes that are not the operator's own are ignored."""
        return cls(**{name: attrs[name] for name in cls._schema if name in attrs})

    def infer(self, *args: Any, **kwargs: Any) -> TensorType | list[TensorType]:
        """The output types, from a `Checks` and a `TensorType` or None for each port."""
        raise NotImplementedError

    def compute(self, *args: Any, **kwargs: Any) -> Array | list[Array]:
        """The reference result, from an array or None for each port. Inputs are not written."""
        raise UnsupportedError(f"{self.type} cannot be computed on the host")

    def compute_dims(self, *args: Any, **kwargs: Any) -> Array | None:
        """As `compute`, on object arrays of symbolic dims. None if they cannot express it."""
        return None

    def __repr__(self) -> str:
        return f"{self.type}({', '.join(f'{k}={v!r}' for k, v in self.attrs.items())})"


def key_of(op: Op) -> Hashable:
    """Equal only for operators that can stand for each other. One with an array equals no other."""
    if op._values is None:
        return op
    if not op._floats:
        return op._values(op)
    return op._values(op), repr([getattr(op, name) for name in op._floats])  # 0.0 is not -0.0


def registered(op_type: str) -> type[Op] | None:
    return _registry.get(op_type)


def find_op(op_type: str, remedy: str = IF_SAVED_LATER) -> type[Op]:
    if op_type.startswith(CUSTOM_PREFIX) and op_type not in _registry:
        cause = f"the custom op {quote(op_type.removeprefix(CUSTOM_PREFIX))} is not registered"
        raise UnsupportedError(cause, remedy="call ge.register_op for it first")
    if op_type not in _registry:
        raise UnsupportedError(f"the op type {quote(op_type)} is not known", remedy=remedy)
    return _registry[op_type]


def run_reference(op: Op, inputs: Sequence[Array | None]) -> list[Array]:
    """Compute with NumPy. As on a device, overflow and NaN are results and raise no warning."""
    try:
        with np.errstate(all="ignore"):
            results = op.compute(*inputs)
    except GeError:
        raise
    except (ArithmeticError, IndexError, TypeError, ValueError) as error:
        raise ShapeError(str(error)) from error
    return [np.asarray(r) for r in (results if isinstance(results, list) else [results])]
