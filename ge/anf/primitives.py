"""Reads a primitive as an op of `ge.op`. MindSpore's spellings are understood beside GE's."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ge.anf.errors import AnfError
from ge.errors import quote
from ge.frontend.graphs import Tensor
from ge.frontend.graphs.schema import SCHEMAS, find_schema

Make = Callable[..., Any]  # (op type, *inputs, **attributes) -> what the op of ge.op gives

# The op type, and the attributes that it knows by another name.
_SPELLINGS: dict[str, tuple[str, dict[str, str]]] = {
    "ReLU": ("Relu", {}),
    "ReLU6": ("Relu6", {}),
    "PReLU": ("PRelu", {}),
    "FastGeLU": ("FastGelu", {}),
    "HSwish": ("HardSwish", {}),
    "HSigmoid": ("HardSigmoid", {}),
    "SiLU": ("Swish", {}),
    "Stack": ("Pack", {}),
    "TransData": ("Identity", {}),  # the build info says what it converts
    "Softmax": ("SoftmaxV2", {"axis": "axes"}),
    "LogSoftmax": ("LogSoftmaxV2", {"axis": "axes"}),
    "Concat": ("ConcatD", {"axis": "concat_dim"}),
    "Split": ("SplitD", {"axis": "split_dim", "output_num": "num_split"}),
    "MatMul": ("MatMul", {"transpose_a": "transpose_x1", "transpose_b": "transpose_x2"}),
    "BatchMatMul": ("BatchMatMul", {"transpose_a": "adj_x1", "transpose_b": "adj_x2"}),
    "Conv2D": (
        "Conv2D",
        {"stride": "strides", "dilation": "dilations", "group": "groups", "pad_list": "pads"},
    ),
    "MaxPool": ("MaxPool", {"kernel_size": "ksize", "pad_mode": "padding"}),
    "AvgPool": ("AvgPool", {"kernel_size": "ksize", "pad_mode": "padding"}),
}

_WINDOW = {"ksize": 1, "strides": 1, "padding": "VALID"}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "ConcatD": {"concat_dim": 0},
    "SplitD": {"split_dim": 0, "num_split": 1},
    "Conv2D": {"strides": 1, "pads": 0},
    "MaxPool": _WINDOW,
    "AvgPool": _WINDOW,
    "BatchNorm": {"is_training": False, "epsilon": 1e-5},
    "LayerNorm": {"begin_norm_axis": 1, "begin_params_axis": 1},
}

# Each with the op that reduces all the axes, whose number may not be known yet.
_REDUCTIONS = {
    **{f"Reduce{kind}": f"Reduce{kind}D" for kind in ("Sum", "Mean", "Max", "Min", "Prod")},
    "ReduceAll": "ReduceMinD",
    "ReduceAny": "ReduceMaxD",
}

_RESIZES = (
    *("ResizeArea", "ResizeBicubic", "ResizeBilinearV2", "ResizeBilinearV2D"),
    "ResizeNearestNeighborV2",
)

# What MindSpore records on a primitive although the operands or the build info say it too.
_REDUNDANT = frozenset(
    (
        *("input_names", "output_names", "side_effect_mem", "fracz_group", "momentum"),
        *("out_channel", "src_format", "dst_format"),
    )
)

# Ops that may run on a tensor as it is stored, padding included.
LAYOUT_FREE = frozenset(
    (
        *("Relu", "Relu6", "LeakyRelu", "Sigmoid", "Tanh", "Gelu", "GeLU", "FastGelu", "Swish"),
        *("HardSwish", "HardSigmoid", "Softplus", "Abs", "Neg", "Sqrt", "Rsqrt", "Square", "Exp"),
        *("Log", "Erf", "Reciprocal", "Add", "Sub", "Mul", "Div", "RealDiv", "Maximum", "Minimum"),
        *("Adds", "Muls", "AddN", "Identity"),
    )
)


def op_type(name: str) -> str:
    return _SPELLINGS[name][0] if name in _SPELLINGS else name


def writes(name: str) -> bool:
    """Whether the primitive writes its first operand."""
    return name in SCHEMAS and SCHEMAS[name].writes


def apply(make: Make, name: str, inputs: list[Any], given: Mapping[str, Any]) -> Any:
    if name == "GeLU" and len(inputs) == 1:
        is_exact = str(given.get("approximate", True)).lower() in ("none", "false")
        return make("Gelu", inputs[0]) if is_exact else _tanh_gelu(make, inputs[0])
    target, renamed = _SPELLINGS.get(name, (name, {}))
    if name == "Gather" and len(inputs) == 3:
        target = "GatherV2"
    known = find_schema(target).attributes
    attrs = dict(_DEFAULTS.get(target, {}))
    if "data_format" in known:
        attrs["data_format"], renamed = "NCHW", renamed | {"format": "data_format"}
    for key, value in given.items():
        key, value = renamed.get(key, key), int(value) if isinstance(value, np.integer) else value
        if key in known or not _says_nothing(str(key), target, given):
            attrs[str(key)] = value
    if target in ("Conv2D", "MaxPool", "AvgPool"):
        _settle_window(attrs)
    if target in _RESIZES and inputs and isinstance(inputs[0], Tensor):
        inputs = [labelled(make, inputs[0], _image_format(inputs[0], attrs)), *inputs[1:]]
    if isinstance(attrs.get("axes"), int):
        attrs["axes"] = (attrs["axes"],)
    if target == "Cast" and len(inputs) == 2:
        inputs, attrs["dst_type"] = inputs[:1], inputs[1]
    if target in _REDUCTIONS and inputs:
        x, axes = inputs[0], _reduced_axes(inputs, attrs)
        if axes is None:
            if attrs.pop("noop_with_empty_axes", False):
                return make(target, x, (), **attrs)
            x = make("Cast", x, dst_type="bool") if target in ("ReduceAll", "ReduceAny") else x
            return make(_REDUCTIONS[target], x, **{"axes": ()} | attrs)
        inputs = [x, axes]
    return make(target, *inputs, **attrs)


def _says_nothing(key: str, target: str, given: Mapping[str, Any]) -> bool:
    """Whether an attribute that the op lacks can be left out, for the same result."""
    if key == "mode":  # a number, as on a convolution, has no effect in MindSpore either
        mode = str(given[key]).lower()
        is_usual = mode in ("constant", "dcr") or mode in target.lower()  # as in "bilinear"
        return is_usual or not isinstance(given[key], str)
    if key == "kernel_size":
        return target != "Pooling" or "window" in given or bool(given.get("global_pooling"))
    return key in _REDUNDANT or key.startswith("_")


def labelled(make: Make, x: Tensor, format: str) -> Tensor:
    """The same elements, for the ops that find their axes by a tensor's format."""
    return x if x.format == format else make("TransData", x, src_format=format, dst_format=format)


def _image_format(x: Tensor, attrs: dict[str, Any]) -> str:
    inherited = "NHWC" if x.format == "NHWC" else "NCHW"
    format = str(attrs.pop("data_format", attrs.pop("format", inherited)))
    if format not in ("NCHW", "NHWC"):
        raise AnfError(f"the format {quote(format)} is not known", remedy="use NCHW or NHWC")
    return format


def _tanh_gelu(make: Make, x: Any) -> Any:
    """MindSpore's GeLU is the tanh form."""
    cubic = make("Add", x, make("Mul", make("Pow", x, 3), 0.044715))
    gate = make("Add", make("Tanh", make("Mul", cubic, math.sqrt(2 / math.pi))), 1)
    return make("Mul", make("Mul", x, 0.5), gate)


def _settle_window(attrs: dict[str, Any]) -> None:
    """One number or a pair stands for the height and the width."""
    channels_first = str(attrs["data_format"]) == "NCHW"
    for key in attrs.keys() & {"ksize", "strides", "dilations"}:
        pair = (attrs[key],) * 2 if isinstance(attrs[key], int) else attrs[key]
        if isinstance(pair, tuple | list) and len(pair) == 2:
            attrs[key] = (1, 1, *pair) if channels_first else (1, *pair, 1)
    if "pads" not in attrs:
        attrs["padding"] = str(attrs["padding"]).upper()
        return
    pad = attrs.pop("pad", 0)
    pads = pad if isinstance(attrs["pads"], int) and not attrs["pads"] else attrs["pads"]
    attrs["pads"] = (pads,) * 4 if isinstance(pads, int) else pads
    mode = str(attrs.pop("pad_mode", "pad")).upper()
    if mode not in ("PAD", "SAME", "VALID"):
        raise AnfError(f"the pad_mode {quote(mode)} is not known", remedy="use pad, same or valid")
    if mode != "PAD":
        attrs["padding"] = mode


def _reduced_axes(inputs: list[Any], attrs: dict[str, Any]) -> Any:
    """None if there are none, which means all of them."""
    if len(inputs) > 2:
        raise AnfError(f"it takes a tensor and its axes, but has {len(inputs)} operands")
    axes = inputs[1] if len(inputs) == 2 else attrs.pop("axis", ())
    is_empty = not axes if isinstance(axes, tuple | list) else getattr(axes, "shape", ()) == (0,)
    return None if is_empty else axes
