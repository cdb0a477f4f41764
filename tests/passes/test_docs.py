"""docs/passes.md names only what exists, and accounts for all of GraphEngine's passes."""

import re
from pathlib import Path

import numpy as np
import pytest

import ge
from ge import op
from ge.passes import control_flow, dataflow, variables
from tests.passes.support import ALL_PASSES

ROOT = Path(__file__).parents[2]
TEXT = (ROOT / "docs/passes.md").read_text()
NAMES = list(dict.fromkeys(name for name, _ in ALL_PASSES))
EXCUSED = {
    *("Permute", "ControlTrigger", "IteratorOp", "GlobalStepInsert", "LinkGenMaskNodes"),
    *("HcclContinuousMemcpy", "AssignRemove", "InplaceSupportCheck", "FlowCtrl", "CompileNodes"),
    *("AtomicAddrClean", "EndOfSequenceAddControl", "MemcpyAddrAsync"),
}


def table(first_heading):
    lines = re.search(rf"^\| {first_heading} \|.*\n.*\n((?:\|.*\n)+)", TEXT, re.M)[1].splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def test_the_pipeline_is_listed_in_order():
    assert [name.strip("`") for name, _ in table("Pass")] == NAMES


def test_every_upstream_pass_has_a_counterpart_or_an_excuse():
    steps = [name.strip("`") for name, _ in table("Step")]
    assert set(steps) <= {*dir(control_flow), *dir(dataflow), *dir(variables)}
    rows = table("GraphEngine")
    assert len({row[0] for row in rows}) == len(rows) == 57 + 4
    assert {name for name, mark, *_ in rows if mark} == EXCUSED
    for name, mark, here, how in rows:
        if here == "None":
            assert mark, name
            assert how, name
            continue
        for ours in (item.strip("`") for item in here.split(", ")):
            assert ours in NAMES or ours in steps or (ROOT / ours).is_file(), f"{name}: {ours}"


def there(x, format="NC1HWC0"):
    return op.TransData(x, src_format="NCHW", dst_format=format)


def back(x):
    return op.TransData(x, src_format="NC1HWC0", dst_format="NCHW")


def nested_switches(x):
    is_big = op.Greater(op.ReduceSum(x, [0, 1, 2, 3]), 0)
    no, yes = op.Switch(x, is_big)
    never, still = op.Switch(yes, is_big)
    return op.Merge(op.Neg(no), op.Merge(op.Exp(never), op.Abs(still))[0])[0]


def dead_branch(x):
    no, yes = op.Switch(x, True)
    return op.Merge(op.Exp(no), op.Abs(yes))[0]


@pytest.mark.parametrize(
    ("upstream", "make", "remaining"),
    [
        ("AddN", op.AddN, ""),
        ("Merge", lambda x: op.Merge(x)[0], ""),
        ("DimensionAdjust", lambda x: op.Squeeze(op.ExpandDims(x, 0), axis=[0]), ""),
        ("DimensionCompute", lambda x: op.Reshape(x, op.Shape(op.Exp(x))), ""),
        ("SwitchDeadBranchElimination", dead_branch, "Abs"),
        ("SwitchLogicRemove", nested_switches, "ReduceSumD FusedElementwise If Abs Neg"),
        (
            "TransOpNearbyAllreduceFusion",
            lambda x: back(op.HcomAllReduce(there(x), reduction="sum", group="world")),
            "HcomAllReduce",
        ),
        (
            "TransposeTransData",
            lambda x: op.TransData(
                op.Transpose(x, [0, 2, 3, 1]), src_format="NHWC", dst_format="NC1HWC0"
            ),
            "PadV3D Reshape TransposeD",
        ),
    ],
)
def test_rows_that_span_several_stages(upstream, make, remaining, tmp_path):
    assert upstream in [row[0] for row in table("GraphEngine")]
    graph = ge.Graph({"y": make(op.Data(shape=(2, 3, 4, 5), name="x"))}, name="root")
    ge.compile(graph, dump_graphs=tmp_path).close()
    finals = "".join(path.read_text() for path in tmp_path.glob(f"*-{NAMES[-1]}.txt"))
    types = re.findall(r"^  %\d+ = (\w+)", finals, re.M)
    assert sorted(set(types) - {"Data", "Const", "NetOutput"}) == sorted(remaining.split())


def test_the_example(monkeypatch):
    monkeypatch.setattr("ge.session.pass_options._registered", {})
    exec(re.search(r"```python\n(.*?)```", TEXT, re.S)[1], {})
    with ge.compile(ge.Graph({"y": op.Relu(op.Data(shape=(1,), name="x"))})) as model:
        assert model.run({"x": np.float32([-10])})["y"] == [-1]
