"""A model's inputs and outputs as callers see them: what each accepts, and why it refuses.

The native fast path comes here only when a value needs converting or something is wrong.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ge.dtypes import ValueKind, to_numpy
from ge.errors import ArgumentError, GeError, ModelError, ShapeError, UnsupportedError, quote
from ge.model.descs import OpDesc, TensorDesc
from ge.model.ge_model import GeModel
from ge.model.shapes import Opcode, Reg

# The kinds of Python number that each kind of dtype takes without loss. "V" is from ml_dtypes.
_ACCEPTS = {"b": "b", "i": "biu", "u": "biu", "f": "biuf", "V": "biuf", "c": "biufc"}
_PYTHON_VALUES = (bool, int, float, complex, list, tuple, range)
_DLPACK_CUDA = 2


class Port:
    def __init__(
        self,
        role: str,
        name: str,
        op: OpDesc,
        index: int,
        desc: TensorDesc,
        kind: ValueKind = ValueKind.TENSOR,
    ) -> None:
        self.name = name
        self.kind = kind
        self.op = op
        self.index = index  # among the op's outputs for an input, and its inputs for an output
        self.desc = desc
        self.where = f"{role} {quote(name)}"
        self.symbols: tuple[int, ...] = ()  # of an input: each dim's symbol, or -1 if it has none
        self.dtype: np.dtype[Any] | None
        try:
            self.dtype = to_numpy(desc.dtype)
        except KeyError:
            self.dtype = None

    def no_dtype_error(self) -> GeError:
        return UnsupportedError(
            f"NumPy has no dtype for its element type, {self.desc.dtype!r}",
            where=self.where,
            remedy="pass device buffers to DavinciModel.execute",
        )

    def convert(self, value: object) -> NDArray[Any]:
        """The value as an aligned C-contiguous array of this port's dtype."""
        if self.dtype is None:
            raise self.no_dtype_error()
        try:
            array = np.asarray(memoryview(value) if isinstance(value, bytes) else on_host(value))
        except MemoryError:
            raise
        except Exception as error:
            cause = f"the {type(value).__name__} cannot be read as an array: {error}"
            raise ArgumentError(cause, where=self.where) from error
        if isinstance(value, _PYTHON_VALUES) and not isinstance(value, np.generic):
            return self._from_python(array, self.dtype)
        if array.dtype.kind in "OSU" and not isinstance(value, np.ndarray):
            cause = f"expected an array of {self.dtype}, but got {type(value).__name__}"
            raise ArgumentError(cause, where=self.where)
        if (array.dtype if array.dtype.isnative else array.dtype.newbyteorder()) != self.dtype:
            raise ArgumentError(
                f"expected dtype {self.dtype}, but got {array.dtype}",
                where=self.where,
                remedy=f'convert it with .astype("{self.dtype}")',
            )
        return np.require(array, self.dtype, ("C", "A"))

    def _from_python(self, array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
        if array.size and array.dtype.kind not in _ACCEPTS[dtype.kind]:
            cause = f"expected values of dtype {dtype}, but they read as {array.dtype}"
            raise ArgumentError(cause, where=self.where)
        with np.errstate(all="ignore"):
            result = array.astype(dtype, order="C")
        whole = dtype.kind in "biu" or "int" in dtype.name
        kept = result == array if whole else np.isfinite(result) == np.isfinite(array)
        if not np.all(kept):
            raise ArgumentError(f"a value is out of the range of {dtype}", where=self.where)
        return result


class Ports:
    def __init__(self, model: GeModel) -> None:
        self._program = model.shapes
        self.inputs = tuple(_input(op, model) for op in model.data_ops())
        self.outputs = tuple(
            Port("output", desc.name or f"{op.name}:{index}", op, index, desc, model.kind_of(desc))
            for op in model.output_ops()
            for index, desc in enumerate(op.input_descs)
        )
        defined = {symbol for port in self.inputs for symbol in port.symbols}
        for instruction in model.shapes.instructions:
            if instruction.opcode == Opcode.SYMBOL and instruction.a not in defined:
                raise ModelError(f"no input has symbol {instruction.a} of the shape program")
        self.dynamic = bool(defined - {-1})

    def as_dict(self, inputs: object) -> dict[Any, Any]:
        if not isinstance(inputs, Mapping):
            raise ArgumentError(
                f"inputs must be a mapping from name to array, not {type(inputs).__name__}",
                remedy=f"pass a dict with the keys {_names(self.inputs)}",
            )
        return dict(inputs)

    def names_error(self, given: Mapping[Any, Any]) -> GeError:
        known = dict.fromkeys(port.name for port in self.inputs)
        faults = [f"input {quote(name)} is missing" for name in known if name not in given]
        faults += [f"the model has no input {quote(name)}" for name in given if name not in known]
        remedy = f"pass exactly {_names(self.inputs)}" if known else "pass an empty dict"
        return ArgumentError("; ".join(faults), remedy=remedy)

    def shape_error(self, shapes: Sequence[Sequence[int]], ports: Sequence[Port] = ()) -> GeError:
        """`shapes` are those of `ports` or of the first inputs, and the last is at fault."""
        ports = ports or self.inputs
        port, shape = ports[len(shapes) - 1], tuple(shapes[-1])
        expected = [
            self._program.symbols[symbol] if symbol >= 0 else "?" if type(dim) is Reg else str(dim)
            for dim, symbol in zip(port.desc.shape, port.symbols, strict=True)
        ]
        cause = f"expected shape ({', '.join(expected)}{',' * (len(expected) == 1)}), "
        cause += f"but got {shape}"
        if len(shape) != len(expected):
            return ShapeError(f"{cause}: rank {len(shape)}, not {len(expected)}", where=port.where)
        first_uses: dict[int, tuple[int, int, Port]] = {}
        for other, dims in zip(ports, shapes, strict=False):
            for axis, (dim, symbol) in enumerate(zip(dims, other.symbols, strict=True)):
                first_dim, first_axis, first = first_uses.setdefault(symbol, (dim, axis, other))
                if symbol >= 0 and dim != first_dim:
                    cause += f": {self._program.symbols[symbol]} is {dim} here, but {first_dim}"
                    cause += f" in dim {first_axis} of {first.where}"
                    return ShapeError(cause, where=port.where)
        return ShapeError(cause, where=port.where)

    def computed_dim_error(self, index: int, axis: int, given: int, wanted: int) -> GeError:
        cause = f"dim {axis} is {given}, but the other dims make it {wanted}"
        return ShapeError(cause, where=self.inputs[index].where)

    def as_out_dict(self, out: object) -> dict[Any, Any]:
        if not isinstance(out, Mapping):
            cause = f"out must be a mapping from name to array, not {type(out).__name__}"
            raise ArgumentError(cause)
        known = {port.name for port in self.outputs}
        for name in out:
            if name not in known:
                raise ArgumentError(
                    f"out has the key {quote(name)}, but the model has no such output",
                    remedy=f"choose among {_names(self.outputs)}",
                )
        return dict(out)

    def check_out(self, index: int, array: object, shape: tuple[int, ...]) -> NDArray[Any]:
        """The memory of an array in `out`, as a NumPy array."""
        port = self.outputs[index]
        if port.dtype is None:
            raise port.no_dtype_error()
        try:
            if not isinstance(array, np.ndarray) and hasattr(array, "__dlpack__"):
                array = np.from_dlpack(array)
        except Exception as error:
            cause = f"the {type(array).__name__} in out cannot be shared by DLPack: {error}"
            raise ArgumentError(cause, where=port.where) from error
        if not issubclass(type(array), np.ndarray):
            cause = f"out must hold a NumPy array, not {type(array).__name__}"
            raise ArgumentError(cause, where=port.where)
        plain = np.asarray(array)
        if plain.dtype != port.dtype:
            cause = f"the array in out must have dtype {port.dtype}, not {plain.dtype}"
            raise ArgumentError(cause, where=port.where)
        if plain.shape != shape:
            cause = f"the array in out must have shape {shape}, not {plain.shape}"
            raise ShapeError(cause, where=port.where)
        flags = plain.flags
        if not (flags.writeable and flags.c_contiguous and flags.aligned):
            cause = "the array in out must be writable, aligned and C-contiguous"
            raise ArgumentError(cause, where=port.where)
        return array  # type: ignore[return-value]

    def overlap_error(self, first: int, second: int) -> GeError:
        """The indexes count inputs, then outputs."""
        ports = self.inputs + self.outputs
        return ArgumentError(
            f"its buffer overlaps that of {ports[second].where}",
            where=ports[first].where,
            remedy="give each output memory of its own",
        )


def on_host(value: Any) -> Any:
    """The value, in a form that `np.asarray` reads. An array on a card is copied."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return value
    if value.__dlpack_device__()[0] == _DLPACK_CUDA:
        return np.from_dlpack(value, device="cpu")
    return value if hasattr(value, "__array__") else np.from_dlpack(value)


def _input(op: OpDesc, model: GeModel) -> Port:
    if not op.output_descs:
        raise ModelError("it has no output", where=f"input {quote(op.name)}")
    desc = op.output_descs[0]
    port = Port("input", desc.name or op.name, op, 0, desc, model.kind_of(desc))
    if port.kind is not ValueKind.TENSOR:
        return port
    symbols = []
    for dim in desc.shape:
        if not isinstance(dim, Reg):
            if dim < 0:
                raise ModelError(f"it has a dim of {dim}", where=port.where)
            symbols.append(-1)
            continue
        code = model.shapes.instructions
        if not 0 <= dim.index < len(code):
            raise ModelError("it has a dim that the shape program lacks", where=port.where)
        symbols.append(code[dim.index].a if code[dim.index].opcode == Opcode.SYMBOL else -1)
    port.symbols = tuple(symbols)
    return port


def _names(ports: Iterable[Port]) -> str:
    return ", ".join(map(quote, dict.fromkeys(port.name for port in ports)))
