"""The tasks that collectives compile to, and a world of one."""

import subprocess
import sys

import numpy as np
import pytest

import ge
from ge import op
from ge.collectives import world
from ge.collectives.calls import Call
from ge.model.tasks import KernelHcclDef, TaskType
from ge.session.model import parts_of
from ge_native import kernels
from tests.collectives.ranks import DTYPES, WORLD, compare_with_numpy, every_collective
from tests.rt.support import ROOT
from tests.verifier.listing import SIZE, Listing

X = np.eye(8, dtype=np.float32)


def total(x, **named):
    return op.HcomAllReduce(x, reduction="sum", **WORLD, **named)


def streams_of(graph):
    with ge.compile(graph) as model:
        compiled = parts_of(model)[0].ge_model
    ops = {each.id: each for each in compiled.graphs[0].ops}
    collective = [task for task in compiled.tasks if task.type == TaskType.HCCL]
    names = [ops[task.kernel_hccl.op_index].name for task in collective]
    return names, {each.name: each.stream_id for each in ops.values()}


def test_a_model_that_is_lowered_again_makes_the_same_call(tmp_path, monkeypatch):
    x = op.TransData(op.Data(shape=(1, 16, 2, 2)), src_format="NCHW", dst_format="NC1HWC0")
    y = op.TransData(total(x, name="sum"), src_format="NC1HWC0", dst_format="NCHW")
    with ge.compile(ge.Graph(y)) as model:
        model.save(tmp_path / "sum.om")
    monkeypatch.setattr(kernels, "VERSION", -1)
    with ge.load(tmp_path / "sum.om") as model:
        (desc,) = (each for each in parts_of(model)[0].ge_model.graphs[0].ops if each.name == "sum")
    assert Call.of(desc.type, desc.attrs).kept_format == "NCHW"


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_world_of_one(dtype):
    assert (ge.collectives.rank(), ge.collectives.size()) == (0, 1)
    with ge.compile(every_collective(1, dtype)) as model:
        compare_with_numpy(model, 3, dtype)


def test_a_profile_shows_the_time_of_a_collective():
    with ge.compile(ge.Graph({"y": total(op.Data(shape=X.shape, name="x"))})) as model:
        (timed,) = ge.profile(model, {"x": X}).ops
    assert (timed.type, timed.kernel, timed.calls) == ("HcomAllReduce", "HCCL", 1)
    assert timed.seconds > 0


def test_mpi_is_needed_only_among_peers(tmp_path):
    with ge.compile(ge.Graph({"y": total(op.Data(shape=(1,), name="x"))})) as model:
        model.save(tmp_path / "net.om")
    code = """if True:
        import os, sys, ge
        sys.modules["mpi4py"] = None
        assert ge.load("net.om").run({"x": [2]})["y"] == [2]
        assert "ge.compiler" not in sys.modules
        os.environ["PMI_SIZE"] = "2"
        ge.load("net.om")"""
    command, env = [sys.executable, "-c", code], {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert 'install GE with its "mpi" extra' in done.stderr.splitlines()[-1]


def test_compute_goes_on_beside_a_collective():
    x = op.Data(shape=(8, 8), name="x")
    first = op.MatMul(x, x, name="first")
    update = op.SoftmaxV2(total(first, name="one"), name="update")
    second = op.MatMul(first, x, name="second")
    order, streams = streams_of(ge.Graph([update, total(second, name="two")]))
    assert order == ["one", "two"]
    assert streams["one"] == streams["two"]
    assert len({streams["one"], streams["update"], streams["second"]}) == 3


def test_collectives_are_not_merged_folded_or_dropped():
    x = op.Data(shape=(8, 8), name="x")
    outputs = [total(x, name="a"), total(x, name="b"), total(op.Const(X), name="c")]
    order, _ = streams_of(ge.Graph(outputs, targets=[total(x, name="d")]))
    assert order == ["a", "b", "c", "d"]


def behind_a_switch(x, p):
    skipped, taken = op.Switch(x, p)
    return op.Merge(skipped, total(taken))[0]


@pytest.mark.parametrize(
    "first",
    [
        behind_a_switch,
        lambda x, p: op.If(p, x, x, then_branch=lambda a, _: total(a), else_branch=op.Add),
        lambda x, _: op.If(True, then_branch=lambda: total(x), else_branch=lambda: x),
        lambda x, _: op.PartitionedCall(f=lambda: total(x)),
        lambda x, _: total(op.Unique(x)[0]),
        lambda x, p: behind_a_switch(op.Unique(x)[0], p),
    ],
)
def test_a_collective_keeps_its_turn_whatever_is_rewritten_around_it(first, monkeypatch):
    kind, seen = type(world.current()), []
    run = kind.run
    monkeypatch.setattr(kind, "run", lambda *args: seen.append(args[1].reduction) or run(*args))
    x, p = op.Data(shape=(2,), name="x"), op.Data(shape=(), dtype="bool", name="p")
    graph = ge.Graph([first(x, p), op.HcomAllReduce(x, reduction="max", **WORLD)], inputs=[x, p])
    with ge.compile(graph) as model:
        model.run({"x": [1, 2], "p": True})
    assert seen == ["sum", "max"]


def test_conversions_around_an_all_reduce_cancel():
    x = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
    tiled = op.TransData(op.Data(shape=x.shape, name="x"), src_format="NCHW", dst_format="NC1HWC0")
    y = op.TransData(total(tiled), src_format="NC1HWC0", dst_format="NCHW")
    with ge.compile(ge.Graph({"y": y})) as model:
        assert [task.type for task in parts_of(model)[0].ge_model.tasks] == [TaskType.HCCL]
        np.testing.assert_array_equal(model.run({"x": x})["y"], x)


def test_the_tools_see_through_a_collective():
    graph = ge.Graph({"y": op.Exp(total(op.Neg(op.Data(shape=(8, 8), name="x")), name="sum"))})
    with ge.compile(graph) as model:
        np.testing.assert_array_equal(ge.intermediates(model, {"x": X})["sum"], -X)


def test_a_variable_with_a_value_is_broadcast_without_a_session():
    (y,) = op.HcomBroadcast(op.Variable(X, name="w"), root_rank=0, **WORLD)
    with ge.compile(ge.Graph({"y": y})) as model:
        np.testing.assert_array_equal(model.run({})["y"], X)


def collective(listing, type, at, size=SIZE, **attrs):
    result = listing.tensor(type, type, [listing.x], at, size, **WORLD, **attrs)
    listing.task(TaskType.HCCL, kernel_hccl=KernelHcclDef(result.edge.producer, type))
    return result


@pytest.mark.parametrize(("ordered", "kinds"), [(True, []), (False, ["deadlock"])])
def test_the_verifier_wants_collectives_in_one_order(ordered, kinds):
    listing = Listing()
    first = collective(listing, "HcomAllReduce", 0, reduction="sum")
    event = listing.record() if ordered else None
    with listing.on(1):
        if ordered:
            listing.wait(event)
        second = collective(listing, "HcomBroadcast", SIZE, root_rank=0)
    listing.output(first, second)
    assert listing.kinds() == kinds


@pytest.mark.parametrize(
    ("type", "size", "attrs", "kinds"),
    [
        ("HcomAllGather", 2 * SIZE, {"rank_size": 2}, []),
        ("HcomAllGather", 2 * SIZE, {"rank_size": 3}, ["malformed"]),
        ("HcomReduceScatter", SIZE // 2, {"rank_size": 2, "reduction": "min"}, []),
        ("HcomReduceScatter", SIZE, {"rank_size": 2, "reduction": "min"}, ["malformed"]),
        ("HcomAllReduce", SIZE, {"reduction": "mean"}, ["malformed"]),
    ],
)
def test_the_verifier_checks_sizes_against_ranks(type, size, attrs, kinds):
    listing = Listing()
    listing.output(collective(listing, type, 0, size, **attrs))
    assert listing.kinds() == kinds
