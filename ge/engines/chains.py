"""Joins elementwise operators into chains, which a kernel runs in one pass over memory."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ge.ir.dims import concrete
from ge.ir.graph import Node, Value
from ge.ir.types import BOOL, FLOAT16, FLOAT32, INT32, INT64, NARROW_INTEGERS, TensorType
from ge.ops.base import Op
from ge.ops.elementwise import Elementwise, FusedElementwise, Step, as_chain
from ge.ops.structure import Const
from ge.passes.rewrite import Rewriter, Rules, is_free, on_one_stream

_FUSIBLE = Elementwise, FusedElementwise
_REMEMBERED = 1024  # chains: layers repeat, and then share their operators
_SCALARS = (FLOAT32, FLOAT16, INT32, INT64, BOOL, *NARROW_INTEGERS)  # that a chain can hold


def fusion_rules(
    can_run: Callable[..., object],
    is_trivial: Callable[[Node], bool] = lambda node: False,
    is_kept: Callable[[Node], bool] = lambda node: False,
) -> Rules:
    """`can_run(chain, *input_types)` says whether the engine has a kernel for a chain. A trivial
    node is cheaper to repeat in each of its readers than its result is to store, and a kept one
    joins no reader."""
    rules = Rules()

    @rules.on(*_FUSIBLE)
    def fuse_chain(b: Rewriter, op: Op, *inputs: Value) -> Value | None:
        """Absorb a producer that serves only this node, unless broadcasting would repeat it."""
        for x in dict.fromkeys([x for x in inputs if isinstance(x.producer.op, _FUSIBLE)]):
            if not is_free(producer := x.producer) or is_kept(producer):
                continue
            repeats = x.shape != b.root.output.shape or any(u.node is not b.root for u in x.uses)
            if repeats and not is_trivial(producer):
                continue
            if not on_one_stream(producer, b.root):
                continue
            chain, operands = _join(producer, b.root)
            if operands and can_run(chain, *[value.type for value in operands]):
                return b(chain, *operands)
        return None

    return rules


def _join(*nodes: Node) -> tuple[FusedElementwise, list[Value]]:
    """One chain for nodes in the order that they run, with scalar constants inside it."""
    inner = [node.output for node in nodes]
    outer = {x: x.const for node in nodes for x in node.operands if x not in inner}
    scalars = {
        x: const
        for x, const in outer.items()
        if const is not None and const.size == 1 and const.dtype in _SCALARS
    }
    operands = [x for x in outer if x not in scalars]
    place = {x: index for index, x in enumerate([*operands, *scalars, *inner])}
    parts = []
    for node in nodes:
        assert isinstance(node.op, Op)
        parts.append(Step(node.op, tuple([place[x] for x in node.operands])))
    numbers = tuple([(x.type, const.tobytes()) for x, const in scalars.items()])
    return _chain(len(operands), numbers, tuple(parts)), operands


@lru_cache(maxsize=_REMEMBERED)
def _chain(
    input_count: int, scalars: tuple[tuple[TensorType, bytes], ...], parts: tuple[Step, ...]
) -> FusedElementwise:
    """The args of a part count the inputs, then the scalars, then the parts before it."""
    arrays = (np.frombuffer(data, t.dtype).reshape(concrete(t.shape)) for t, data in scalars)
    steps = [Step(Const(value=array), ()) for array in arrays]
    results = list(range(input_count + len(scalars)))
    for part in parts:
        places = [results[arg] for arg in part.args]
        for op, args in as_chain(part.op, len(places)).steps:
            places.append(input_count + len(steps))
            steps.append(Step(op, tuple(places[arg] for arg in args)))
        results.append(places[-1])
    return FusedElementwise(steps=tuple(steps))
