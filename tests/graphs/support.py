"""Runs hand-built graphs, directly and after a trip through an .air file."""

import numpy as np

import ge

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def data(array, **attributes):
    return ge.op.Data(shape=array.shape, dtype=array.dtype, **attributes)


def run(graph, *arrays, **options):
    with ge.compile(graph, **options) as model:
        feeds = dict(zip(graph.inputs, arrays, strict=True))
        return list(model.run(feeds).values())


def reloaded(graph, folder):
    graph.save(folder / "graph.air")
    return ge.Graph.load(folder / "graph.air")


def assert_close(found, wanted):
    assert len(found) == len(wanted)
    for result, expected in zip(found, map(np.asarray, wanted), strict=True):
        assert (result.shape, result.dtype.kind) == (expected.shape, expected.dtype.kind)
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)
