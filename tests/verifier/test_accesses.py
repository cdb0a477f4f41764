"""Faults of memory in task lists without branches."""

import pytest

from ge.model.tasks import TaskType
from ge.verifier import Limits
from ge.verifier.findings import MOST_FINDINGS
from tests.verifier.listing import INPUT_AT, MEMORY_SIZE, SIZE, WEIGHT_SIZE, Listing

SOFTMAX = {"_kernelname": "softmax", "_kernel_params": [0, 1, 0]}


def strided_copy(offset, stride):
    return {"_kernelname": "copy", "_kernel_params": [offset, stride]}


@pytest.fixture
def m():
    return Listing()


def test_a_race_names_both_tasks_and_the_bytes(m):
    a = m.kernel("make", m.x, at=128)
    with m.on(1):
        m.output(m.kernel("use", a, at=0))
    (finding,) = m.findings()
    assert finding.tasks == (1, 0)
    assert str(finding) == (
        'race: task 1 [node "use" (Work), stream 1] reads bytes [128, 192) of the feature map as '
        'input 0, task 0 [node "make" (Work), stream 0] writes them as output 0, and nothing '
        "orders the two"
    )


def test_a_reader_that_happens_to_go_first_is_a_race_and_nothing_else(m):
    with m.on(1):
        a = m.kernel("make", m.x, at=128)
    m.kernel("use", a, at=0)
    assert m.kinds() == ["race"]


@pytest.mark.parametrize(("at", "kinds"), [(0, ["race"]), (SIZE - 1, ["race"]), (SIZE, [])])
def test_two_writes_race_if_they_share_a_byte(m, at, kinds):
    m.kernel("one", m.x, at=0)
    with m.on(1):
        m.kernel("other", m.x, at=at)
    assert m.kinds() == kinds


@pytest.mark.parametrize("joined", [(1, 2), (1,), (2,)])
def test_reuse_must_follow_every_reader(m, joined):
    a = m.kernel("make", m.x, at=0)
    for stream in (1, 2):
        ready = m.record()
        with m.on(stream):
            m.wait(ready)
            m.kernel("use", a, at=SIZE * stream)
            done = m.record()
        if stream in joined:
            m.wait(done)
    m.kernel("reuse", m.x, at=0)
    assert m.kinds() == ([] if len(joined) == 2 else ["race"])


def test_order_passes_through_a_third_stream_but_not_to_later_tasks(m):
    a = m.kernel("early", m.x, at=0)
    first = m.record()
    b = m.kernel("late", m.x, at=64)
    with m.on(1):
        m.wait(first)
        second = m.record()
    with m.on(2):
        m.wait(second)
        m.kernel("use early", a, at=128)
        assert m.kinds() == []
        m.kernel("use late", b, at=192)
    assert m.kinds() == ["race"]


def test_a_partly_written_input(m):
    half = m.kernel("half", m.x, at=0, size=32)
    m.kernel("use", m.tensor("Reshape", inputs=[half], at=0, _no_task=True), at=64)
    (finding,) = m.findings()
    assert "reads bytes [32, 64) of the feature map as input 0, but nothing has" in finding.text


def test_an_output_that_nothing_writes(m):
    m.output(m.tensor("Work", "y", [m.x], at=0))
    (finding,) = m.findings()
    assert finding.kind == "unwritten"
    assert 'output "y"' in finding.text


@pytest.mark.parametrize("reader", ["task", "caller"])
def test_two_live_tensors_in_the_same_bytes(m, reader):
    a = m.kernel("a", m.x, at=0)
    m.kernel("b", m.x, at=32)
    m.output(m.kernel("use", a, at=128) if reader == "task" else a)
    (finding,) = m.findings()
    assert finding.kind == "overlap"
    assert all(part in finding.text for part in ('"a"', '"b"', "[32, 64)"))


def test_free_concats_and_slices_pass_bytes_on(m):
    parts = [m.kernel("part", m.x, at=at) for at in (0, 64)]
    whole = m.tensor("ConcatD", inputs=parts, at=0, size=128, _no_task=True)
    middle = m.tensor("StridedSliceD", inputs=[whole], at=32, _no_task=True)
    m.kernel("use", middle, at=256)
    m.kernel("outside the slice", m.x, at=96)
    m.kernel("use again", middle, at=256)
    assert m.kinds() == []
    m.kernel("use all", whole, at=256)
    assert m.kinds() == ["overlap"]


@pytest.mark.parametrize(
    ("kernel", "at", "kinds"),
    [
        (SOFTMAX, 0, []),
        (SOFTMAX, 4, ["overlap"]),
        (strided_copy(15, -1), 0, ["overlap"]),
        ({}, 0, []),
        ({}, 4, ["overlap"]),
    ],
)
def test_only_some_kernels_work_in_place_and_only_exactly(m, kernel, at, kinds):
    m.kernel("second", m.kernel("first", m.x, at=0), at=at, **kernel)
    assert m.kinds() == kinds


def test_a_tiling_function_sees_a_kernel_leave_its_operand(m):
    m.kernel("stride", m.x, at=0, **strided_copy(0, 2))
    (finding,) = m.findings()
    assert 'the kernel "copy" refuses' in finding.text


def test_workspaces_are_written(m):
    a = m.kernel("a", m.x, at=0)
    m.kernel("scratch", m.x, at=64)
    m.last_op.workspace_offsets, m.last_op.workspace_bytes = [60, 1 << 40], [4, 0]
    m.output(a)
    (finding,) = m.findings()
    assert "workspace 0" in finding.text


@pytest.mark.parametrize("at", [-1, MEMORY_SIZE - SIZE + 1, 1 << 62])
def test_an_address_outside_the_feature_map(m, at):
    m.kernel("stray", at=at)
    assert m.kinds() == ["out-of-range"]


def test_an_address_outside_the_weights(m):
    m.kernel("last", m.weight(WEIGHT_SIZE - SIZE), at=0)
    assert m.kinds() == []
    m.kernel("beyond", m.weight(WEIGHT_SIZE - SIZE + 1), at=0)
    assert m.kinds() == ["out-of-range"]


def test_a_write_to_an_input(m):
    m.kernel("careless", at=INPUT_AT - 1)
    (finding,) = m.findings()
    assert finding.kind == "read-only"
    assert 'input "x"' in finding.text


@pytest.mark.parametrize(
    ("fields", "kinds"),
    [
        ({}, []),
        ({"src": INPUT_AT, "dst": 0, "count": SIZE, "dst_max": SIZE}, []),
        ({"src": 1 << 20, "dst": 0, "count": SIZE, "dst_max": SIZE}, []),
        ({"src": INPUT_AT, "dst": 0, "count": 8, "dst_max": SIZE}, ["unwritten"]),
        ({"src": 512, "dst": 0, "count": SIZE, "dst_max": SIZE}, ["unwritten"]),
        ({"src": INPUT_AT, "dst": 0, "count": SIZE, "dst_max": 8}, ["out-of-range"]),
        ({"src": 1 << 30, "dst": 0, "count": SIZE, "dst_max": SIZE}, ["out-of-range"]),
        ({"src": INPUT_AT, "dst": 1 << 20, "count": 8, "dst_max": 8}, ["read-only", "unwritten"]),
    ],
)
def test_copies(m, fields, kinds):
    m.output(m.copy(m.x, at=0, **fields))
    assert m.kinds() == kinds


def test_variables_count_as_written_and_can_race():
    m = Listing(variable_size=SIZE, task_gen_variable_addr=1 << 30)
    variable = m.tensor("Variable", at=1 << 30)
    m.kernel("assign", variable, m.x, at=1 << 30)
    m.kernel("read", variable, at=0)
    assert m.kinds() == []
    with m.on(1):
        m.kernel("read elsewhere", variable, at=64)
    (finding,) = m.findings()
    assert "bytes [0, 64) of the variables" in finding.text


@pytest.mark.parametrize("limit", ["streams", "events", "tasks", "memory"])
def test_limits(m, limit):
    event = m.record()
    with m.on(1):
        m.wait(event)
    enough = Limits(streams=2, events=1, tasks=2, huge_tasks=2, memory=MEMORY_SIZE)
    assert m.kinds(limits=enough) == []
    assert m.kinds(limits=enough._replace(**{limit: getattr(enough, limit) - 1})) == ["limit"]


def test_a_task_of_unknown_effect_is_not_vouched_for(m):
    m.task(TaskType.FFTS_TASK)
    assert m.kinds() == ["unproven"]


def test_findings_are_bounded(m):
    for _ in range(3 * MOST_FINDINGS):
        m.kernel("stray", at=-1)
    assert len(m.findings()) == MOST_FINDINGS
