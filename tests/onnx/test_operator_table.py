import onnx
import pytest

from tests.onnx.operator_table import PAGE, current_page


def test_the_tables_are_current():
    page = PAGE.read_text()
    if f"up to opset {onnx.defs.onnx_opset_version()} |" not in page:
        pytest.skip("the page describes another release of onnx")
    assert page == current_page(), "run `python -m tests.onnx.operator_table`"
