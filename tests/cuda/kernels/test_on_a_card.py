"""What emulation cannot show."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from ge.cuda import products
from ge.engines.cuda import HALF_ENGINE
from tests.cuda.kernels.test_models import loaded
from tests.cuda.networks import encoder, residual_network
from tests.rt.support import ROOT
from tests.support.graphs import GraphBuilder, assert_same, interpret

NULL_INPUT = """
import os
import numpy as np
import ge
from ge.cuda.card import Card

launch = Card.launch
Card.launch = lambda *args: launch(*args[:-1], bytes(8) + args[-1][8:])
y = ge.op.Exp(ge.op.Data(shape=(64,), name="x"), name="culprit")
try:
    ge.compile(ge.Graph({"y": y}), device="cuda").run({"x": np.zeros(64, np.float32)})
except ge.GeError as error:
    print(error, flush=True)
os._exit(0)
"""


@pytest.fixture(autouse=True)
def real(cuda):
    if cuda.is_mock:
        pytest.skip("it needs a card")


def test_a_kernel_that_faults_is_named():
    said = subprocess.check_output([sys.executable, "-c", NULL_INPUT], cwd=ROOT, text=True)
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in said
    assert 'node "culprit"' in said


@pytest.mark.parametrize("small", [0, products._SMALL])
@pytest.mark.parametrize("network", [residual_network, encoder])
def test_threads_plan_capture_and_replay_at_once(cuda, monkeypatch, network, small):
    monkeypatch.setattr(products, "_SMALL", small)
    b = GraphBuilder()
    graph = b.finish(network(b, "n"))
    feeds = [b.feeds(n=n, s=2 + 3 * n) for n in range(10 + bool(small), 22, 2)]
    wanted = [interpret(graph, feed) for feed in feeds]
    with loaded(cuda, graph, HALF_ENGINE) as model, ThreadPoolExecutor(4) as threads:
        for found, outputs in zip(threads.map(model.run, feeds * 30), wanted * 30, strict=True):
            assert_same(found, outputs, 2e-2)
