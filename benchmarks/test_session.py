"""What building a node costs, and what a Session adds to a run."""

import numpy as np
import pytest

import ge
from ge import op

X = np.ones(16, np.float32)


@pytest.fixture
def session():
    x = op.Data(shape=X.shape)
    with ge.Session() as opened:
        opened.add_graph(0, ge.Graph(op.Neg(x)))
        opened.add_graph(1, ge.Graph(op.AssignAdd(op.Variable(name="v", shape=X.shape), x)))
        for graph_id in range(2):
            opened.build_graph(graph_id)
        yield opened


def test_make_a_node(benchmark):
    benchmark(op.Add, op.Data(shape=X.shape), 1)


@pytest.mark.parametrize("graph_id", [0, 1], ids=["plain", "variable"])
def test_run_graph(benchmark, session, graph_id):
    benchmark(session.run_graph, graph_id, [X])


def test_run_graph_async(benchmark, session):
    benchmark(lambda: session.run_graph_async(0, [X]).result())
