"""Times single ONNX operators against the peers: `python -m benchmarks.operators [WORD...]`.

With words, only the cases whose names contain one of them. A lone image operator pays for changes
of layout that a network would make only at its ends.
"""

from __future__ import annotations

import argparse
import tempfile
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.make_models import Inputs
from benchmarks.side_by_side import header, row

OPSET, IR_VERSION, CONTRIBUTED = 21, 10, "com.microsoft"
_rng = np.random.default_rng(0)


class Fed(NamedTuple):
    """An input of the model. Any other operand is a constant, or None."""

    array: np.ndarray


class Case(NamedTuple):
    op_type: str
    operands: tuple[Any, ...]
    attrs: dict[str, Any]
    outputs: int

    def save(self, path: Path) -> Inputs:
        names = ["" if x is None else f"x{i}" for i, x in enumerate(self.operands)]
        given = {name: x for name, x in zip(names, self.operands, strict=True) if name}
        inputs = {name: x.array for name, x in given.items() if isinstance(x, Fed)}
        results = [f"y{i}" for i in range(self.outputs)]
        graph = helper.make_graph(
            [helper.make_node(self.op_type, names, results, **self.attrs)],
            self.op_type,
            [
                helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for k, x in inputs.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in results],
            [numpy_helper.from_array(np.array(x), k) for k, x in given.items() if k not in inputs],
        )
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(CONTRIBUTED, 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION), path)
        return inputs


def weights(*shape: int) -> np.ndarray:
    return _rng.standard_normal(shape, np.float32)


def normal(*shape: int) -> Fed:
    return Fed(weights(*shape))


def uniform(low: float, high: float, *shape: int) -> Fed:
    return Fed(_rng.uniform(low, high, shape).astype(np.float32))


def indices(size: int, *shape: int) -> Fed:
    return Fed(_rng.integers(size, size=shape))


def boxes(count: int, side: float) -> np.ndarray:
    corners = uniform(0, 0.8 * side, count, 2).array
    return np.hstack([corners, corners + uniform(0.05 * side, 0.2 * side, count, 2).array])


def op(op_type: str, *operands: Any, outputs: int = 1, **attrs: Any) -> Case:
    return Case(op_type, operands, attrs, outputs)


def conv(x: Fed, outputs: int, size: int, group: int = 1, dilation: int = 1) -> Case:
    _, channels, *space = x.array.shape
    filters, rank = weights(outputs, channels // group, *[size] * len(space)), len(space)
    window = {"pads": [size // 2 * dilation] * 2 * rank, "dilations": [dilation] * rank}
    return op("Conv", x, filters, weights(outputs), group=group, **window)


def contributed_cases() -> dict[str, Case]:
    def own(op_type: str, *operands: Any, **attrs: Any) -> Case:
        return op(op_type, *operands, domain=CONTRIBUTED, **attrs)

    length, cache, heads = 4096, normal(1, 3, 0, 64), 16
    prompt = *(normal(1, length, 64 * n) for n in (9, 3, 3)), cache, cache
    lengths = np.int32([length - 1]), np.int32(length)
    tokens = [uniform(-0.1, 0.1, 1, 128, heads * 128) for _ in "qkv"]
    gates = uniform(-1, 0, 1, 128, heads), uniform(0, 1, 1, 128, heads)
    experts = weights(32, 512, 512)
    return {
        "GroupQueryAttention, 4,096 tokens": own(
            "GroupQueryAttention", *prompt, *lengths, outputs=3, num_heads=9, kv_num_heads=3
        ),
        "LinearAttention": own(
            *("LinearAttention", *tokens, normal(1, heads, 128, 128), *gates),
            outputs=2,
            q_num_heads=heads,
            kv_num_heads=heads,
        ),
        **{
            f"MoE, {name}": own("MoE", normal(n, 512), normal(n, 32), experts, None, experts, k=4)
            for name, n in {"one token": 1, "128 tokens": 128}.items()
        },
    }


def cases() -> dict[str, Case]:
    image, rgb, rows = normal(1, 64, 56, 56), normal(1, 3, 360, 640), normal(512, 768)
    signal, small = normal(1, 128, 4000), uniform(-1, 1, 512, 768)
    twice, per_channel = np.float32([1, 1, 2, 2]), (weights(64), weights(64))
    halving = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    pixels = Fed(_rng.integers(256, size=(1, 360, 640, 3), dtype=np.uint8))
    limits = [100], np.float32([0.5]), np.float32([0.25])
    return {
        "Conv 3x3": conv(image, 64, 3),
        "Conv 3x3, dilated": conv(image, 64, 3, dilation=2),
        "Conv 3x3, mostly padding": conv(normal(1, 320, 20, 20), 256, 3, dilation=12),
        "Conv 3x3, 4 groups": conv(image, 64, 3, group=4),
        "Conv 3x3, 16 groups": conv(image, 64, 3, group=16),
        "Conv 3x3, computed weights": op("Conv", image, normal(64, 64, 3, 3), pads=[1] * 4),
        "Conv 3x3, 4 filters for a channel": conv(image, 256, 3, group=64),
        "Conv 3x3, groups of 2 to 1": conv(image, 32, 3, group=32),
        "Conv 7x7, depthwise": conv(image, 64, 7, group=64),
        "Conv 7x7, depthwise of 1,024": conv(normal(1, 1024, 16, 16), 1024, 7, group=1024),
        "Conv 31x31, depthwise": conv(image, 64, 31, group=64),
        "Conv 5x5, depthwise RGB": conv(rgb, 3, 5, group=3),
        "Conv 3x3, to RGB": conv(image, 3, 3),
        "Conv 1-D, 7 taps": conv(signal, 128, 7),
        "Conv 3-D": conv(normal(1, 32, 16, 28, 28), 32, 3),
        "ConvTranspose 3x3": op("ConvTranspose", image, weights(64, 32, 3, 3), strides=[2, 2]),
        "ConvTranspose 4x4": op("ConvTranspose", image, weights(64, 32, 4, 4), strides=[2, 2]),
        "ConvTranspose 4x4, depthwise": op(
            "ConvTranspose", image, weights(64, 1, 4, 4), group=64, strides=[2, 2], pads=[1] * 4
        ),
        "MaxPool 3x3": op("MaxPool", image, **halving),
        "MaxPool 3x3, one channel": op("MaxPool", normal(1, 1, 512, 512), **halving),
        "MaxPool 13x13": op("MaxPool", normal(1, 256, 20, 20), kernel_shape=[13, 13], pads=[6] * 4),
        "AveragePool 3x3": op("AveragePool", image, **halving),
        "Resize, nearest": op("Resize", image, None, twice),
        "Resize, linear": op("Resize", image, None, twice, mode="linear"),
        "Resize, antialiased": op("Resize", rgb, None, 1 / twice, mode="cubic", antialias=1),
        "GridSample": op("GridSample", image, uniform(-1, 1, 1, 56, 56, 2)),
        "GridSample, RGB": op("GridSample", rgb, uniform(-1, 1, 1, 360, 640, 2)),
        "RoiAlign": op(
            "RoiAlign", image, Fed(boxes(100, 56)), indices(1, 100), output_height=7, output_width=7
        ),
        "NonMaxSuppression": op(
            "NonMaxSuppression", Fed(boxes(8400, 640)[None]), uniform(0, 1, 1, 1, 8400), *limits
        ),
        "BatchNormalization": op("BatchNormalization", image, *per_channel, *np.abs(per_channel)),
        "InstanceNormalization": op("InstanceNormalization", image, *per_channel),
        "GroupNormalization": op("GroupNormalization", image, *per_channel, num_groups=8),
        "LayerNormalization": op("LayerNormalization", rows, weights(768), weights(768)),
        "LRN": op("LRN", image, size=5),
        "Softmax": op("Softmax", rows),
        "ReduceMean": op("ReduceMean", rows, [0]),
        "ArgMax": op("ArgMax", image, axis=1),
        "TopK": op("TopK", normal(1, 50_000), [50], outputs=2),
        "CumSum": op("CumSum", rows, 0),
        "STFT, 400 samples": op("STFT", normal(1, 80_000, 1), 160, weights(400)),
        "STFT, 512 samples": op("STFT", normal(1, 80_000, 1), 160, weights(512)),
        "DFT, complex": op("DFT", normal(256, 1024, 2)),
        "DFT, prime length": op("DFT", normal(64, 1009, 1), onesided=1),
        "DFT, one long signal": op("DFT", normal(1, 65_536, 1), onesided=1),
        "Add, float16": op("Add", *(Fed(rows.array.astype(np.float16)) for _ in "ab")),
        "Softmax, float16": op("Softmax", Fed(rows.array.astype(np.float16))),
        "Clip, uint8": op("Clip", pixels, np.uint8(16), np.uint8(235)),
        "Transpose, uint8": op("Transpose", pixels, perm=[0, 3, 1, 2]),
        "ArgMax, short rows": op("ArgMax", normal(128, 128, 21), axis=2),
        "Pad, long signal": op("Pad", normal(1, 160_000), [0, 200] * 2, mode="reflect"),
        "Gelu": op("Gelu", rows),
        "Mish": op("Mish", rows),
        "Pow": op("Pow", uniform(0, 4, 512, 768), small),
        "Atan": op("Atan", rows),
        "Acos": op("Acos", small),
        "Transpose": op("Transpose", normal(8, 128, 12, 64), perm=[0, 2, 3, 1]),
        "Pad, reflect": op("Pad", image, [0, 0, 1, 1] * 2, mode="reflect"),
        "Tile": op("Tile", image, [1, 1, 2, 2]),
        "SpaceToDepth": op("SpaceToDepth", image, blocksize=2),
        "DepthToSpace": op("DepthToSpace", image, blocksize=2, mode="CRD"),
        "Gather": op("Gather", weights(30_000, 384), indices(30_000, 512)),
        "GatherElements": op("GatherElements", rows, indices(768, 512, 768), axis=1),
        "ScatterElements": op(
            "ScatterElements", rows, indices(768, 512, 64), normal(512, 64), axis=1, reduction="add"
        ),
        **contributed_cases(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Time single operators against the peers.")
    parser.add_argument("words", nargs="*", metavar="WORD", default=[""])
    parser.add_argument("--turns", type=int, default=20)
    args = parser.parse_args()
    chosen = {name: x for name, x in cases().items() if any(word in name for word in args.words)}
    if not chosen:
        parser.error("no case has such a name")
    warnings.simplefilter("ignore")
    print(header("Operator"))
    with tempfile.TemporaryDirectory() as folder:
        for name, case in chosen.items():
            path = Path(folder, f"{name}.onnx")
            print(row(path, case.save(path), args.turns), flush=True)


if __name__ == "__main__":
    main()
