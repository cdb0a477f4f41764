"""docs/kernel-graph.md covers the public names, and its example runs."""

import re
from pathlib import Path

from ge import anf

TEXT = (Path(__file__).parents[2] / "docs/kernel-graph.md").read_text()


def test_every_public_name_is_documented():
    queries = [name for name in vars(anf.AnfAlgo) if not name.startswith("_")]
    assert {*anf.__all__, *queries} <= set(re.findall(r"\w+", TEXT))


def test_the_example():
    names = {}
    exec(re.search(r"```python\n(.*?)```", TEXT, re.S)[1], names)
    assert (names["y"] == 1).all()
