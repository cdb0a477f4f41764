"""NonMaxSuppression against its definition, on boxes that tie, touch and have no area."""

import numpy as np
import pytest

import ge
from ge_native.suppression import suppress
from tests.onnx.support import Input, one_node

NAN, INF = np.nan, np.inf


def selected(boxes, scores, most, overlap, *least):
    arrays = {"x0": np.float32([boxes]), "x1": np.float32([[scores]])}
    specs = [Input(*x.shape) for x in arrays.values()]
    model, _ = one_node("NonMaxSuppression", [*specs, [most], [overlap], *([x] for x in least)])
    (rows,) = ge.compile(model).run(arrays).values()
    return rows[:, 2].tolist()


def by_definition(boxes, scores, most, overlap):
    """Boxes have whole corners, so each is a set of cells."""
    cells = [
        {(y, x) for y in range(*sorted(box[::2])) for x in range(*sorted(box[1::2]))}
        for box in boxes.tolist()
    ]
    kept = []
    for i in sorted(range(len(scores)), key=lambda i: -scores[i]):
        if all(len(cells[i] & cells[j]) <= overlap * len(cells[i] | cells[j]) for j in kept):
            kept.append(i)
    return kept[:most]


@pytest.mark.parametrize("overlap", [0.0, 0.25, 0.5, 1.0])
@pytest.mark.parametrize(("count", "most"), [(1, 5), (17, 0), (150, 16), (150, 17), (150, 2**62)])
def test_it_keeps_what_the_definition_keeps(count, most, overlap):
    rng = np.random.default_rng(count)
    boxes, scores = rng.integers(-6, 7, (count, 4)), rng.integers(20, size=count)
    assert selected(boxes, scores, most, overlap) == by_definition(boxes, scores, most, overlap)


def test_a_nan_score_ranks_last_and_passes_no_threshold():
    boxes, scores = [[0, i, 1, i + 1] for i in range(5)], [NAN, -INF, NAN, 1, INF]
    assert selected(boxes, scores, 9, 0.5) == [4, 3, 1, 0, 2]
    assert selected(boxes, scores, 9, 0.5, -INF) == [4, 3]


@pytest.mark.parametrize("odd", [NAN, INF])
def test_a_box_that_is_not_finite_suppresses_no_other(odd):
    boxes = [[0, 0, 1, odd], [0, 0, 1, 1], [0, 0, odd, 1], [0, 0, 1, 1]]
    assert selected(boxes, [4, 3, 2, 1], 9, 0.5) == [0, 1, 2]


@pytest.mark.parametrize(("most", "kept"), [(np.uint64(2**64 - 1), [1, 0]), (-1, []), (NAN, [])])
def test_a_limit_beyond_the_boxes(most, kept):
    assert selected([[0, 0, 1, 1], [2, 2, 3, 3]], [1, 2], most, 0.5) == kept


@pytest.mark.parametrize("most", [[1, 2], np.complex64(1)])
def test_a_limit_is_one_real_number(most):
    with pytest.raises(ge.ShapeError, match="a limit"):
        selected([[0, 0, 1, 1]], [1], most, 0.5)


def test_a_limit_of_a_dynamic_size_is_checked_in_its_run():
    model, _ = one_node(
        "NonMaxSuppression", [Input(1, 1, 4), Input(1, 1, 1), Input("k", dtype=int)]
    )
    feeds = {"x0": np.ones((1, 1, 4), "f"), "x1": np.ones((1, 1, 1), "f"), "x2": np.int64([1, 2])}
    with pytest.raises(ge.ShapeError, match="limit"):
        ge.compile(model).run(feeds)


def test_the_native_loop_checks_its_arguments():
    boxes, scores = np.zeros((1, 3, 4)), np.zeros((1, 2, 3))
    with pytest.raises(ValueError, match="the flags do not fit the scores"):
        suppress(boxes, scores, scores[0] == 0, 1, 0.5)
    with pytest.raises(ValueError, match="the boxes do not fit the scores"):
        suppress(boxes[:, :2], scores, scores == 0, 1, 0.5)
