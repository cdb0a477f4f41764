"""What the ranks of a test job run: `python -m tests.collectives.ranks PROGRAM [ARGUMENT...]`."""

import fcntl
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import ge
from ge import op
from ge.collectives import ending

WORLD = {"group": "hccl_world_group"}
REDUCTIONS = {"sum": np.sum, "prod": np.prod, "max": np.max, "min": np.min}
DTYPES = ("float32", "float64", "float16", ml_dtypes.bfloat16, "int8", "int32", "uint64", "bool")


def tensor_of(rank, rows, dtype):
    """Small whole numbers, whose sums and products are exact in any order."""
    x = np.random.default_rng(rank).integers(-3, 4, (rows, 5)).astype(dtype)
    if rank == 1 and x.dtype.kind not in "biu":
        x[:1, 0] = np.nan
    return x


def every_collective(size, dtype):
    x = op.Data(shape=("rows", 5), dtype=dtype, name="x")
    outputs = {"gather": op.HcomAllGather(x, rank_size=size, **WORLD)}
    ids = op.Data(shape=(), dtype="int64", name="id")
    outputs["root x"], outputs["root id"] = op.HcomBroadcast(x, ids, root_rank=size - 1, **WORLD)
    for name in REDUCTIONS:
        outputs[name] = op.HcomAllReduce(x, reduction=name, **WORLD)
        outputs[f"my {name}"] = op.HcomReduceScatter(x, reduction=name, rank_size=size, **WORLD)
    return ge.Graph(outputs)


def compare_with_numpy(model, rows, dtype):
    rank, size = ge.collectives.rank(), ge.collectives.size()
    tensors = [tensor_of(each, rows, dtype) for each in range(size)]
    expected = {"gather": np.concatenate(tensors), "root x": tensors[-1]}
    expected["root id"] = np.int64(size - 1)
    for name, reduce in REDUCTIONS.items():
        with np.errstate(all="ignore"):
            expected[name] = reduce(np.stack(tensors), axis=0).astype(dtype)
        expected[f"my {name}"] = np.split(expected[name], size)[rank]
    found = model.run({"x": tensors[rank], "id": np.int64(rank)})
    for name, value in expected.items():
        assert (found[name].dtype, found[name].shape) == (value.dtype, value.shape), name
        np.testing.assert_array_equal(found[name].astype(float), value.astype(float), name)


def all_reduce(shape=(4,), dtype="float32", reduction="sum"):
    y = op.HcomAllReduce(op.Data(shape=shape, dtype=dtype, name="x"), reduction=reduction, **WORLD)
    with ge.compile(ge.Graph({"y": y})) as model:
        return model.run({"x": np.ones(shape, dtype)})["y"]


def results(folder, device="cpu"):
    size = ge.collectives.size()
    for dtype in DTYPES if device == "cpu" else DTYPES[:1]:
        with ge.compile(every_collective(size, dtype), device=device) as model:
            for rows in 2 * size, 0:
                compare_with_numpy(model, rows, dtype)
            if dtype == "float32":
                model.save(path := Path(folder, f"{ge.collectives.rank()}.om"))
    with ge.load(path, device=device) as model:
        compare_with_numpy(model, 6000 * size, "float32")


def in_loops_and_branches():
    """Odd ranks have one core and even ranks two, so their streams run in different orders."""
    rank, size = ge.collectives.rank(), ge.collectives.size()
    x = op.Data(shape=(3,), name="x")

    def body(i, total):
        def largest():
            return op.HcomAllReduce(total, reduction="max", **WORLD)

        total = op.HcomAllReduce(total, reduction="sum", **WORLD)
        return op.Add(i, 1), op.If(op.Equal(i, 1), then_branch=largest, else_branch=lambda: total)

    before = op.HcomAllReduce(x, reduction="min", **WORLD)
    _, looped = op.While(0, x, cond=lambda i, _: op.Less(i, 3), body=body)
    after = op.HcomAllGather(x, rank_size=size, **WORLD)
    ge.rt.open_driver().set_option("cores", 2)
    with ge.compile(ge.Graph([before, looped, after]), threads=2 - rank % 2) as model:
        for seed in range(4):
            ge.rt.open_driver().set_option("order_seed", seed * (rank + 1))
            found = list(model.run({"x": np.full(3, rank + 1, np.float32)}).values())
            assert found[0].tolist() == [1] * 3
            assert found[1].tolist() == [size**3 * (size + 1) / 2] * 3
            assert found[2].tolist() == np.repeat(np.arange(size) + 1, 3).tolist()
    ge.rt.open_driver().set_option("order_seed", 0)


def variables():
    rank, size = ge.collectives.rank(), ge.collectives.size()
    plain, nested = (op.Variable(np.float32([rank]), name=name) for name in ("plain", "nested"))
    op_in_branch = op.If(
        op.Data(shape=(), dtype="bool"),
        then_branch=lambda: op.HcomBroadcast(nested, root_rank=1, **WORLD)[0],
        else_branch=lambda: op.Identity(nested),
    )
    targets = [*op.HcomBroadcast(plain, root_rank=size - 1, **WORLD), op_in_branch]
    with ge.Session() as session:
        session.add_graph(0, ge.Graph(targets=targets))
        session.run_graph(0, [np.True_])
        assert session.get_variables() == {"plain": [size - 1], "nested": [1]}


def forked_child():
    """It leaves as a script does, through the exit handlers."""
    if ge.collectives.rank() == 1:
        if not (child := os.fork()):
            signal.alarm(30)
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0


def disagreements():
    """Each is an error on every rank, after which the ranks are still in step."""
    rank, size = ge.collectives.rank(), ge.collectives.size()
    for odd, said in (
        ({"shape": (5,)}, r"\(sum\) of 5 float32"),
        ({"dtype": "int32"}, r"\(sum\) of 4 int32"),
        ({"reduction": "max"}, r"\(max\) of 4 float32"),
    ):
        both = rf"rank 0 runs HcomAllReduce \(sum\) of 4 float32.*rank 1 runs HcomAllReduce {said}"
        with pytest.raises(ge.DeviceError, match=both) as caught:
            all_reduce(**odd if rank == 1 else {})
        assert "HcomAllReduce" in caught.value.where
    x = op.Data(shape=(1, 16, 2, 2), name="x")
    tiled = op.TransData(x, src_format="NCHW", dst_format="NC1HWC0")
    tiled = op.HcomAllReduce(tiled, reduction="sum", **WORLD)
    y = op.TransData(tiled, src_format="NC1HWC0", dst_format="NCHW")
    graph = ge.Graph([y] if rank else [y, tiled])
    with ge.compile(graph) as model, pytest.raises(ge.DeviceError, match="unconverted as NCHW"):
        model.run({"x": np.ones(x.shape, np.float32)})
    (y,) = op.HcomBroadcast(op.Data(shape=(4,), name="x"), root_rank=0, **WORLD)
    with ge.compile(ge.Graph(y)) as model, pytest.raises(ge.DeviceError, match="HcomBroadcast"):
        all_reduce() if rank else model.run({"x": np.ones(4, np.float32)})
    with pytest.raises(ge.UnsupportedError, match=f"needs 7 ranks, but the job has {size}"):
        ge.compile(every_collective(7, "float32"))
    assert all_reduce().tolist() == [size] * 4


def everything(folder):
    results(folder)
    in_loops_and_branches()
    variables()
    forked_child()
    disagreements()
    overlap(folder)


def overlap(folder):
    """Rank 1 joins the collective only once rank 0 has run the op behind it."""
    sign = Path(folder, "rank 0 has computed")

    def leave_sign(x):
        if ge.collectives.rank() == 0:
            sign.touch()
        return x

    ge.register_op("LeaveSign", leave_sign, infer=lambda x: (x.dtype, x.shape))
    x = op.Data(shape=(1,), name="x")
    graph = ge.Graph({"y": op.HcomAllReduce(x, reduction="sum", **WORLD), "z": op.LeaveSign(x)})
    with ge.compile(graph) as model:
        while ge.collectives.rank() == 1 and not sign.exists():
            time.sleep(0.01)
        assert model.run({"x": [1]})["y"] == [ge.collectives.size()]


def beside_mpi4py():
    from mpi4py import MPI

    assert ge.collectives.rank() == MPI.COMM_WORLD.Get_rank()
    assert all_reduce().tolist() == [MPI.COMM_WORLD.allreduce(1)] * 4


def desert(how):
    """Rank 1 deserts the job, and the limit is short only once both are surely running."""
    deserts = os.environ["PMI_RANK"] == "1"
    if how != "never_arrives":
        all_reduce()
    limit = "5" if how == "never_arrives" else "0.5"  # mpiexec must first hear from rank 0
    os.environ["GE_COLLECTIVE_TIMEOUT"] = "60" if deserts or how == "raises" else limit
    if deserts and how == "raises":
        raise RuntimeError("rank 1 gives up")
    if deserts and how == "is_killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if deserts:
        time.sleep(600)
    if how != "never_exits":
        all_reduce()


def be_left_waiting():
    """Only rank 0 returns, and it will abort the job when it exits."""
    all_reduce()
    if ge.collectives.rank() == 1:
        time.sleep(600)
    os.environ["GE_COLLECTIVE_TIMEOUT"] = "0.1"


def abort_while_launcher_lags():
    """mpiexec's proxy, the ranks' parent, sleeps from before rank 0's last words until after."""
    be_left_waiting()
    os.kill(os.getppid(), signal.SIGSTOP)
    subprocess.Popen(["sh", "-c", f"sleep 1; kill -CONT {os.getppid()}"])
    for stream in sys.stdout, sys.stderr:  # more than the proxy takes in one read
        fcntl.fcntl(stream, fcntl.F_SETPIPE_SZ, 1 << 19)
        print("." * (1 << 18), file=stream)


def abort_with_bad_streams(how):
    be_left_waiting()
    if how == "closed":
        sys.stderr.close()
    if how == "blocked":
        _, writing = os.pipe()
        sys.stdout = open(writing, "w", buffering=1 << 22)  # noqa: SIM115
        print("." * (1 << 21))
        ending._ENDING_LIMIT = 2
    sys.exit()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    print("finished", flush=True)
