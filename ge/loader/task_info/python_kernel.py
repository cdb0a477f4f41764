"""Runs an op's NumPy reference, or a user's Python op, as an AI CPU kernel."""

from __future__ import annotations

import copy
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ge.dtypes import to_numpy
from ge.errors import GeError, ModelError, ShapeError, UnsupportedError, describe_node
from ge.loader.memory import Operands
from ge.model.descs import OpDesc
from ge.model.shapes import Reg
from ge_native.loader.args import Args
from ge_native.loader.callbacks import memory_at
from ge_native.loader.layout import Layout

Reference = Callable[[Sequence[NDArray[Any] | None]], list[NDArray[Any]]]


class PythonKernel:
    """A user's op gets copies of its inputs, since it might keep them. Ours get views."""

    def __init__(
        self, op: OpDesc, layout: Layout, operands: Operands, args: Args, offset: int, copies: bool
    ) -> None:
        self._op = op
        self._layout = layout
        self._operands = operands
        self._args = args
        self._addresses = struct.Struct(f"<{offset}x{operands.total}Q")
        self._copies = copies
        self._failure: BaseException | None = None
        try:
            self._dtypes = [
                to_numpy(layout.dtype(operands.first + i)) for i in range(operands.total)
            ]
        except KeyError:
            raise UnsupportedError("an operand has an element type that NumPy lacks") from None
        self._attrs = {key: value for key, value in op.attrs.items() if not key.startswith("_")}
        self._regs: list[Reg] = []
        _substitute(self._attrs, self._regs.append)
        self._values = [layout.sizes.value(reg) for reg in self._regs]
        self._reference: Reference | None = None

    def bind(self, shared: dict[int, Reference]) -> None:
        """Find the function now, unless its attributes depend on the input shapes."""
        if not self._regs:
            self._reference = shared[self._op.id] = shared.get(self._op.id) or self._resolve()

    def _resolve(self) -> Reference:
        from ge.ops import reference_kernel

        try:
            return reference_kernel(
                self._op.type, _substitute(self._attrs, self._layout.sizes.value)
            )
        except GeError:
            raise
        except Exception as error:
            raise ModelError(f"its attributes do not suit its type: {error!r}") from error

    def __call__(self, address_offset: int) -> bool:
        try:
            self._run(address_offset)
        except BaseException as error:
            _drop_locals(error)
            self._failure = error
            return False
        return True

    def _run(self, address_offset: int) -> None:
        values = [self._layout.sizes.value(reg) for reg in self._regs]
        if self._reference is None or values != self._values:
            self._reference, self._values = self._resolve(), values
        addresses = self._addresses.unpack_from(bytes(self._args))
        arrays = [self._view(i, address + address_offset) for i, address in enumerate(addresses)]
        count = self._operands.inputs
        inputs: list[NDArray[Any] | None] = [self._input(array) for array in arrays[:count]]
        for port in self._op.absent_inputs:
            inputs.insert(port, None)
        results, outputs = self._reference(inputs), arrays[count:]
        if len(results) != len(outputs):
            raise ShapeError(f"it returned {len(results)} results for {len(outputs)} outputs")
        for index, (result, output) in enumerate(
            zip(map(np.asarray, results), outputs, strict=True)
        ):
            if (result.dtype, result.shape) != (output.dtype, output.shape):
                raise ShapeError(
                    f"its result {index} is {result.dtype} {result.shape}, "
                    f"but the model expects {output.dtype} {output.shape}"
                )
            np.copyto(output, result)

    def _view(self, index: int, pointer: int) -> NDArray[Any]:
        operand = self._operands.first + index
        is_output = index >= self._operands.inputs
        memory = memory_at(pointer, self._layout.byte_count(operand), is_output)
        return np.frombuffer(memory, self._dtypes[index]).reshape(self._layout.shape(operand))

    def _input(self, view: NDArray[Any]) -> NDArray[Any]:
        if not self._copies:
            return view
        array = view.copy()
        array.flags.writeable = False
        return array

    def take_failure(self) -> BaseException | None:
        original, self._failure = self._failure, None
        return failure_of(self._op, original)


def failure_of(op: OpDesc, original: BaseException | None) -> BaseException | None:
    """What an op's Python code has raised, as a GeError that names the node."""
    if not isinstance(original, Exception):
        return original  # an interrupt is not the node's fault
    if isinstance(original, GeError):
        error = copy.copy(original)
    else:
        error = GeError(f"{type(original).__name__}: {original}")
    error.__cause__ = original
    return error.at(describe_node(op.name, op.type))


def _substitute(value: Any, of_reg: Callable[[Reg], Any]) -> Any:
    if isinstance(value, Reg):
        return of_reg(value)
    if isinstance(value, dict):
        return {key: _substitute(item, of_reg) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_substitute(item, of_reg) for item in value]
    return value


def _drop_locals(error: BaseException | None) -> None:
    """A traceback outlives the run, and its frames hold views of memory that may not."""
    import traceback

    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__ or error.__context__
