"""Events, branches, loops and activations."""

from contextlib import ExitStack
from functools import partial

import pytest

from ge.model.tasks import TaskType
from ge.verifier import history
from tests.verifier.listing import Listing


@pytest.fixture
def m():
    return Listing()


def side_stream(m, stream, work, join=True):
    """As a subgraph uses one: started by an activation and joined by an event."""
    m.activate(stream)
    with m.on(stream):
        result = work()
        done = m.record()
    if join:
        m.wait(done)
    return result


def test_a_wait_without_a_record(m):
    m.wait(0)
    (finding,) = m.findings()
    assert str(finding) == (
        "deadlock: task 0 [EVENT_WAIT, stream 0] waits for event 0 for ever: no task records it"
    )


def test_two_streams_that_wait_for_each_other(m):
    for stream in (0, 1):
        with m.on(stream):
            m.wait(stream)
            m.record(1 - stream)
    assert sorted(finding.tasks for finding in m.findings()) == [(0, 3), (2, 1)]
    assert m.kinds() == ["deadlock"]


def test_one_record_serves_one_wait(m):
    event = m.record()
    for stream in (1, 2):
        with m.on(stream):
            m.wait(event)
    assert m.kinds() == ["deadlock"]


@pytest.mark.parametrize("acknowledged", [True, False])
@pytest.mark.parametrize("detour", [True, False])
def test_an_event_may_be_reused_only_after_its_wait(m, acknowledged, detour):
    m.record(0)
    with m.on(1):
        m.wait(0)
        m.record(1)
        m.wait(0)
    if acknowledged:
        m.wait(1)
    if detour:  # so that the first wait happens to come before the second record
        with m.on(2):
            m.record(2)
        m.wait(2)
    m.record(0)
    assert (m.kinds() == []) if acknowledged else ("event" in m.kinds())


def test_a_record_on_only_one_branch(m):
    for branch in m.branches():
        if branch:
            m.record(0)
    with m.on(1):
        m.wait(0)
    assert m.kinds() == ["deadlock"]


def test_a_wait_on_only_one_branch_leaves_the_event_for_the_next_run(m):
    with m.on(1):
        event = m.record()
    for branch in m.branches():
        if branch:
            m.wait(event)
    assert m.kinds() == ["event"]


def test_each_branch_may_record_the_same_event(m):
    for _ in m.branches():
        m.kernel("write", at=0)
        m.record(0)
    with m.on(1):
        m.wait(0)
        m.kernel("write", at=0)
    assert m.kinds() == []


@pytest.mark.parametrize("silent", [None, 0, 1, 2])
def test_every_branch_must_write_the_result(m, silent):
    for branch in m.branches(3):
        with m.subgraph(f"branch {branch}"):
            data = m.tensor("Data", at=m.x.offset, _parent_node_index=1)
            if branch != silent:
                m.output(m.kernel("result", data, at=0))
    result = m.tensor("Case", inputs=[m.x, m.x], at=0)
    m.last_op.subgraph_names = [f"branch {branch}" for branch in range(3)]
    m.output(result)
    findings = m.findings()
    assert ["on some path nothing" in f.text for f in findings] == [True] * (silent is not None)


def test_a_branch_that_overwrites_a_live_tensor(m):
    a = m.kernel("a", m.x, at=0)
    for branch in m.branches():
        m.kernel("local", m.x, at=64 * branch)
    m.output(a)
    assert m.kinds() == ["overlap"]


@pytest.mark.parametrize("unjoined", [None, 0, 1])
def test_the_streams_of_a_branch_must_be_joined(m, unjoined):
    for branch in m.branches():
        side_stream(m, 1 + branch, lambda: m.kernel("side", at=0), join=branch != unjoined)
    m.kernel("reuse", at=0)
    assert m.kinds() == ([] if unjoined is None else ["race"])


@pytest.mark.parametrize("dormant", [True, False])
def test_an_activation_orders_only_a_stream_that_waits_for_it(m, dormant):
    a = m.kernel("a", m.x, at=0)
    m.activate(1, dormant)
    with m.on(1):
        m.kernel("use", a, at=64)
    assert m.kinds() == ([] if dormant else ["race"])


@pytest.mark.parametrize("join", [True, False])
@pytest.mark.parametrize("depth", [1, 3])
def test_a_race_between_two_iterations(m, join, depth):
    with ExitStack() as loops:
        for _ in range(depth):
            loops.enter_context(m.loop())
        a = m.kernel("make", m.x, at=0)
        side_stream(m, 1, lambda: m.kernel("use", a, at=64), join)
    assert m.kinds() == ([] if join else ["race"])


def test_a_loop_may_run_no_iteration(m):
    with m.loop():
        a = m.kernel("a", m.x, at=0)
    m.output(a)
    assert m.kinds() == ["unwritten"]


def test_a_loop_that_overwrites_what_its_next_iteration_reads(m):
    a = m.kernel("a", m.x, at=0)
    with m.loop():
        m.kernel("use", a, at=64)
        m.kernel("as if a were dead", m.x, at=0)
    assert m.kinds() == ["overlap"]


def test_a_wait_in_a_loop_for_a_record_outside_it(m):
    with m.on(1):
        event = m.record()
    with m.loop():
        m.wait(event)
    assert "deadlock" in m.kinds()


@pytest.mark.parametrize("late_reader", [True, False])
def test_a_body_must_read_its_state_before_it_replaces_it(m, late_reader):
    start = m.copy(m.x, at=0)
    with m.loop("cond"), m.subgraph("body"):
        state = m.tensor("Data", at=0, _parent_node_index=0)
        m.output(m.kernel("next", m.kernel("step", state, at=64), at=0))
        if late_reader:
            m.kernel("too late", state, at=128)
    result = m.tensor("While", inputs=[start], at=0)
    m.last_op.subgraph_names = ["cond", "body"]
    m.output(result)
    assert m.kinds() == (["overlap"] if late_reader else [])


@pytest.mark.parametrize("inside", [True, False])
def test_an_inner_loop_must_not_replace_the_outer_state_that_it_reads(m, inside):
    start = m.copy(m.x, at=0)
    with m.loop("cond"), m.subgraph("body"):
        state = m.tensor("Data", at=0, _parent_node_index=0)
        with ExitStack() as inner_loop:
            inner_loop.enter_context(m.loop())
            m.kernel("use", state, at=64)
            if not inside:
                inner_loop.close()
            m.output(m.kernel("next", m.x, at=0))
    m.op("While", inputs=[start], at=0).subgraph_names = ["cond", "body"]
    assert m.kinds() == (["overlap"] if inside else [])


@pytest.mark.parametrize("way", ["goto", "activation", "switch", "around a branch"])
def test_a_run_that_cannot_end(m, way):
    (head,) = m.new_labels(1)
    m.label(head)
    if way == "activation":
        m.activate(0, dormant=False)
    elif way == "switch":
        m.switch(m.x, [head, head])
    else:
        if way == "around a branch":
            list(m.branches())
        m.goto(head)
    assert m.kinds() == ["unproven" if way == "around a branch" else "deadlock"]


@pytest.mark.parametrize("streams", [(0, 0), (0, 3)])
@pytest.mark.parametrize(("other", "kinds"), [(">=", []), (">", ["unwritten"]), ("!=", None)])
def test_stream_switches_on_the_same_values_agree(m, streams, other, kinds):
    limit = m.weight()
    for target, stream, condition in zip((1, 2), streams, ("<", other), strict=True):
        with m.on(stream):
            m.stream_switch(m.x, condition, limit, target)
    results = []
    for target in (1, 2):
        with m.on(target):
            results.append(m.kernel("result", m.x, at=0))
    m.output(m.tensor("Merge", inputs=results, at=0))
    if kinds is None:  # both hold for "<", unless the first switch ends the stream of the second
        kinds = ["race"] * (streams[0] != streams[1]) + ["unwritten"]
    assert m.kinds() == kinds


@pytest.mark.parametrize("work_after_back_edge", [True, False])
def test_a_loop_of_stream_switch_and_activation(m, work_after_back_edge):
    m.kernel("start", at=0)
    m.activate(1)
    with m.on(1):
        m.stream_switch(m.kernel("test", at=64), "<", m.weight(), 2)
        m.kernel("after the loop", at=0)
    with m.on(2):
        m.kernel("body", at=0)
        m.activate(1)
        if work_after_back_edge:
            m.kernel("straggler", at=0)
    assert m.kinds() == (["race"] if work_after_back_edge else [])


def test_a_jump_to_another_stream_carries_the_order_along(m):
    (label,) = m.new_labels(1)
    a = m.kernel("a", m.x, at=0)
    m.goto(label)
    m.kernel("never reached", at=0)
    with m.on(1):
        m.task(TaskType.MODEL_END_GRAPH)
        m.label(label)
        m.output(m.kernel("use", a, at=64))
    assert m.kinds() == []


def test_an_exit_needs_no_outputs(m):
    for branch in m.branches():
        if branch:
            m.output(m.kernel("result", m.x, at=0))
        else:
            m.task(TaskType.MODEL_EXIT)
    assert m.kinds() == []


@pytest.mark.parametrize(
    "fault",
    [
        lambda m: m.goto(0),
        lambda m: m.label(0),
        lambda m: m.label("first"),
        lambda m: [m.label(label) for label in [*m.new_labels(1)] * 2],
        lambda m: m.switch(m.x, []),
        lambda m: m.activate(7),
        lambda m: m.task(TaskType.EVENT_WAIT, event_id=3),
        lambda m: m.task(TaskType.KERNEL),
        lambda m: m.kernel("k", at=0, _kernelname="unheard of", _kernel_params=[]),
        lambda m: m.kernel("k", m.x, at=0, _kernelname="softmax", _kernel_params=["x"]),
        lambda m: m.kernel("k", at=0, size=-4),
        lambda m: m.model.attrs.update(stream_num="many"),
        lambda m: m.model.attrs.update(memory_size=1.5),
    ],
)
def test_malformed_models(m, fault):
    fault(m)
    assert m.kinds() == ["malformed"]


def count_executions(m, monkeypatch):
    executed, execute = [], history.History.execute
    monkeypatch.setattr(history.History, "execute", lambda *a: executed.append(execute(*a)))
    assert m.kinds() == []
    return len(executed)


def test_branches_in_a_row_and_side_by_side_are_each_followed_once(m, monkeypatch):
    for index in range(300):
        with m.on(index % 3):
            for branch in m.branches():
                work = partial(m.kernel, "k", at=64 * m.stream)
                side_stream(m, 3 + 2 * index + branch, work)
    assert count_executions(m, monkeypatch) == 300 * 3


def test_the_oldest_of_many_possible_writers_is_remembered(m):
    m.kernel("stale", at=0)
    results = []
    for _ in range(1500):
        with m.loop():
            results.append(m.kernel("result", at=0))
    m.output(m.tensor("Merge", inputs=results, at=0))
    (finding,) = m.findings()
    assert finding.tasks == (0,)


def test_branches_nested_beyond_the_recursion_limit(m, monkeypatch):
    ends = []
    for _ in range(1200):
        inside, end = m.new_labels(2)
        m.switch(m.weight(), [end, inside])
        m.label(inside)
        ends.append(end)
    m.kernel("innermost", at=0)
    for end in reversed(ends):
        m.label(end)
    assert count_executions(m, monkeypatch) == 1201


def test_nested_loops_do_not_cost_exponentially(m, monkeypatch):
    with ExitStack() as loops:
        for _ in range(30):
            loops.enter_context(m.loop())
        m.kernel("innermost", at=0)
    assert count_executions(m, monkeypatch) < 2 * 30**2
