"""The examples and the operator list of the manuals."""

import re
from pathlib import Path

import pytest

import ge

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["graphs.md", "session.md"])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples, names = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.S), {}
    assert examples
    for example in examples:
        assert "assert" in example
        exec(example, names)


def test_the_manual_lists_every_op_as_it_is():
    (listed,) = re.findall(r"```text\n(.*?)```", (DOCS / "graphs.md").read_text(), re.S)
    assert listed.splitlines() == [getattr(ge.op, name).__doc__ for name in dir(ge.op)]
