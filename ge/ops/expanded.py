"""An operator that only the CPU's kernels have."""

from __future__ import annotations

from ge.ir.types import Array, TensorType
from ge.ops.base import Dims, Floats, Ints, Op
from ge.ops.checks import Checks
from ge.ops.windows import FusedConv2D


class ExpandedDepthwiseConv2D(Op):
    """A pointwise convolution and then a depthwise one.

    It is only ever a task of the CPU: a restored graph has the two convolutions in its place.
    """

    inputs = "x expansion expansion_bias? weights bias?"
    expansion_activation: str
    expansion_activation_args: Floats
    activation: str
    activation_args: Floats
    strides: Ints
    dilations: Ints
    pads: Dims
    groups: int

    @property
    def parts(self) -> tuple[FusedConv2D, FusedConv2D]:
        first = FusedConv2D(
            activation=self.expansion_activation, activation_args=self.expansion_activation_args
        )
        return first, FusedConv2D.from_stored(self.attrs)

    def infer(
        self,
        check: Checks,
        x: TensorType,
        expansion: TensorType,
        expansion_bias: TensorType | None,
        weights: TensorType,
        bias: TensorType | None,
    ) -> TensorType:
        first, second = self.parts
        wide = first.infer(check, x, expansion, expansion_bias, None)
        return second.infer(check, wide, weights, bias, None)

    def compute(
        self,
        x: Array,
        expansion: Array,
        expansion_bias: Array | None,
        weights: Array,
        bias: Array | None,
    ) -> Array:
        first, second = self.parts
        wide = first.compute(x, expansion, expansion_bias, None)
        return second.compute(wide, weights, bias, None)
