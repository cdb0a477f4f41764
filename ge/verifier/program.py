"""The control structure of a task list: what each task does to streams, events and labels."""

from __future__ import annotations

from collections import Counter
from enum import Enum, auto
from typing import NamedTuple

from ge.errors import ModelError, describe_node
from ge.model.descs import Attrs, OpDesc
from ge.model.ge_model import GeModel
from ge.model.tasks import TaskDef, TaskType
from ge.verifier.findings import Findings, Kind

# How the left operand of a switch may compare with the right, and when each condition holds.
ORDERS = frozenset("<=>")
_CONDITIONS = tuple(map(frozenset, ("=", "<>", ">", ">=", "<", "<=")))

_RECORDS = {
    TaskType.KERNEL_EX: "kernel_ex",
    TaskType.HCCL: "kernel_hccl",
    TaskType.STREAM_SWITCH: "stream_switch",
    TaskType.STREAM_ACTIVE: "stream_active",
    TaskType.LABEL_SET: "label_set",
    TaskType.MEMCPY_ASYNC: "memcpy_async",
    TaskType.STREAM_SWITCH_N: "stream_switch_n",
    TaskType.MEMCPY_ADDR_ASYNC: "memcpy_async",
    TaskType.STREAM_LABEL_SWITCH_BY_INDEX: "label_switch_by_index",
    TaskType.STREAM_LABEL_GOTO: "label_goto_ex",
}
_WITHOUT_EFFECT = {
    *(TaskType.FUSION_START, TaskType.FUSION_END, TaskType.CMO, TaskType.BARRIER),
    *(TaskType.PROFILER_TRACE, TaskType.PROFILER_TRACE_EX),
}
COPIES = {TaskType.MEMCPY_ASYNC, TaskType.MEMCPY_ADDR_ASYNC}
_KERNELS = {TaskType.KERNEL, TaskType.ALL_KERNEL}
COMPUTATIONS = {*_KERNELS, TaskType.KERNEL_EX, TaskType.HCCL}
_TYPE_NAMES = {member.value: member.name for member in TaskType}


class Action(Enum):
    WORK = auto()
    RECORD = auto()
    WAIT = auto()
    ACTIVATE = auto()
    LABEL = auto()
    JUMP = auto()
    BRANCH = auto()
    END = auto()  # of its own stream
    EXIT = auto()  # of the run, which then has no outputs


class Place(NamedTuple):
    stream: int
    position: int


class Step(NamedTuple):
    task: int
    action: Action
    event: int = 0
    targets: tuple[Place, ...] = ()
    orders: frozenset[str] | None = None  # of a comparison: those that lead to the first target
    meeting: Place | None = None  # the label at which the ways of a branch come together


def integer(attrs: Attrs, name: str, default: int | None = None) -> int:
    value = attrs.get(name, default)
    if not isinstance(value, int):
        raise ModelError(f"the attribute {name} is missing or is not an integer")
    return value


def integers(attrs: Attrs, name: str) -> list[int]:
    values = attrs.get(name, [])
    if not isinstance(values, list | tuple) or not all(isinstance(x, int) for x in values):
        raise ModelError(f"the attribute {name} is not a list of integers")
    return list(values)


class Program:
    """Whatever cannot be decoded is a finding, after which the program must not be executed."""

    def __init__(self, model: GeModel, findings: Findings) -> None:
        self.model, self._findings = model, findings
        self.ops = {op.id: op for graph in model.graphs for op in graph.ops}
        self.stream_count = integer(model.attrs, "stream_num", 0)
        self.event_count = integer(model.attrs, "event_num", 0)
        self._label_count = integer(model.attrs, "label_num", 0)
        self.task_ops = [self.ops.get(_op_index(task)) for task in model.tasks]
        self.recorders: dict[int, list[int]] = {}
        self.waiters: dict[int, list[int]] = {}
        self._labels: dict[int, Place] = {}
        self._activations: Counter[int] = Counter()
        self._dormant: set[int] = set()

        # Streams are numbered here in the order of their ids, leaving out those without tasks.
        self.stream_ids = sorted({self.stream_id(task) for task in model.tasks})
        self._numbers = {stream_id: number for number, stream_id in enumerate(self.stream_ids)}
        self.streams: list[list[Step]] = [[] for _ in range(len(self.stream_ids) + 1)]
        self.places: list[Place] = []
        for index, task in enumerate(model.tasks):
            stream = self._numbers[self.stream_id(task)]
            self.places.append(Place(stream, len(self.streams[stream])))
            self.streams[stream].append(Step(index, Action.WORK))
        self._decode_all()
        self.heads = [n for n in range(len(self.stream_ids)) if n not in self._dormant]
        for steps in self.streams:
            _find_meetings(steps, self.places)

    def stream_id(self, task: TaskDef) -> int:
        return 0 if self.stream_count == 1 else task.stream_id

    def describe(self, index: int) -> str:
        task, op = self.model.tasks[index], self.task_ops[index]
        what = describe_node(op.name, op.type) if op else _TYPE_NAMES.get(task.type, task.type)
        return f"task {index} [{what}, stream {self.stream_id(task)}]"

    def describe_op(self, op_id: int) -> str:
        op = self.ops[op_id]
        return describe_node(op.name, op.type)

    def _decode_all(self) -> None:
        if len(self.ops) != sum(len(graph.ops) for graph in self.model.graphs):
            self._findings.add(Kind.MALFORMED, "two ops have the same id")
        tasks = self.model.tasks
        for index in sorted(range(len(tasks)), key=lambda i: tasks[i].type != TaskType.LABEL_SET):
            stream, position = self.places[index]
            try:
                _check_index("stream", self.stream_id(tasks[index]), self.stream_count)
                self.streams[stream][position] = self._decode(index, tasks[index])
            except ModelError as error:
                self._findings.add(Kind.MALFORMED, f"{self.describe(index)}: {error.cause}", index)

    def _decode(self, index: int, task: TaskDef) -> Step:
        if task.type in _KERNELS or task.type in _RECORDS:
            if (op := self.task_ops[index]) is None:
                raise ModelError("it names no op of the model")
            if task.type in COMPUTATIONS or task.type in COPIES:
                return Step(index, Action.WORK)
            return self._decode_control(index, task, op)
        if task.type in (TaskType.EVENT_RECORD, TaskType.EVENT_WAIT):
            _check_index("event", task.event_id, self.event_count)
            waits = task.type == TaskType.EVENT_WAIT
            (self.waiters if waits else self.recorders).setdefault(task.event_id, []).append(index)
            return Step(index, Action.WAIT if waits else Action.RECORD, task.event_id)
        if task.type == TaskType.MODEL_END_GRAPH:
            return Step(index, Action.END)
        if task.type == TaskType.MODEL_EXIT:
            return Step(index, Action.EXIT)
        if task.type not in _WITHOUT_EFFECT:
            text = f"{self.describe(index)} is of a type whose effects the verifier does not know"
            self._findings.add(Kind.UNPROVEN, text, index)
        return Step(index, Action.WORK)

    def _decode_control(self, index: int, task: TaskDef, op: OpDesc) -> Step:
        here = self.places[index]
        if task.type == TaskType.LABEL_SET:
            label = integer(op.attrs, "_label_switch_index")
            _check_index("label", label, self._label_count)
            if self._labels.setdefault(label, here) != here:
                raise ModelError(f"label {label} is set twice")
            return Step(index, Action.LABEL)
        if task.type == TaskType.STREAM_LABEL_GOTO:
            target = self._label(integer(op.attrs, "_label_switch_index"))
            return Step(index, Action.JUMP, targets=(target,))
        if task.type == TaskType.STREAM_LABEL_SWITCH_BY_INDEX:
            labels = dict.fromkeys(integers(op.attrs, "_label_switch_list"))
            if not labels or len(op.input_descs) != 1:
                raise ModelError("a label switch needs one input and at least one label")
            return Step(index, Action.BRANCH, targets=tuple(map(self._label, labels)))

        targets = tuple(map(self._start_of, integers(op.attrs, "active_stream_list")))
        if task.type != TaskType.STREAM_ACTIVE or "_switch_branch_node_label" in op.attrs:
            self._dormant.update(target.stream for target in targets)
        following = Place(here.stream, here.position + 1)
        if task.type == TaskType.STREAM_ACTIVE:
            entry = self._activations[op.id]
            self._activations[op.id] += 1
            if entry >= len(targets):
                raise ModelError("its op lists no stream for it to start")
            return Step(index, Action.ACTIVATE, targets=(targets[entry],))
        if task.type == TaskType.STREAM_SWITCH:
            condition = integer(op.attrs, "switch_condition")
            _check_index("condition", condition, len(_CONDITIONS))
            if len(targets) != 1 or len(op.input_descs) != 2:
                raise ModelError("a stream switch needs two inputs and one stream")
            return Step(index, Action.BRANCH, 0, (*targets, following), _CONDITIONS[condition])
        assert task.stream_switch_n
        if not (targets := tuple(map(self._start_of, task.stream_switch_n.true_stream_id))):
            raise ModelError("it lists no stream to start")
        has_default = following.position < len(self.streams[here.stream])
        return Step(index, Action.BRANCH, targets=targets + (following,) * has_default)

    def _label(self, label: int) -> Place:
        if label not in self._labels:
            raise ModelError(f"no task sets label {label}")
        return self._labels[label]

    def _start_of(self, stream_id: int) -> Place:
        """The last of `streams` is empty, and stands for all that have no task."""
        _check_index("stream", stream_id, self.stream_count)
        return Place(self._numbers.get(stream_id, len(self.stream_ids)), 0)


def _op_index(task: TaskDef) -> int:
    if task.type in _KERNELS:
        kernel = task.kernel if task.type == TaskType.KERNEL else task.kernel_with_handle
        return kernel.context.op_index if kernel else -1
    record = getattr(task, _RECORDS[TaskType(task.type)]) if task.type in _RECORDS else None
    return record.op_index if record else -1


def _check_index(what: str, index: int, count: int) -> None:
    if not 0 <= index < count:
        raise ModelError(f"{what} {index} is not one of the {count} that there are")


def _find_meetings(steps: list[Step], places: list[Place]) -> None:
    """The ways of a branch meet at the first label that no jump among them goes beyond.

    A poor guess costs only time: paths are merged when their states agree, wherever that is.
    """
    spans: list[tuple[int, int]] = []  # from a later jump to its farthest reach; the nearest last
    for position in reversed(range(len(steps))):
        step = steps[position]
        if step.action not in (Action.JUMP, Action.BRANCH):
            continue
        stream = places[step.task].stream
        reach = max((to.position for to in step.targets if to.stream == stream), default=0)
        while spans and spans[-1][0] < reach:
            reach = max(reach, spans.pop()[1])
        spans.append((position, reach))
        if position < reach < len(steps) and steps[reach].action is Action.LABEL:
            steps[position] = step._replace(meeting=Place(stream, reach))
