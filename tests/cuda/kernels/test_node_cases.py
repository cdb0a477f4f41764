"""ONNX's node cases on CUDA: all of them on a card, and a few under emulation."""

import os
import re

from tests.cuda.card import find_card
from tests.onnx.test_node_cases import RANDOM, REFUSED, check_node, node_cases

SAMPLE = r"test_(top_k_smallest|scatternd_add|gru_batchwise|lstm_with_peepholes|bitwise_not_2d)$"


def pytest_generate_tests(metafunc):
    left_out = re.compile("|".join((*REFUSED.values(), RANDOM)))
    names = [name for name in node_cases(metafunc.config) if not left_out.search(name)]
    if find_card().is_mock and not os.environ.get("GE_TEST_EMULATE_ALL"):
        names = [name for name in names if re.match(SAMPLE, name)]
    metafunc.parametrize("name", names)


def test_node(kernels, name, pytestconfig):
    check_node(node_cases(pytestconfig)[name], "CUDA")
