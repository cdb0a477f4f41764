"""GeModel: everything that the compiler hands to the loader."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ge.dtypes import ValueKind
from ge.errors import IF_SAVED_LATER, ModelError, quote
from ge.model.descs import CONTAINER, Attrs, GraphDesc, OpDesc, TensorDesc
from ge.model.shapes import ShapeProgram
from ge.model.tasks import TaskDef

DATA_TYPES = frozenset({"Data", "AippData", "AnnData"})
HOST_PROGRAM = "_host_program"  # the attribute of a model whose graphs the host runs
IN_SUBGRAPHS = "_read_in_subgraphs"  # of a Data op whose dims nothing else depends on
VENDOR = "_vendor_compiled"  # the attribute of a model whose kernels are Ascend binaries


@dataclass(slots=True)
class GeModel:
    """A compiled model. Counts and sizes are in `attrs`, under GraphEngine's names.

    A host program has no tasks. Its graphs run on the host, and call its `segments`.
    """

    name: str = ""
    graphs: list[GraphDesc] = field(default_factory=list)  # the root first; op ids are model-wide
    tasks: list[TaskDef] = field(default_factory=list)
    weights: NDArray[np.uint8] = field(default_factory=lambda: np.empty(0, np.uint8))
    shapes: ShapeProgram = field(default_factory=ShapeProgram)
    attrs: Attrs = field(default_factory=dict)
    binaries: dict[str, bytes] = field(default_factory=dict)  # device code, by kernel or op name
    libraries: dict[str, bytes] = field(default_factory=dict)  # shared objects of custom ops
    segments: list[GeModel] = field(default_factory=list)  # ours share this model's weights

    @property
    def is_host_program(self) -> bool:
        return self.attrs.get(HOST_PROGRAM) is True

    @property
    def is_vendor(self) -> bool:
        return self.attrs.get(VENDOR) is True

    def kind_of(self, port: TensorDesc) -> ValueKind:
        """That of an input or an output."""
        kind = port.attrs.get(CONTAINER) if self.is_host_program else None
        if kind is not None and not (isinstance(kind, str) and kind in [*ValueKind]):
            where = f"tensor {quote(port.name)}"
            raise ModelError("its kind of value is unknown", where=where, remedy=IF_SAVED_LATER)
        return ValueKind(kind or ValueKind.TENSOR)

    def data_ops(self) -> list[OpDesc]:
        """The root graph's inputs, by their `index` attribute or else in node order."""
        ops = [op for graph in self.graphs[:1] for op in graph.ops if op.type in DATA_TYPES]
        if all(isinstance(op.attrs.get("index"), int) for op in ops):
            ops.sort(key=lambda op: op.attrs["index"])
        return ops

    def output_ops(self) -> list[OpDesc]:
        """The ops whose inputs are the root graph's outputs."""
        return [op for graph in self.graphs[:1] for op in graph.ops if op.type == "NetOutput"]
