"""Each type of task other than a kernel, run to a result."""

import pytest

from ge import rt
from ge.errors import GeError, Status
from ge.loader import TaskInfoFactory
from ge.model import tasks
from ge.model.tasks import TaskType
from ge_native.loader.layout import FEATURE_MAP
from tests.loader.support import Builder, chain, ints, status_of, words

LOADED = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 19, 20, 22, 23, 24, 25, 31, 32}
INTERNAL, FAILED, INVALID = Status.INTERNAL_ERROR, Status.FAILED, Status.PARAM_INVALID


@pytest.fixture(params=["fixed", "dynamic"])
def builder(request):
    """A model with the input x. When that is dynamic, every later tensor moves with it."""
    builder = Builder()
    length = builder.symbol("n") if request.param == "dynamic" else 2
    builder.x = builder.input("x", [length], "int32")
    builder.lengths = (2, 700, 2) if request.param == "dynamic" else (2, 2)
    return builder


def addend(model, builder, **inputs):
    """What the model adds to x, at each of its lengths."""
    found = set()
    for length in builder.lengths:
        x = ints(range(1000, 1000 + length))
        found.update((model.run({"x": x, **inputs})["y"] - x).tolist())
    (only,) = found
    return only


@pytest.mark.parametrize("number", sorted({*TaskType, 99} - LOADED))
def test_other_types_are_refused_by_name(number):
    name = TaskType(number).name if number != 99 else "99"
    with pytest.raises(GeError, match=name) as caught:
        TaskInfoFactory().create(number)
    assert caught.value.status == INVALID


def test_events_order_streams_on_every_run(any_bench, builder):
    first, second = builder.ints(*builder.x.desc.shape), builder.ints(*builder.x.desc.shape)
    builder.task(TaskType.EVENT_WAIT, 0, event_id=0)
    builder.output("y", builder.add(second, 100))
    builder.add(builder.x, 1, first, stream=1)
    builder.add(first, 10, second, stream=1)
    builder.task(TaskType.EVENT_RECORD, 1, event_id=0)
    assert addend(any_bench.load(builder), builder) == 111


def test_a_wait_without_a_record_is_reported(bench):
    builder = Builder()
    builder.task(TaskType.EVENT_WAIT, event_id=0)
    limit = bench.driver.get_option("deadlock_ms")
    bench.callback(bench.driver.set_option, "deadlock_ms", limit)
    bench.driver.set_option("deadlock_ms", 10)
    with pytest.raises(GeError, match="event"):
        bench.load(builder).run({})


def test_markers_have_no_effect_on_data(bench, builder):
    builder.task(TaskType.FUSION_START)
    y = builder.add(builder.x, 1)
    builder.task(TaskType.FUSION_END)
    builder.task(TaskType.PROFILER_TRACE, log_timestamp=tasks.LogTimeStampDef(logid=4242))
    builder.task(TaskType.MODEL_END_GRAPH)
    builder.add(builder.x, 50, y)  # after the end
    builder.output("y", y)
    assert addend(bench.load(builder), builder) == 1
    points, count = rt.ffi.new("geTracePoint[4096]"), rt.ffi.new("uint32_t *")
    bench.driver.call("geTakeTracePoints", points, len(points), count)
    assert points[count[0] - 1].id == 4242


def test_model_exit_is_the_end_of_data(bench):
    builder = chain()
    builder.task(TaskType.MODEL_EXIT)
    status = status_of(bench.load(builder).run, {"x": ints(range(6))})
    assert status == rt.ACL_ERROR_RT_END_OF_SEQUENCE


def switch(builder, left, right, condition=rt.RT_LESS, targets=(1,), **attrs):
    attrs |= {"switch_condition": condition, "active_stream_list": list(targets)}
    op = builder.op("StreamSwitch", [left, right], **attrs)
    builder.task(TaskType.STREAM_SWITCH, stream_switch=tasks.StreamSwitchDef(op.id))
    return op


@pytest.mark.parametrize(("dtype", "limit"), [("int32", 5), ("int64", 1 << 40)])
def test_stream_switch(any_bench, builder, dtype, limit):
    key, bound = builder.input("key", [], dtype), builder.const(limit, dtype)
    switch(builder, key, bound, _switch_data_type=int(dtype == "int64"))
    y = builder.add(builder.x, 1)
    builder.add(builder.x, 2, y, stream=1)
    builder.output("y", y)
    model = any_bench.load(builder)
    assert [addend(model, builder, key=key) for key in (4, limit, -1)] == [2, 1, 2]


def activate(builder, targets, turns):
    attrs = {"active_stream_list": targets, "_switch_branch_node_label": "branch"}
    op = builder.op("StreamActive", **attrs)
    for _ in range(turns):
        builder.task(TaskType.STREAM_ACTIVE, stream_active=tasks.StreamActiveDef(op.id))


def test_stream_active_takes_the_next_entry_each_time(bench, builder):
    first = builder.add(builder.x, 1)
    activate(builder, [2, 1], turns=2)
    builder.task(TaskType.EVENT_WAIT, 1, event_id=0)
    second = builder.add(first, 10, stream=2)
    builder.task(TaskType.EVENT_RECORD, 2, event_id=0)
    builder.output("y", builder.add(second, 100, stream=1))
    assert addend(bench.load(builder), builder) == 111


def switch_n(builder, key, data_type=1, values=(1, 2, 1, 3), streams=(1, 2), cases=2):
    op = builder.op("StreamSwitchN", [key], _batch_num=cases, active_stream_list=[1, 2])
    record = tasks.StreamSwitchNDef(op.id, 2, list(values), list(streams), 2, data_type)
    builder.task(TaskType.STREAM_SWITCH_N, stream_switch_n=record)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_stream_switch_n(any_bench, builder, dtype):
    switch_n(builder, builder.input("key", [2], dtype), int(dtype == "int64"))
    y = builder.add(builder.x, 10, stream=1)
    builder.add(builder.x, 20, y, stream=2)
    builder.output("y", y)
    model = any_bench.load(builder)
    assert [addend(model, builder, key=key) for key in ([1, 3], [1, 2])] == [20, 10]


def label(builder, index):
    op = builder.op("LabelSet", _label_switch_index=index)
    builder.task(TaskType.LABEL_SET, label_set=tasks.LabelDef(op.id))


def goto(builder, index):
    op = builder.op("LabelGotoEx", _label_switch_index=index)
    builder.task(TaskType.STREAM_LABEL_GOTO, label_goto_ex=tasks.LabelDef(op.id))


def jump_by(builder, index, labels, label_max=None):
    op = builder.op("LabelSwitchByIndex", [index], _label_switch_list=labels)
    record = tasks.LabelSwitchByIndexDef(op.id, label_max or len(labels))
    builder.task(TaskType.STREAM_LABEL_SWITCH_BY_INDEX, label_switch_by_index=record)


def branches(builder):
    """y = x + 10 for key -1, and x + 20 for key 0."""
    jump_by(builder, builder.add(builder.input("key", [], "int32"), 1), [0, 1])
    label(builder, 0)
    y = builder.add(builder.x, 10)
    goto(builder, 2)
    label(builder, 1)
    builder.add(builder.x, 20, y)
    label(builder, 2)
    builder.output("y", y)


def test_labels(any_bench, builder):
    branches(builder)
    model = any_bench.load(builder)
    assert [addend(model, builder, key=key) for key in (0, -1)] == [20, 10]
    with pytest.raises(GeError, match="LabelSwitchByIndex"):
        addend(model, builder, key=5)
    assert addend(model, builder, key=0) == 20


def test_a_loop(bench, builder):
    y, counter = builder.add(builder.x, 0), builder.add(builder.const(ints(0)), 0)
    label(builder, 0)
    builder.add(y, 7, y)
    builder.add(counter, 1, counter)
    jump_by(builder, counter, [0, 0, 0, 0, 1])
    label(builder, 1)
    builder.output("y", y)
    assert addend(bench.load(builder), builder) == 28


def copy(builder, task_type, **fields):
    op = builder.op("MemcpyAsync")
    builder.task(task_type, memcpy_async=tasks.MemcpyAsyncDef(op_index=op.id, **fields))


@pytest.mark.parametrize(("task_type", "copied"), [(13, True), (22, False)])
def test_copies_between_logical_addresses(bench, task_type, copied):
    builder = Builder(task_gen_base_addr=0x8000, task_gen_weight_addr=0x20000)
    builder.input("x", [4], "int32")
    builder.const(ints([8, 9]))
    builder.output("y", builder.ints(4))
    copy(builder, task_type, src=0x8004, dst=0x8200, count=8, dst_max=16)
    copy(builder, task_type, src=0x20000, dst=0x8208, count=8, dst_max=8)
    model = bench.load(builder)
    for x in ([1, 2, 3, 4], [5, 6, 7, 8]):
        assert model.run({"x": x})["y"].tolist() == [*x[1:3], 8, 9]
    assert [model.layout.boundary_place(i)[1] for i in range(2)] == [copied] * 2
    if not copied:
        assert model.tasks[0].args.address % 64 == 0


@pytest.mark.parametrize("task_type", [13, 22])
def test_a_copy_between_operands(any_bench, builder, task_type):
    y = builder.ints(*builder.x.desc.shape)
    op = builder.op("MemcpyAsync", [builder.add(builder.x, 3)], [y])
    builder.task(task_type, memcpy_async=tasks.MemcpyAsyncDef(op_index=op.id))
    builder.output("y", y)
    assert addend(any_bench.load(builder), builder) == 3


def test_a_collective_goes_to_the_library(bench):
    builder = Builder()
    x, y = builder.add(builder.input("x", [2, 3], "int32"), 1), builder.ints(2, 3)
    op = builder.op("HcomAllReduce", [x], [y], reduction="sum", used_stream_num=2)
    builder.task(TaskType.HCCL, kernel_hccl=tasks.KernelHcclDef(op.id, "HcomAllReduce"))
    builder.output("y", y)
    ge_model, seen = builder.build(), []

    def one_rank(call):
        seen.append(call)
        size, kind = 4 * call.element_count, rt.RT_MEMCPY_ADDR_DEVICE_TO_DEVICE
        bench.driver.memcpy_async(call.addresses + 8, size, call.addresses, size, kind, call.stream)

    assert status_of(bench.load, ge_model) == INTERNAL
    model = bench.load(ge_model, collectives=one_rank)
    assert model.run({"x": [[1, 2, 3], [4, 5, 6]]})["y"].tolist() == [[2, 3, 4], [5, 6, 7]]
    (call,) = seen
    assert (call.hccl_type, call.reduction, len(call.secondary_streams)) == (op.type, "sum", 2)
    arena = model.layout.get_region(FEATURE_MAP)[1]
    assert words(bench.driver.read(call.addresses, 8)) == [arena + x.offset]


FAULTS = {
    "stream": (lambda b, k: b.task(TaskType.FUSION_START, 3), FAILED),
    "event": (lambda b, k: b.task(TaskType.EVENT_RECORD, event_id=1), INTERNAL),
    "switch op": (lambda b, k: b.task(7, stream_switch=tasks.StreamSwitchDef(9)), INTERNAL),
    "switch condition": (lambda b, k: switch(b, k, k).attrs.pop("switch_condition"), INTERNAL),
    "switch inputs": (lambda b, k: switch(b, k, k).input_descs.pop(), INTERNAL),
    "switch stream": (lambda b, k: switch(b, k, k, targets=[3]), INTERNAL),
    "switch list": (lambda b, k: switch(b, k, k, targets=[1, 2]), INVALID),
    "switch list of another op": (
        lambda b, k: setattr(switch(b, k, k, targets=[1, 2]), "type", "Other"),
        FAILED,
    ),
    "active turn": (lambda b, k: activate(b, [1], turns=2), INTERNAL),
    "active stream": (lambda b, k: activate(b, [3], turns=1), INTERNAL),
    "switch n values": (lambda b, k: switch_n(b, k, values=[]), FAILED),
    "switch n streams": (lambda b, k: switch_n(b, k, streams=[1, 3]), FAILED),
    "switch n cases": (lambda b, k: switch_n(b, k, cases=1), FAILED),
    "label index": (lambda b, k: label(b, 2), INVALID),
    "label twice": (lambda b, k: (label(b, 0), label(b, 0)), INVALID),
    "goto index": (lambda b, k: goto(b, 2), INTERNAL),
    "goto unset": (lambda b, k: goto(b, 1), INVALID),
    "jump list": (lambda b, k: jump_by(b, k, []), INTERNAL),
    "jump count": (lambda b, k: (label(b, 0), jump_by(b, k, [0], label_max=2)), INTERNAL),
    "jump unset": (lambda b, k: jump_by(b, k, [1]), INVALID),
    "copy op": (lambda b, k: b.task(13, memcpy_async=tasks.MemcpyAsyncDef(op_index=9)), INTERNAL),
    "copy address": (lambda b, k: copy(b, 13, src=512, dst=8, count=4, dst_max=4), INVALID),
    "copy end": (lambda b, k: copy(b, 22, src=510, dst=8, count=4, dst_max=4), INVALID),
    "copy size": (lambda b, k: copy(b, 13, src=0, dst=8, count=4, dst_max=3), INVALID),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_load_failures(bench, fault):
    spoil, expected = FAULTS[fault]
    builder = Builder(stream_num=3, event_num=1, label_num=2)
    spoil(builder, builder.tensor([2], "int64"))
    assert status_of(bench.load, builder) == expected


def test_a_failed_run_leaves_no_event_set(bench):
    builder = Builder()
    x, first = builder.input("x", [1], "int32"), builder.ints(1)
    builder.task(TaskType.EVENT_WAIT, 0, event_id=0)
    builder.output("y", builder.add(first, 10))
    builder.add(x, 1, first, stream=1)
    builder.task(TaskType.EVENT_RECORD, 1, event_id=0)
    builder.add(first, 0, stream=1)  # which may fail before stream 0 has cleared the event
    model = bench.load(builder, threads=1)
    bench.callback(bench.driver.set_option, "order_seed", 0)
    for seed in range(20):
        bench.driver.set_option("order_seed", seed)
        with pytest.raises(GeError, match="666"):
            model.run({"x": [665]})
        assert model.run({"x": [seed]})["y"].tolist() == [seed + 11]
