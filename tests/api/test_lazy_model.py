"""Models in which the values of inputs decide a rank or axes."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import ge
from ge.session import lazy_model
from tests.onnx.support import assert_matches_peer, parse, weights

UNSQUEEZE = "g (float[n] x, int64[2] axes) => (float[?, ?, ?] y) { y = Unsqueeze(x, axes) }"
X = weights(12)
PAIRS = [(a, b) for a in range(-3, 3) for b in range(3) if a % 3 != b]


def check(model, axes, x=X):
    np.testing.assert_array_equal(model.run({"x": x, "axes": axes})["y"], np.expand_dims(x, axes))


def test_each_value_compiles_once_for_all_shapes(compiles):
    model = ge.compile(parse(UNSQUEEZE))
    assert model.inputs == (("x", np.float32, ("n",)), ("axes", np.int64, (2,)))
    assert model.outputs == (("y", np.float32, (None, None, None)),)
    for axes, n in [([0, 1], 12), ([0, -1], 5), ([0, 1], 3)]:
        check(model, axes, X[:n])
    out = {"y": np.empty((1, 1, 12), np.float32)}
    assert model.run({"x": X, "axes": [0, 1]}, out)["y"] is out["y"]
    assert len(compiles) == 2


def test_only_recent_compiles_are_kept(compiles):
    model, pairs = ge.compile(parse(UNSQUEEZE)), PAIRS[: lazy_model.MAX_COMPILES + 1]
    for axes in [*pairs, *pairs[1:], pairs[0]]:
        check(model, axes)
    gc.collect()
    assert len(compiles) == len(pairs) + 1
    assert sum(made() is not None for made in compiles) == lazy_model.MAX_COMPILES


def test_threads_share_compiles_and_survive_evictions(compiles):
    model = ge.compile(parse(UNSQUEEZE))
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(check, [model] * 12, PAIRS[:2] * 6))
        assert len(compiles) == 2
        list(pool.map(check, [model] * 3 * len(PAIRS), PAIRS * 3))


def test_the_length_of_a_shape_decides_a_rank():
    model = parse("g (float[n] x, int64[k] shape) => (y) { y = Reshape(x, shape) }")
    assert ge.compile(model).outputs[0].shape is None
    assert_matches_peer(model, *({"x": X, "shape": np.array(s)} for s in ([-1, 4], [2, 3, 2])))


def test_one_value_may_reveal_that_another_decides():
    model = parse("""g (float[2, 3] x, int64[k] added, int64[1] summed) => (y) {
        wide = Unsqueeze(x, added)  y = ReduceSum<keepdims = 0>(wide, summed) }""")
    feeds = ({"x": weights(2, 3), "added": np.array([0]), "summed": np.array([n])} for n in (1, 2))
    assert_matches_peer(model, *feeds)


def test_it_outlives_its_source(tmp_path, monkeypatch):
    source = parse("g (int64[1] axes) => (y) { y = Unsqueeze(x, axes) }")
    source.graph.initializer.append(onnx.numpy_helper.from_array(X, "x"))
    from_memory = ge.compile(source)
    monkeypatch.chdir(tmp_path)
    onnx.save(source, "model.onnx", save_as_external_data=True, size_threshold=0)
    from_file = ge.compile("model.onnx")
    source.Clear()
    (tmp_path / "model.onnx").unlink()
    monkeypatch.chdir("/")
    for model in (from_memory, from_file):
        np.testing.assert_array_equal(model.run({"axes": [1]})["y"], X[:, None])


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({"x": X, "axes": [5, 5]}, ge.ShapeError, "Unsqueeze"),
        ({"x": X, "axes": [0]}, ge.ShapeError, "expected shape"),
        ({"x": X, "axes": np.ones(2)}, ge.ArgumentError, "int64, but got float64"),
        ({"x": X}, ge.ArgumentError, '"axes" is missing'),
        ({"axes": [0, 1]}, ge.ArgumentError, '"x" is missing'),
        ([X, [0, 1]], ge.ArgumentError, "mapping"),
    ],
)
def test_bad_inputs_leave_it_usable(inputs, error, message):
    model = ge.compile(parse(UNSQUEEZE))
    with pytest.raises(error, match=message):
        model.run(inputs)
    check(model, [0, 1])


def test_it_cannot_be_saved_and_can_be_closed(tmp_path):
    with ge.compile(parse(UNSQUEEZE)) as model:
        check(model, [0, 1])
        with pytest.raises(ge.UnsupportedError, match=r'(?s)value of "axes".*Unsqueeze'):
            model.save(tmp_path / "model.om")
    assert not [*tmp_path.iterdir()]
    with pytest.raises(ge.GeError, match="closed"):
        check(model, [0, 1])


def test_another_refusal_does_not_wait_for_a_run():
    source = "g (float[n] x, int64[2] axes) => (y) { t = Unsqueeze(x, axes) y = local.Odd(t) }"
    with pytest.raises(ge.UnsupportedError, match="Odd"):
        ge.compile(parse(source))
