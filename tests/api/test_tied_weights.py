"""An embedding table that is also the weights of the last product."""

import numpy as np
import pytest

import ge
from ge.model import om
from tests.api.models import parse

TABLE = np.random.default_rng(0).standard_normal((1003, 130), np.float32)


def language_model(weights):
    graph = """g (int64[b, n] ids) => (float[b, n, 130] rows, float[b, n, 1003] y) {
        rows = Gather(table, ids)
        hidden = Relu(rows)
        y = MatMul(hidden, w)
    }"""
    return parse(graph, table=TABLE, w=np.ascontiguousarray(weights))


def check(model, weights):
    for ids in (np.array([[0, 1002, -1], [17, -1003, 500]]), np.zeros((1, 0), np.int64)):
        outputs = model.run({"ids": ids})
        np.testing.assert_array_equal(outputs["rows"], TABLE[ids])
        np.testing.assert_allclose(outputs["y"], np.maximum(TABLE[ids], 0) @ weights, atol=1e-4)
    with pytest.raises(ge.GeError, match="index 1003 is out of range"):
        model.run({"ids": np.array([[1003]])})


@pytest.mark.parametrize(
    ("weight_dtype", "change", "copies"),
    [("float32", 0, 1), ("float32", 1, 2), ("float16", 0, 1.5)],
)
def test_a_tied_table_is_stored_once(tmp_path, weight_dtype, change, copies):
    weights, path = TABLE.T.copy(), tmp_path / "tied.om"
    weights[-1, -1] += change
    model = ge.compile(language_model(weights), weight_dtype=weight_dtype)
    for _ in range(2):
        check(model, weights.astype(weight_dtype))
        model.save(path)
        stored = om.load(path)
        assert len(stored.weights) == pytest.approx(copies * TABLE.nbytes, rel=0.03)
        stored.attrs["_kernel_version"], stored.tasks = 0, []
        om.save(stored, path)
        model = ge.load(path)
