"""`Constant` ops, whose values live at their output address and not in the weights."""

from __future__ import annotations

import numpy as np

from ge.errors import ModelError, UnsupportedError
from ge.loader.memory import ModelMemory
from ge.loader.prepared import PreparedModel
from ge.model.descs import OpDesc, TensorDesc, byte_count
from ge_native.loader.layout import BY_VALUE, WRITES


def load_constant(op: OpDesc, prepared: PreparedModel, memory: ModelMemory) -> None:
    """Have the value copied to its place now, and again whenever the feature map moves."""
    if prepared.ports.dynamic:
        raise UnsupportedError("a dynamic model cannot hold a Constant", remedy="make it a Const")
    value = op.attrs.get("value")
    if isinstance(value, np.ndarray):
        data = value.tobytes()
    elif isinstance(value, TensorDesc) and value.data_offset >= 0:
        data = prepared.weights[value.data_offset :][: byte_count(value)].tobytes()
    else:
        raise ModelError("it has no value")
    operand = memory.output(op, 0, WRITES | BY_VALUE)
    if len(data) != (size := byte_count(op.output_descs[0])):
        raise ModelError(f"its value has {len(data)} bytes, but its output has {size}")
    driver, layout = prepared.driver, memory.layout
    if data:
        memory.feature_map.listeners.append(lambda: driver.write(layout.address(operand), data))
