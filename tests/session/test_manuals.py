"""The operator list of the manual."""

import re
from pathlib import Path

import ge

DOCS = Path(__file__).parents[2] / "docs"


def test_the_manual_lists_every_op_as_it_is():
    (listed,) = re.findall(r"```text\n(.*?)```", (DOCS / "graphs.md").read_text(), re.S)
    assert listed.splitlines() == [getattr(ge.op, name).__doc__ for name in dir(ge.op)]
