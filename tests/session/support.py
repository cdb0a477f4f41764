"""Small graphs, and executors that tests can watch and hold up."""

import threading
from contextlib import contextmanager

import numpy as np
import pytest

import ge
from ge import op

X = np.float32([[1, -2, 3], [-4, 5, -6]])
WEIGHTS = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4)
PATIENCE = 60  # seconds, after which a test counts as hung


def scaling(factor=2, shape=(None, 3)):
    return ge.Graph({"y": op.Mul(op.Data(name="x", shape=shape), factor)})


def counting(name="count"):
    return ge.Graph(op.AssignAdd(op.Variable(0, name=name), 1))


def weights():
    return op.Variable(WEIGHTS, name="w", format="NCHW")


def tiled(x):
    return op.TransData(x, src_format="NCHW", dst_format="NC1HWC0")


def make_stale(manager, graph_id):
    """Build a graph that reads a variable, then one that changes how that is stored."""
    manager.add_graph(graph_id, graph := ge.Graph(op.Neg(weights())))
    manager.build_graph(graph_id)
    manager.add_graph(graph_id + 100, ge.Graph(op.Neg(tiled(weights()))))
    manager.build_graph(graph_id + 100)
    return graph


@contextmanager
def failing(status, message=None):
    with pytest.raises(ge.GeError, match=message) as caught:
        yield
    assert caught.value.status == status


class Answers(list):
    """A callback that keeps what it is told."""

    def __call__(self, status, outputs):
        self.append((status, outputs))

    @property
    def statuses(self):
        return [status for status, _ in self]


class Gated(ge.Executor):
    """Records loads and unloads. Runs wait while the gate is shut."""

    def __init__(self):
        super().__init__()
        self.events, self.gate, self.entered = [], threading.Event(), threading.Semaphore(0)
        self.gate.set()

    def load_graph(self, node):
        super().load_graph(node)
        self.events.append(("load", node.graph_id))

    def unload_graph(self, node):
        super().unload_graph(node)
        self.events.append(("unload", node.graph_id))

    def run_graph(self, node, inputs):
        self.entered.release()
        assert self.gate.wait(PATIENCE)
        return super().run_graph(node, inputs)
