"""Models whose shapes depend on their data."""

import numpy as np
from onnx import numpy_helper

from tests.onnx.support import parse, weights

# Every kind of step that a host program can hold. version_1.om was compiled from it.
EVERYTHING = """
    g (float[n, 4] x, int64[2] shape, int64[1] cut, int64 turns)
        => (picked, folded, tail, grown, rows, chosen, groups, counts, best, joined, items)
        <float zero = {0}, int64[1] first = {0}, int64[1] end = {99}, int64 step = {2},
         int64[3] as_boxes = {1, -1, 4}, int64[3] as_scores = {1, 1, -1}, int64[1] one = {1},
         float[1] overlap = {0.1}> {
        h = MatMul(x, w)
        sums = ReduceSum<keepdims = 0>(h, one)
        positive = Greater(sums, zero)
        kept = Compress<axis = 0>(h, positive)
        picked = MatMul(kept, w)
        folded = Reshape(x, shape)
        tail = Slice(x, cut, end, first)
        grown, rows = Loop(turns, "", picked) <body = b (int64 i, bool c, s) => (bool d, t, row) {
            more = MatMul(x, w)
            t = Concat<axis = 0>(s, more)
            row = ReduceMax<keepdims = 0>(t)
            d = Identity(c)
        }>
        many = Greater(turns, step)
        chosen = If(many) <then_branch = g1 () => (r) { r = Neg(tail) },
                           else_branch = g2 () => (q) { q = Relu(picked) }>
        signs = Sign(x)
        values, places, groups, counts = Unique(signs)
        boxes = Reshape(x, as_boxes)
        scores = Reshape(sums, as_scores)
        best = NonMaxSuppression(boxes, scores, end, overlap)
        split = SplitToSequence(x)
        longer = SequenceInsert(split, tail)
        shorter = SequenceErase(longer)
        pair = SequenceConstruct(x, h)
        side = Mod(turns, step)
        item = SequenceAt(pair, side)
        last = SequenceInsert(shorter, item, side)
        joined = ConcatFromSequence<axis = 0>(last)
        items = SequenceLength(last)
    }"""


def everything():
    model = parse(EVERYTHING)
    w = (np.arange(16, dtype=np.float32).reshape(4, 4) % 5 - 2) / 4
    model.graph.initializer.append(numpy_helper.from_array(w, "w"))
    return model


def feeds(n=5, shape=(-1, 2), cut=-2, turns=3):
    arrays = {"shape": np.array(shape), "cut": np.array([cut]), "turns": np.array(turns)}
    return {"x": weights(n, 4), **arrays}


ALL_FEEDS = [feeds(), feeds(9, (0, -1), 1, 1), feeds(1, (4, 1), 2**63 - 1, 4)]


def segment_count(model):
    """None for a model that runs in one piece."""
    stored = model._open().ge_model
    return len(stored.segments) if stored.is_host_program else None
