"""DavinciModel from assign to release, with the caller's memory, streams and options."""

import itertools
import os
import signal
import threading

import numpy as np
import pytest

from ge import rt
from ge.errors import GeError, Status
from ge.loader import DataBuffer, DavinciModel, Dump, PreparedModel
from ge.loader.testing import OpDescBuilder, Tensor, empty_model, tensor_desc
from ge.model import om
from ge.model.descs import Edge
from ge.model.ge_model import GeModel
from ge.model.tasks import TaskType
from ge_native.loader.layout import FEATURE_MAP, WEIGHTS
from tests.loader import test_tasks
from tests.loader.support import Bench, Builder, chain, ints, private_driver, status_of

X = list(range(6))
Y = list(range(111, 117))
BAD_BUFFER = Status.ACL_ERROR_GE_PARAM_INVALID


def test_assign_and_init_check_their_preconditions(bench):
    model = bench.enter_context(DavinciModel(bench.driver))
    assert status_of(model.assign, None) == Status.FAILED
    assert status_of(model.init) == Status.PARAM_INVALID
    model.assign(GeModel())
    assert status_of(model.init) == Status.INTERNAL_ERROR
    model.assign(chain().build(), allow_code=True)
    model.priority = 8
    assert status_of(model.init) == Status.PARAM_INVALID
    assert status_of(model.run, {"x": X}) == Status.ACL_ERROR_GE_EXEC_MODEL_ID_INVALID
    model.priority = 7
    model.init()
    assert status_of(model.init) == Status.INTERNAL_ERROR
    assert model.run({"x": X})["y"].tolist() == Y
    model.release()
    model.release()
    assert status_of(model.run, {"x": X}) == Status.ACL_ERROR_GE_EXEC_MODEL_ID_INVALID


def test_a_model_without_tasks(bench):
    model = bench.load(empty_model())
    assert model.layout.get_region(FEATURE_MAP)[::2] == (0x123, 81_000_000)
    assert model.layout.get_region(WEIGHTS)[::2] == (0x456, 4_100_000)
    assert (len(model.streams.streams), len(model.streams.events)) == (1, 1)
    assert model.run({}) == {}


def test_the_op_builder():
    builder, desc = Builder(), tensor_desc([2, 2], "float16", "NCHW")
    op = (
        OpDescBuilder()
        .set_name("conv")
        .set_type("Conv2D")
        .set_stream_id(2)
        .set_event_id(3)
        .set_scope_id(4)
        .add_input(512, desc)
        .add_weight(ints([7]))
        .add_output(1024, desc)
        .add_workspace(2048, 64)
        .finish(builder)
    )
    assert (op.name, op.type, op.stream_id, op.id) == ("conv", "Conv2D", 2, 2)
    assert op.attrs == {"event_id": 3, "fusion_scope": 4}
    assert op.inputs == [Edge(1, 0), Edge(0, 0)]
    assert (op.input_offsets, op.is_input_const) == ([512, 0], [False, True])
    assert (op.output_offsets, op.workspace_offsets, op.workspace_bytes) == ([1024], [2048], [64])
    assert builder.build().weights.view(np.int32).tolist() == [7]


def with_weights():
    builder = Builder()
    builder.output("y", builder.add(builder.const(ints([4, 5])), 1))
    return builder.build()


def test_instances_share_mapped_weights_and_outlive_the_prepared_model(bench, tmp_path):
    om.save(with_weights(), tmp_path / "m.om")
    ge_model = om.load(tmp_path / "m.om")
    prepared = PreparedModel(ge_model, bench.driver, allow_code=True)
    models = [bench.enter_context(DavinciModel.load(prepared, threads=n)) for n in (1, 999)]
    assert {model.layout.get_region(WEIGHTS)[1] for model in models} == {
        ge_model.weights.ctypes.data
    }
    prepared.release()
    assert status_of(DavinciModel.load, prepared) == Status.PARAM_INVALID
    models[0].release()
    assert models[1].run({})["y"].tolist() == [5, 6]


def test_one_model_on_several_devices():
    ge_model = chain().build()
    drivers = rt.open_driver(), rt.open_driver("cpu:1"), private_driver(False)
    with Bench(drivers[0]) as a, Bench(drivers[1]) as b, Bench(drivers[2]) as c:
        for model in [bench.load(ge_model) for bench in (a, b, c)]:
            assert model.run({"x": X})["y"].tolist() == Y
            model.release()


def test_a_dropped_model_is_released_at_once(bench):
    before = bench.driver.live_counts()
    model = DavinciModel.load(PreparedModel(chain().build(), bench.driver, allow_code=True))
    assert bench.driver.live_counts() != before
    del model
    assert bench.driver.live_counts() == before


def test_the_callers_memory(any_bench):
    weights, feature_map = any_bench.buffer(8), any_bench.buffer(2048)
    assert any_bench.load(with_weights(), weights=weights).run({})["y"].tolist() == [5, 6]
    assert any_bench.download(weights) == [4, 5]
    model = any_bench.load(chain(), feature_map=feature_map)
    assert model.run({"x": X})["y"].tolist() == Y
    model.release()
    assert any_bench.download(feature_map)[128:134] == list(range(1, 7))


def test_the_callers_memory_must_suffice(bench):
    small = bench.buffer(4)
    assert status_of(bench.load, with_weights(), weights=small) == Status.FAILED
    for buffer in (small, small._replace(size=4096), DataBuffer(0, 4096)):
        assert status_of(bench.load, chain(), feature_map=buffer) == Status.PARAM_INVALID
    model = bench.load(chain(["n"]), feature_map=bench.buffer(2048))
    assert status_of(model.run, {"x": [0] * 500}) == Status.PARAM_INVALID
    assert model.run({"x": X})["y"].tolist() == Y


def test_too_large_a_feature_map(bench):
    status = status_of(bench.load, chain(memory_size=1 << 60))
    assert status == Status.ACL_ERROR_GE_MEMORY_ALLOCATION


def test_variables_outlive_the_model(bench):
    builder = Builder(variable_size=128, task_gen_variable_addr=1 << 40)
    counter = Tensor(tensor_desc([1], "int32"), (1 << 40) + 64)
    builder.op("Variable", [], [counter])
    builder.output("count", builder.add(counter, 1, counter))
    ge_model, variables = builder.build(), bench.upload([0] * 32)
    for expected in (1, 2):
        with bench.load(ge_model, variables=variables) as model:
            assert model.run({})["count"].tolist() == [expected]
    assert bench.load(ge_model).run({})["count"].tolist() == [1]


def with_constant():
    builder = Builder()
    value = builder.ints(2)
    builder.op("Constant", [], [value], value=ints([3, 4]))
    builder.output("value", value)
    builder.output("y", builder.add(value, 1))
    return builder


def test_a_constant_is_copied_to_its_place(any_bench):
    result = any_bench.load(with_constant()).run({})
    assert (result["value"].tolist(), result["y"].tolist()) == ([3, 4], [4, 5])


# Device buffers


@pytest.mark.parametrize("shape", [(6,), ("n",)])
def test_execute(any_bench, shape):
    model = any_bench.load(chain(shape))
    x, y = any_bench.upload(X), any_bench.buffer(24)
    assert model.execute([x], [y]) == [(6,)]
    assert any_bench.download(y) == Y
    assert model.run({"x": Y})["y"].tolist() == [value + 111 for value in Y]


def test_bad_buffers(bench):
    model, x, y = bench.load(chain()), bench.upload(X), bench.buffer(24)
    for inputs, outputs in [
        ([], [y]),
        ([x], [y, y]),
        ([x], [(y.address, 24)]),
        ([DataBuffer(0, 24)], [y]),
        ([x], [y._replace(size=20)]),
        ([x], [bench.buffer(20)._replace(size=24)]),
        ([x], [DataBuffer(bench.buffer(32).address + 2, 24)]),
        ([x], [x]),
    ]:
        assert status_of(model.execute, inputs, outputs) == BAD_BUFFER
    assert status_of(bench.load(chain(["n"])).execute, [x._replace(shape=None)], [y]) == BAD_BUFFER


def test_queued_executions_keep_their_own_buffers(any_bench):
    builder = chain()
    builder.output("copy", Tensor(tensor_desc([6], "int32"), 3 * 512))
    model, streams = any_bench.load(builder), [any_bench.stream(), any_bench.stream()]
    runs = [
        (any_bench.upload([i] * 6), any_bench.buffer(24), any_bench.buffer(24)) for i in range(20)
    ]
    for index, (x, *outputs) in enumerate(runs):
        model.execute([x], outputs, stream=streams[index % 3 == 0])
    assert model.run({"x": X})["y"].tolist() == Y  # which waits for them
    for index, (_, *outputs) in enumerate(runs):
        assert [any_bench.download(y) for y in outputs] == [[index + 111] * 6] * 2


def test_queued_executions_of_changing_shapes(bench):
    model, stream = bench.load(chain(["n"])), bench.stream()
    runs = [(bench.upload([1] * n), bench.buffer(4 * n)) for n in (5, 5, 3000, 2)]
    for x, y in runs:
        assert model.execute([x], [y], stream=stream) == [x.shape]
    model.release()  # which waits too
    assert all(set(bench.download(y)) == {112} for _, y in runs)


def test_a_queued_failure_is_named(bench):
    model, stream, y = bench.load(chain()), bench.stream(), bench.buffer(24)
    model.execute([bench.upload([666] * 6)], [y], stream=stream)
    with pytest.raises(GeError, match='node "plus1"'):
        model.synchronize(stream)
    model.execute([bench.upload(X)], [y], stream=stream)
    model.synchronize(stream)
    assert bench.download(y) == Y


def test_a_later_run_does_not_swallow_a_queued_failure(bench):
    model, stream = bench.load(chain()), bench.stream()
    model.execute([bench.upload([666] * 6)], [bench.buffer(24)], stream=stream)
    assert model.run({"x": X})["y"].tolist() == Y
    with pytest.raises(GeError, match='node "plus1"'):
        model.synchronize(stream)


def test_a_buffer_cannot_span_two_allocations(bench):
    model, y = bench.load(chain(["n"])), bench.buffer(1 << 20)
    first, second = sorted(bench.buffer(512).address for _ in range(2))
    size = second - first + 512
    assert status_of(model.execute, [DataBuffer(first, size, (size // 4,))], [y]) != Status.SUCCESS


def endless(streams):
    """A model that loops on its last stream for as long as `key` is 0."""
    builder = Builder()
    key = builder.add(builder.input("key", [], "int32"), 0)
    builder.output("y", key)
    test_tasks.label(builder, 0)
    test_tasks.jump_by(builder, key, [0, 1])
    test_tasks.label(builder, 1)
    for stream in range(1, streams):
        builder.add(builder.ints(1), 1, stream=stream)
    return builder


@pytest.mark.parametrize("streams", [1, 3])
def test_a_signal_stops_an_endless_loop(bench, streams):
    model = bench.load(endless(streams))
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    bench.callback(signal.signal, signal.SIGUSR1, previous)
    threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGUSR1]).start()
    with pytest.raises(KeyboardInterrupt):
        model.run({"key": 0})
    assert model.run({"key": 1})["y"] == 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_takes_over_a_model_that_another_thread_was_running(bench):
    inside, forked, parent = threading.Event(), threading.Event(), os.getpid()

    def pause(_tensor):
        inside.set()
        assert os.getpid() != parent or forked.wait(30)

    model = bench.load(chain(), dump=Dump(pause))
    runner = threading.Thread(target=model.run, args=[{"x": X}])
    runner.start()
    assert inside.wait(30)
    if (pid := os.fork()) == 0:
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            status = model.run({"x": X})["y"].tolist() != Y
            model.release()
        finally:
            os._exit(status)
    forked.set()
    runner.join()
    assert os.waitpid(pid, 0)[1] == 0


# Known nodes


def test_a_known_node_runs_in_whatever_memory_it_is_given(any_bench):
    builder = Builder()
    builder.x = builder.input("x", [2], "int32")
    test_tasks.branches(builder)
    allocations = any_bench.driver.live_counts()["bytes"]
    model = any_bench.load(builder, known_node=True)
    assert model.layout.get_region(FEATURE_MAP)[1] == 0
    assert any_bench.driver.live_counts()["bytes"] - allocations < 8192
    assert status_of(model.execute) == Status.ACL_ERROR_GE_EXEC_MODEL_ID_INVALID
    for key, expected in [(-1, [11, 12]), (0, [21, 22])]:
        inputs = [any_bench.upload([1, 2]), any_bench.upload(key)]
        y, feature_map = any_bench.buffer(8), any_bench.buffer(2048)
        model.update_known_node_args(inputs, [y], feature_map)
        model.execute()
        assert any_bench.download(y) == expected
        assert any_bench.download(feature_map)[256] == key + 1
    assert status_of(model.update_known_node_args, inputs * 2, [y], feature_map) == Status.FAILED


def test_constants_follow_a_known_node(bench):
    model = bench.load(with_constant(), known_node=True)
    for _ in range(2):
        outputs = [bench.buffer(8), bench.buffer(8)]
        model.update_known_node_args([], outputs, bench.buffer(1024))
        model.execute()
        assert [bench.download(buffer) for buffer in outputs] == [[3, 4], [4, 5]]


# Super kernels


def grouped(keys, length=6, last=(), **attrs):
    """A chain of additions of 1, with these group keys. "|" is a task that is no kernel."""
    builder = Builder(**{"_enable_l1_fusion": True} | attrs)
    value = builder.input("x", [builder.symbol("n") if length is None else length], "int32")
    for index, key in enumerate(keys):
        marks = {"_fusion_group_key": ord(key)} if key.isalpha() else {}
        if key == "|":
            builder.task(TaskType.FUSION_END)
        else:
            value = builder.add(value, 1, name=str(index), is_last_node=index in last, **marks)
    builder.output("y", value)
    return builder


def group_sizes(model):
    return [len(list(run)) for _, run in itertools.groupby(task.task_id for task in model.tasks)]


@pytest.mark.parametrize(
    ("keys", "last", "expected"),
    [
        ("aaa", (), [3]),
        ("aab.bb", (), [2, 1, 1, 2]),
        ("aa|aa", (), [2, 1, 2]),
        ("aaaa", [0], [1, 3]),
    ],
)
def test_super_kernels_group_launches(any_bench, keys, last, expected):
    model = any_bench.load(grouped(keys, last=last))
    assert group_sizes(model) == expected
    assert model.run({"x": X})["y"].tolist() == [x + len(keys.replace("|", "")) for x in X]


def test_super_kernels_follow_shapes_and_name_their_members(bench):
    model = bench.load(grouped("aaa", length=None))
    assert group_sizes(model) == [3]
    for length in (1, 100, 9):
        assert model.run({"x": [0] * length})["y"].tolist() == [3] * length
    with pytest.raises(GeError, match='node "2"'):
        model.run({"x": [664]})


def test_when_super_kernels_are_on(bench, monkeypatch):
    assert group_sizes(bench.load(grouped("aa", _enable_l1_fusion=False))) == [1, 1]
    assert group_sizes(bench.load(grouped("aa"), dump=Dump(print))) == [1, 1]
    monkeypatch.setenv("SKT_ENABLE", "1")
    assert group_sizes(bench.load(grouped("aa", _enable_l1_fusion=False))) == [2]
    monkeypatch.setenv("SKT_ENABLE", "100")
    assert group_sizes(bench.load(grouped("aa"))) == [1, 1]


# Dump


def test_dump_follows_zero_copy_and_shapes(any_bench):
    builder, seen = chain(["n"]), []
    builder.ops[3].attrs["_datadump_original_op_names"] = ["source"]
    model = any_bench.load(builder, dump=Dump(seen.append, ops=["plus1", "source"], inputs=True))
    model.run({"x": [1, 2]})
    model.run({"x": [5]})
    assert [(t.op.name, t.role, t.step, t.array.tolist()) for t in seen] == [
        ("plus1", "input", 0, [1, 2]),
        ("plus1", "output", 0, [2, 3]),
        ("plus100", "input", 0, [12, 13]),
        ("plus100", "output", 0, [112, 113]),
        ("plus1", "input", 1, [5]),
        ("plus1", "output", 1, [6]),
        ("plus100", "input", 1, [16]),
        ("plus100", "output", 1, [116]),
    ]


def test_dump_to_a_directory(bench, tmp_path):
    builder = chain()
    builder.ops[2].name = "../odd"
    bench.load(builder, dump=Dump(Dump.directory(tmp_path / "dump"))).run({"x": X})
    files = sorted((tmp_path / "dump" / "0").iterdir())
    assert files[1].name == "2.___odd.output.0.npy"
    assert [np.load(file)[0] for file in files] == [1, 11, 111]
    with pytest.raises(GeError, match="dump failed"):
        bench.load(chain(), dump=Dump(Dump.directory(files[0]))).run({"x": X})
