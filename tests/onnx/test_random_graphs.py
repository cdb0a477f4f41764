import pytest

from tests.onnx.random_graphs.checking import check


@pytest.mark.parametrize("seed", range(120))
def test_random_graph(seed):
    check(seed)
