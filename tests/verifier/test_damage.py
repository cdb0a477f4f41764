"""Whatever a file holds, the verifier reports on it and raises nothing."""

import copy
import dataclasses
import random

import pytest

from ge.model.descs import Edge
from ge.model.shapes import Instruction, Reg
from ge.verifier import verify
from tests.compiler.random_graphs import random_graph
from tests.compiler.support import build

NUMBERS = [-1, 0, 1, 2, 7, 9, 13, 20, 23, 513, 2**31, 2**63 - 1, -(2**63)]
ATTRIBUTES = [*NUMBERS, "text", b"", 0.5, [], [0], [3, 2**40], ["text"], {}, Reg(2**20), [Reg(0)]]


def records_of(model):
    ops = [op for graph in model.graphs for op in graph.ops]
    parts = [getattr(task, f.name) for task in model.tasks for f in dataclasses.fields(task)]
    return [
        *(model.tasks + ops + [desc for op in ops for desc in op.output_descs]),
        *filter(dataclasses.is_dataclass, parts),
        *[model, model.shapes] * 10,
    ]


def damaged(value, rng):
    """Another value of the type that a file could give in this place."""
    match value:
        case bool():
            return not value
        case int() | Reg():
            return rng.choice(NUMBERS) if isinstance(value, int) else Reg(rng.choice(NUMBERS))
        case Edge() | Instruction():
            return value._replace(**{rng.choice(value._fields): rng.choice(NUMBERS)})
        case dict() if value:
            return value | {rng.choice(list(value)): rng.choice(ATTRIBUTES)}
        case list() | tuple() if value and type(value) in (list, tuple):
            at = rng.randrange(len(value))
            middle = type(value)([damaged(value[at], rng)] * rng.randint(0, 2))
            return value[:at] + middle + value[at + 1 :]
    return value


@pytest.mark.parametrize("dynamic", [False, True])
def test_damaged_models(dynamic):
    sound, rng = build(random_graph(0, dynamic=dynamic)[0]), random.Random(0)
    kinds = set()
    for _ in range(40):
        model = copy.deepcopy(sound)
        for record in rng.sample(records_of(model), 6):
            name = rng.choice(dataclasses.fields(record)).name
            setattr(record, name, damaged(getattr(record, name), rng))
        kinds |= {finding.kind for finding in verify(model).findings}
    assert "malformed" in kinds
    assert len(kinds) > 2
