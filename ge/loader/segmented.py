"""A model of several segments: a DavinciModel for each, called by the host program."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from ge.dtypes import ValueKind
from ge.errors import ArgumentError, GeError, ModelError, Status
from ge.loader import containers
from ge.loader.davinci_model import DavinciModel
from ge.loader.host_program import Array, Routine, read_host_program
from ge.loader.ports import Port, Ports
from ge.loader.prepared import PreparedModel
from ge.model.ge_model import IN_SUBGRAPHS, GeModel
from ge.rt import Driver
from ge_native.loader.steps import by_position

_Owned = list[tuple[int, Array]]  # the caller's arrays, each with its index among all ports


class PreparedSegments:
    """What all the instances of such a model share, as PreparedModel is for a single one."""

    def __init__(self, ge_model: GeModel, driver: Driver, *, allow_code: bool = False) -> None:
        self.ge_model = ge_model
        self.driver = driver
        self.program = read_host_program(ge_model)
        self.ports = Ports(ge_model)
        self.inputs = tuple(port.desc for port in self.ports.inputs)
        self.outputs = tuple(port.desc for port in self.ports.outputs)
        self.segments: list[PreparedModel] = []
        with ExitStack() as undo:
            for segment in ge_model.segments:
                self.segments.append(PreparedModel(segment, driver, allow_code=allow_code))
                undo.callback(self.segments[-1].release)
            self.release = undo.pop_all().close

    def instance(self, threads: int | None) -> SegmentedModel:
        return SegmentedModel(self, threads)


class HostArrays:
    """How a run takes its caller's arrays and gives its own, where all are NumPy's."""

    kept_on_card_from = 0  # bytes of a segment's result. 0 is for no card.

    def __init__(self, ports: Ports) -> None:
        self.ports = ports

    def release(self) -> None:
        """Free what the arrays between segments have left behind."""

    def take(self, port: Port, value: object) -> Any:
        return port.convert(value)

    def target(self, index: int, value: object, shape: tuple[int, ...]) -> Any:
        return self.ports.check_out(index, value, shape)

    def overlap(self, first: Any, second: Any) -> bool:
        return bool(np.may_share_memory(first, second))

    def write(self, target: Any, array: Any) -> None:
        np.copyto(np.asarray(target), np.asarray(array))

    def output(self, array: Any, is_shared: bool, inputs: Sequence[Any]) -> Any:
        return array.copy() if is_shared or not array.flags.owndata else array


def _arrays_for(driver: Driver, ports: Ports) -> HostArrays:
    if not driver.is_cuda:
        return HostArrays(ports)
    from ge.loader.card_segments import CardArrays

    return CardArrays(ports, driver.device_id)


class _NamedDims:
    """Holds the inputs of one run to their shapes.

    A decoder with and without a cache in one file gets placeholders for the branch that does not
    run. So an input that only subgraphs read need agree with the others only once it is used.
    """

    def __init__(self, ports: Ports, arrays: Sequence[Array]) -> None:
        self._ports, self._arrays = ports, arrays
        self._sizes: dict[int, int] = {}  # by symbol
        self._admitted: dict[Port, tuple[int, ...]] = {}

    def check(self) -> Callable[[int], None] | None:
        """Gives what checks the remaining inputs, unless all agree."""
        inputs = self._ports.inputs
        if all(self._fits(index, self._sizes) for index in range(len(inputs))):
            return None
        self._sizes.clear()
        for index, port in enumerate(inputs):
            if IN_SUBGRAPHS not in port.op.attrs or not self._fits(index, {}):
                self._admit(index)
        return self._admit

    def _fits(self, index: int, sizes: dict[int, int]) -> bool:
        port, shape = self._ports.inputs[index], self._arrays[index].shape
        if port.kind is not ValueKind.TENSOR:
            return True
        return len(shape) == len(port.symbols) and all(
            dim == (declared if symbol < 0 else sizes.setdefault(symbol, dim))
            for declared, symbol, dim in zip(port.desc.shape, port.symbols, shape, strict=True)
        )

    def _admit(self, index: int) -> None:
        if (port := self._ports.inputs[index]).kind is ValueKind.TENSOR:
            self._admitted[port] = self._arrays[index].shape
        if not self._fits(index, self._sizes):
            raise self._ports.shape_error([*self._admitted.values()], [*self._admitted])


class SegmentedModel:
    """One loaded instance. Calls from several threads take turns.

    A tool that watches runs gives its own way to `load` segments, and its own `program`.
    """

    def __init__(
        self,
        prepared: PreparedSegments,
        threads: int | None,
        load: Callable[[PreparedModel, int | None], DavinciModel] = DavinciModel.load,
        program: Routine | None = None,
    ) -> None:
        self._ports, self._lock = prepared.ports, threading.RLock()
        self._loaded: PreparedSegments | None = prepared
        self._program = program
        self._arrays = _arrays_for(prepared.driver, prepared.ports)
        self._segments = []
        with ExitStack() as undo:
            undo.callback(self._arrays.release)
            for segment in prepared.segments:
                model = undo.enter_context(load(segment, threads))
                model._is_segment = True
                if program is None:
                    model._kept_on_card_from = self._arrays.kept_on_card_from
                names = [port.name for port in segment.ports.inputs]
                self._segments.append(by_position(model.run, names))
            self._undo = undo.pop_all()

    def run(self, inputs: object, out: object = None) -> dict[str, Any]:
        with self._lock:
            if self._loaded is None:
                status = Status.ACL_ERROR_GE_EXEC_MODEL_ID_INVALID
                raise ArgumentError("the model has been released", status=status)
            try:
                given = {} if out is None else self._ports.as_out_dict(out)
                arrays, owned = self._take_inputs(self._ports.as_dict(inputs))
                admit = _NamedDims(self._ports, arrays).check()
                results = (self._program or self._loaded.program)(self._segments, arrays, admit)
                return self._hand_over(results, arrays, owned, given)
            except MemoryError:
                status = Status.ACL_ERROR_GE_MEMORY_ALLOCATION
                raise GeError("out of memory on the host", status=status) from None

    def release(self) -> None:
        with self._lock:
            self._loaded = None
            self._undo.close()

    def _take_inputs(self, inputs: Mapping[Any, Any]) -> tuple[list[Array], _Owned]:
        ports = self._ports
        if inputs.keys() != (names := {port.name for port in ports.inputs}):
            empty = {port.name: None for port in ports.inputs if port.kind.is_optional}
            inputs = {**empty, **inputs}
            if inputs.keys() != names:
                raise ports.names_error(inputs)
        arrays, owned = [], []
        for index, port in enumerate(ports.inputs):
            if port.kind is ValueKind.TENSOR:
                tensors = [array := self._arrays.take(port, inputs[port.name])]
            else:
                array, tensors = containers.take(port, inputs[port.name])
            arrays.append(array)
            owned += [(index, tensor) for tensor in tensors]
        return arrays, owned

    def _hand_over(
        self, results: list[Array], inputs: list[Array], owned: _Owned, given: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Each output in arrays that share nothing with an input, a weight or another one."""
        ports = self._ports
        outputs: dict[str, Any] = {}
        copies = []
        for index, (port, array) in enumerate(zip(ports.outputs, results, strict=True)):
            if port.name in outputs:
                continue
            if port.kind is not ValueKind.TENSOR:
                if port.name in given:
                    cause = f"out holds only tensors, not {port.kind} values"
                    raise ArgumentError(cause, where=port.where)
                outputs[port.name] = containers.give(port, array)
                continue
            if array.dtype != port.dtype:
                raise ModelError(f"the host program gives {array.dtype}", where=port.where)
            if port.name in given:
                target = self._arrays.target(index, given[port.name], array.shape)
                for other, taken in owned:
                    if self._arrays.overlap(target, taken):
                        raise ports.overlap_error(len(inputs) + index, other)
                copies.append((target, array))
                array = target
            else:
                is_shared = any(array is taken for _, taken in owned)
                array = self._arrays.output(array, is_shared, inputs)
            outputs[port.name] = array
            owned.append((len(inputs) + index, array))
        for target, array in copies:
            self._arrays.write(target, array)
        return outputs | dict(given)
