"""Quantised, float16 and fused forms of a model, as ONNX Runtime's tools make them."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.optimizer import optimize_by_fusion

from benchmarks.make_models import Inputs, inputs_of


class _OneBatch(quantization.CalibrationDataReader):
    def __init__(self, inputs: Inputs) -> None:
        self._left = [inputs]

    def get_next(self) -> Inputs | None:
        return self._left.pop() if self._left else None


def _dynamic(per_channel: bool, model: onnx.ModelProto, path: Path, inputs: Inputs) -> None:
    quantization.quantize_dynamic(model, path, per_channel=per_channel)


def _static(form: QuantFormat, model: onnx.ModelProto, path: Path, inputs: Inputs) -> None:
    """Unsigned activations are what ONNX Runtime is fastest with on x86."""
    batch = _OneBatch(inputs)
    quantization.quantize_static(model, path, batch, form, activation_type=QuantType.QUInt8)


def _half(model: onnx.ModelProto, path: Path, inputs: Inputs) -> None:
    onnx.save(convert_float_to_float16(model, keep_io_types=True), path)


def _four_bits(accuracy_level: int, model: onnx.ModelProto, path: Path, inputs: Inputs) -> None:
    quantizer = MatMulNBitsQuantizer(
        model, block_size=32, is_symmetric=True, accuracy_level=accuracy_level
    )
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def _fused(model: onnx.ModelProto, path: Path, inputs: Inputs) -> None:
    onnx.save(optimize_by_fusion(model).model, path)


FORMS: dict[str, Callable[[onnx.ModelProto, Path, Inputs], None]] = {
    "dynamic": partial(_dynamic, False),
    "per_channel": partial(_dynamic, True),
    "qdq": partial(_static, QuantFormat.QDQ),
    "qlinear": partial(_static, QuantFormat.QOperator),
    "float16": _half,
    "int4": partial(_four_bits, 1),
    "int4_int8": partial(_four_bits, 4),
    "fused": _fused,
}


def variant(source: Path, form: str, folder: Path) -> Path:
    logging.disable(logging.WARNING)
    path = folder / f"{source.stem}-{form}.onnx"
    FORMS[form](onnx.load(source), path, inputs_of(source))
    return path
