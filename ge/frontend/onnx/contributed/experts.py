"""Converters of mixtures of experts.

The tokens are sorted by expert, and the host reads how many each expert has. An expert is then
an ordinary layer on its own rows, and one that has none reads no weights.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ge.errors import ShapeError, UnsupportedError, quote
from ge.frontend.onnx import run_time
from ge.frontend.onnx.contributed.blocks import matmul_n_bits
from ge.frontend.onnx.contributed.domain import DOMAIN, refuse_if_set
from ge.frontend.onnx.converter import OnnxBuilder, composes, known_array, static
from ge.ir import dims
from ge.ir.types import INT64
from ge.ops import activations as act
from ge.ops.base import Op
from ge.ops.blocks import BLOCK_GRAIN
from ge.ops.checks import require_rank
from ge.ops.compose.indexing import one_hot, scatter_rows
from ge.ops.compose.terms import Term, concat, number, positions
from ge.ops.indexing import ArgTopKD
from ge.ops.movement import GatherElements
from ge.ops.reductions import CumsumD, SoftmaxV2

MAX_EXPERTS = 1024
Layer = Callable[[Term, int], Term]  # of one expert's rows, and its number

_ACTIVATIONS: dict[str, Op] = {
    "relu": act.Relu(),
    "gelu": act.GeluTanh(),
    "silu": act.Swish(scale=1.0),
}


class Activation(NamedTuple):
    name: str
    alpha: float
    beta: float
    fusion: int
    limit: float

    def __call__(self, x: Term) -> Term:
        if self.name in _ACTIVATIONS:
            return x.apply(_ACTIVATIONS[self.name])
        if self.name == "identity":
            return x
        if self.name != "swiglu":
            raise UnsupportedError(f"the activation {quote(self.name)} is not supported")
        if self.fusion not in (1, 2):
            raise UnsupportedError("swiglu needs both of its halves in the first layer")
        width = x.shape[1]
        x.require_equal(width % 2, 0, "the width of the first layer modulo 2, and 0")
        if self.fusion == 1:
            gate, linear = x.slice(1, 0, width, 2), x.slice(1, 1, width, 2)
        else:
            gate, linear = x.slice(1, 0, width // 2), x.slice(1, width // 2, width)
        if self.limit < math.inf:
            gate, linear = gate.minimum(self.limit), linear.clip(-self.limit, self.limit)
        return gate.apply(act.Swish(scale=self.alpha)) * (linear + self.beta)


class Routing(NamedTuple):
    scores: Term  # [tokens, experts]
    k: int  # how many experts a token goes to
    normalized: int
    shares: Term | None = None  # in place of the scores' softmax

    def choose(self) -> tuple[Term, Term]:
        """The experts of each token, and their shares. Of equal scores, the later expert's wins."""
        chosen = -self.scores.flip(1).apply(ArgTopKD(k=self.k, dim=1)) + (self.scores.shape[1] - 1)
        all_shares = self.shares or self.scores.widened().apply(SoftmaxV2(axes=(1,)))
        shares = all_shares.widened().apply(GatherElements(dim=1), chosen)
        if not self.normalized:
            return chosen, shares
        total = shares.sum(1, keep=True)
        return chosen, shares.like(0).where(total.equals(0), shares / total)


def _each_expert(layer: Layer, rows: Term, sizes: Sequence[dims.Dim]) -> Term:
    spans = enumerate(pairwise(accumulate(sizes, initial=0)))
    parts = [layer(rows.slice(0, *span), expert) for expert, span in spans]
    return concat(parts, 0).reshape(rows.shape[0], parts[0].shape[1])


def _mix(
    b: OnnxBuilder, x: Term, routing: Routing, layers: tuple[Layer, Layer], activation: Activation
) -> Term:
    require_rank(routing.scores.value.type, 2, "router_probs")
    tokens, width = dims.product(x.shape[:-1]), x.shape[-1]
    experts, count = static(routing.scores.shape[1], "the number of experts"), routing.k
    if not 1 <= count <= experts <= MAX_EXPERTS:
        raise ShapeError(f"it cannot choose {count} of {experts} experts")
    for given in filter(None, (routing.scores, routing.shares)):
        b.checks.equal_shapes(given.shape, (tokens, experts), "a router's shape and the tokens'")
    b.keep_guards(b.checks, "MoE")
    chosen, shares = routing.choose()

    # Counting through the experts, and through the tokens of each, gives every choice its row.
    taken = one_hot(chosen.reshape(chosen.size), experts, number(b, 1, INT64), 0, axis=0)
    choices = positions(b, chosen.size)
    counted = taken.reshape(taken.size).apply(CumsumD(axis=0)).pad({0: (1, 0)})
    places = counted.take(chosen.reshape(chosen.size) * chosen.size + choices, 0)
    counts = taken.sum(1).value
    sizes = [run_time.element_size(b, counts, expert) for expert in range(experts)]

    rows = x.reshape(tokens, width).take(scatter_rows(choices, places, choices) / count, 0)
    hidden = activation(_each_expert(layers[0], rows, sizes).widened()).cast(x.dtype)
    results = _each_expert(layers[1], hidden, sizes).widened().take(places, 0)
    mixed = results.reshape(tokens, count, width) * shares.unsqueeze(2)
    return mixed.sum(1).reshape(*x.shape).cast(x.dtype)


def _of_expert(stacked: Term, expert: int, routing: Routing) -> Term:
    """A constant is cut as a view, which needs no folding."""
    stacked.require_equal(stacked.shape[0], routing.scores.shape[1], "the numbers of experts")
    if (array := stacked.value.const) is None:
        return stacked.at(0, expert)
    return Term(stacked.b, stacked.b.const(array[expert]))


@composes(DOMAIN + "MoE")
def mixture(
    b: OnnxBuilder,
    x: Term,
    scores: Term,
    first_weights: Term,
    first_bias: Term | None,
    second_weights: Term,
    second_bias: Term | None = None,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    k: int = 1,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    use_sparse_mixer: int = 0,
) -> Term:
    refuse_if_set(use_sparse_mixer=use_sparse_mixer)
    routing = Routing(scores, k, normalize_routing_weights)

    def layer(weights: Term, bias: Term | None, rows: Term, expert: int) -> Term:
        require_rank(weights.value.type, 3, "the experts' weights")
        y = rows @ _of_expert(weights, expert, routing).transpose(1, 0)
        return y + _of_expert(bias, expert, routing) if bias else y

    layers = partial(layer, first_weights, first_bias), partial(layer, second_weights, second_bias)
    settings = activation_alpha, activation_beta, swiglu_fusion, swiglu_limit
    return _mix(b, x, routing, layers, Activation(activation_type, *settings))


@composes(DOMAIN + "QMoE")
def quantized_mixture(
    b: OnnxBuilder,
    x: Term,
    scores: Term,
    first_weights: Term,
    first_scales: Term,
    first_bias: Term | None,
    second_weights: Term,
    second_scales: Term,
    second_bias: Term | None = None,
    third_weights: Term | None = None,
    third_scales: Term | None = None,
    third_bias: Term | None = None,
    first_zeros: Term | None = None,
    second_zeros: Term | None = None,
    third_zeros: Term | None = None,
    shares: Term | None = None,
    *,
    accuracy_level: int = 0,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    block_size: int = 0,
    expert_weight_bits: int = 4,
    k: int = 1,
    normalize_routing_weights: int = 0,
    quant_type: str = "int",
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    use_sparse_mixer: int = 0,
    weights_prepacked: int = 0,
) -> Term:
    refuse_if_set(use_sparse_mixer=use_sparse_mixer, weights_prepacked=weights_prepacked > 0)
    if quant_type != "int":
        raise UnsupportedError(f"weights of the type {quote(quant_type)} are not supported")
    if third_weights or third_scales or third_bias or third_zeros:
        raise UnsupportedError("a third layer is not supported")
    routing = Routing(scores, k, normalize_routing_weights, shares)

    def layer(stacked: Sequence[Term | None], rows: Term, expert: int) -> Term:
        weights, scales, zeros, bias = (y and _of_expert(y, expert, routing) for y in stacked)
        assert weights is not None
        assert scales is not None
        depth, size = static(rows.shape[1], "the depth"), block_size
        columns = static(weights.shape[0], "the number of columns")
        if scales.size == columns and size != depth:  # one for each, which all its blocks repeat
            if zeros:
                raise UnsupportedError("zero points need a scale for each block")
            if depth % BLOCK_GRAIN or not depth:
                raise UnsupportedError(f"the depth {depth} is not a multiple of {BLOCK_GRAIN}")
            size = depth & -depth  # the largest power of 2 that divides it
            scales = Term(b, b.const(np.repeat(known_array(scales, "the scales"), depth // size)))
        return matmul_n_bits(
            *(b, rows, weights, scales, zeros, None, bias),
            K=depth,
            N=columns,
            block_size=size,
            accuracy_level=accuracy_level,
            bits=expert_weight_bits,
        )

    layers = (
        partial(layer, (first_weights, first_scales, first_zeros, first_bias)),
        partial(layer, (second_weights, second_scales, second_zeros, second_bias)),
    )
    settings = activation_alpha, activation_beta, swiglu_fusion, swiglu_limit
    return _mix(b, x, routing, layers, Activation(activation_type, *settings))


@composes(DOMAIN + "GatedAdd")
def gated_add(b: OnnxBuilder, x: Term, y: Term, gate: Term) -> Term:
    """How an expert that all tokens share joins the others."""
    return x + y * gate
