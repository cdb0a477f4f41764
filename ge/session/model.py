"""Model: a compiled graph that any number of threads can run."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

from ge.dtypes import ValueKind, to_numpy
from ge.errors import ArgumentError, GeError, ModelError, Status, UnsupportedError, quote
from ge.loader import DavinciModel, PreparedModel
from ge.model import om
from ge.model.descs import UNKNOWN_DIM, UNKNOWN_RANK
from ge.model.shapes import Opcode, Reg, Size
from ge.session.arguments import as_path

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from ge.loader.segmented import PreparedSegments, SegmentedModel
    from ge.model.descs import TensorDesc
    from ge.model.ge_model import GeModel
    from ge.rt import Driver


class _Fields(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...]


class TensorInfo(_Fields):
    """An input or output. A dynamic dim is its name, or None if it is computed in the run.

    A sequence or an optional value has the dtype and the shape of the tensors within.
    """

    kind = ValueKind.TENSOR  # no field, since callers unpack the other three

    @classmethod
    def of(cls, name: str, dtype: Any, shape: Any, kind: ValueKind) -> Self:
        """The dtype and the shape may each be None, for unknown."""
        info = cls(name, dtype, shape)
        info.kind = kind
        return info

    def _replace(self, **changes: Any) -> Self:
        kind = ValueKind(changes.pop("kind", self.kind))
        name, dtype, shape = super()._replace(**changes)
        return self.of(name, dtype, shape, kind)

    __replace__ = _replace

    def __eq__(self, other: object) -> bool:
        if isinstance(other, TensorInfo) and other.kind is not self.kind:
            return False
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = _Fields.__hash__

    def __repr__(self) -> str:
        kind = "" if self.kind is ValueKind.TENSOR else f", kind={self.kind.value!r}"
        return f"{super().__repr__()[:-1]}{kind})"


def _describe(desc: TensorDesc, model: GeModel) -> TensorInfo:
    def dim(size: Size) -> int | str | None:
        if not isinstance(size, Reg):
            return None if size == UNKNOWN_DIM else size
        opcode, index, _ = model.shapes.instructions[size.index]
        return model.shapes.symbols[index] if opcode == Opcode.SYMBOL else None

    where = f"tensor {quote(desc.name)}"
    try:
        shape = None if tuple(desc.shape) == UNKNOWN_RANK else tuple(map(dim, desc.shape))
        return TensorInfo.of(desc.name, to_numpy(desc.dtype), shape, model.kind_of(desc))
    except KeyError:
        raise UnsupportedError(f"NumPy has no dtype for {desc.dtype!r}", where=where) from None
    except IndexError:
        raise ModelError("it has a dim that the shape program lacks", where=where) from None


def prepare(
    model: GeModel, driver: Driver, *, allow_code: bool = False
) -> PreparedModel | PreparedSegments:
    if model.is_vendor and driver.name.partition(":")[0] != "ascend":
        raise UnsupportedError(
            "the model was compiled by the vendor's toolkit: its kernels are Ascend binaries, "
            f"which the device {quote(driver.name)} cannot execute",
            remedy='compile the source model with ge.compile or GE\'s atc, or use device="ascend"',
        )
    if not model.is_host_program:
        return PreparedModel(model, driver, allow_code=allow_code)
    from ge.loader.segmented import PreparedSegments

    return PreparedSegments(model, driver, allow_code=allow_code)


class Model:
    """Made by `ge.compile` or `ge.load`.

    The weights are shared. Each run borrows a DavinciModel, with its own memory and streams, from
    a pool that grows to the number of runs that have overlapped.
    """

    def __init__(self, prepared: PreparedModel | PreparedSegments, threads: int | None) -> None:
        self.inputs = tuple(_describe(desc, prepared.ge_model) for desc in prepared.inputs)
        self.outputs = tuple(_describe(desc, prepared.ge_model) for desc in prepared.outputs)
        self._prepared: PreparedModel | PreparedSegments | None = prepared
        self._threads = threads
        self._lock = threading.Lock()
        self._instances: list[DavinciModel | SegmentedModel] = []
        self._idle: list[DavinciModel | SegmentedModel] = []
        try:
            self._idle.append(self._grow())
        except BaseException:
            self.close()
            raise

    def run(
        self, inputs: Mapping[str, Any], out: Mapping[str, NDArray[Any]] | None = None
    ) -> dict[str, Any]:
        """Compute the outputs, by name and in the graph's order.

        They are new arrays that the caller owns, except for those that `out` supplies. On CUDA,
        any array may be on the card, by DLPack. If an input is, the new ones are DeviceArrays.
        A sequence is a list of arrays, and an empty optional value is None.
        """
        idle = self._idle  # a list's pop and append are atomic, so this path needs no lock
        try:
            instance = idle.pop()
        except IndexError:
            instance = self._grow()
        try:
            return instance.run(inputs, out)
        finally:
            idle.append(instance)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.om` file. An older file at that path stays whole if this fails."""
        om.save(self._open().ge_model, as_path(path, "the path"))

    def close(self) -> None:
        """Free the model's memory, once its runs have ended. Closing twice is harmless."""
        with self._lock:
            prepared, self._prepared = self._prepared, None
            instances, self._instances, self._idle = self._instances, [], []
        for instance in instances:
            instance.release()
        if prepared:
            prepared.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        remedy = "save it, and call ge.load where it is needed"
        raise UnsupportedError("a model cannot be copied or pickled", remedy=remedy)

    def __repr__(self) -> str:
        def shown(info: TensorInfo) -> str:
            shape = "[...]" if info.shape is None else list(info.shape)
            return f"{quote(info.name)} {info.kind.prefix}{info.dtype}{shape}"

        inputs, outputs = (", ".join(map(shown, infos)) for infos in (self.inputs, self.outputs))
        return f"<ge.Model {inputs} -> {outputs}>"

    def _open(self) -> PreparedModel | PreparedSegments:
        if (prepared := self._prepared) is None:
            raise GeError("the model is closed", status=Status.ACL_ERROR_GE_EXEC_MODEL_ID_INVALID)
        return prepared

    def _for_run(self, inputs: Mapping[str, Any]) -> Model:
        return self

    def _grow(self) -> DavinciModel | SegmentedModel:
        with self._lock:
            if isinstance(prepared := self._open(), PreparedModel):
                self._instances.append(DavinciModel.load(prepared, threads=self._threads))
            else:
                self._instances.append(prepared.instance(self._threads))
            return self._instances[-1]


def parts_of(model: Model) -> tuple[PreparedModel | PreparedSegments, int | None]:
    """What a tool needs for an instance of its own: the shared part, and the cap on cores."""
    return _checked(model)._open(), model._threads


def model_for(model: Model, inputs: Mapping[str, Any]) -> Model:
    """The compile that would take a run, for a model that has several."""
    return _checked(model)._for_run(inputs)


def _checked(model: object) -> Model:
    if not isinstance(model, Model):
        remedy = "pass the result of ge.compile or ge.load"
        raise ArgumentError(f"expected a ge.Model, but got {type(model).__name__}", remedy=remedy)
    return model
