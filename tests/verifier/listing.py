"""Writes task lists by hand, faults included, in terms of tensors at chosen offsets."""

from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ge.dtypes import DataType
from ge.model import tasks
from ge.model.descs import Edge, GraphDesc, OpDesc, TensorDesc
from ge.model.ge_model import GeModel
from ge.model.tasks import KernelContext, KernelDef, KernelType, TaskDef, TaskType
from ge.verifier import verify

MEMORY_SIZE, WEIGHT_SIZE, SIZE = 4096, 256, 64
INPUT_AT = MEMORY_SIZE - SIZE


class Tensor(NamedTuple):
    edge: Edge
    offset: int
    desc: TensorDesc
    is_const: bool = False


class Listing:
    """`x` is the model's input. Tasks go on `stream`, and ops into the innermost subgraph."""

    def __init__(self, **attrs):
        self.model = GeModel(
            "listing", [GraphDesc("root")], weights=np.zeros(WEIGHT_SIZE, np.uint8)
        )
        self.model.attrs = {"memory_size": MEMORY_SIZE, "task_gen_weight_addr": 1 << 20} | attrs
        self.stream = self.streams = self.events = self.labels = self.ops = 0
        self._graph = self.model.graphs[0]
        self.x = self.tensor("Data", "x", at=INPUT_AT)

    def op(self, type, name="", inputs=(), at=None, size=SIZE, **attrs):
        op = OpDesc(name or type, type, self.ops, self.stream, attrs=attrs)
        for edge, offset, desc, is_const in inputs:
            op.inputs.append(edge)
            op.input_offsets.append(offset)
            op.input_descs.append(desc)
            op.is_input_const.append(is_const)
        if at is not None:
            op.output_offsets = [at]
            op.output_descs = [TensorDesc(DataType.FLOAT, (size // 4,), name=name)]
        self.ops += 1
        self._graph.ops.append(op)
        self.last_op = op
        return op

    def tensor(self, *args, **kwargs):
        """The output of an op without a task."""
        op = self.op(*args, **kwargs)
        return Tensor(Edge(op.id, 0), op.output_offsets[0], op.output_descs[0])

    def weight(self, at=0):
        tensor = self.tensor("Const", at=at)
        tensor.desc.data_offset = at
        return tensor._replace(is_const=True)

    def task(self, type, **records):
        self.model.tasks.append(TaskDef(type, self.stream, **records))

    def kernel(self, name, *inputs, at, size=SIZE, **attrs):
        result = self.tensor("Work", name, inputs, at, size, **attrs)
        kind = KernelType.TE if "_kernelname" in attrs else KernelType.AI_CPU
        context = KernelContext(kind, op_index=result.edge.producer)
        self.task(TaskType.KERNEL, kernel=KernelDef(context))
        return result

    def copy(self, source, at, size=SIZE, **fields):
        result = self.tensor("MemcpyAsync", "copy", [source], at, size)
        record = tasks.MemcpyAsyncDef(op_index=result.edge.producer, **fields)
        self.task(TaskType.MEMCPY_ASYNC, memcpy_async=record)
        return result

    def output(self, *results):
        self.op("NetOutput", inputs=results)

    @contextmanager
    def on(self, stream):
        outer, self.stream = self.stream, stream
        self.streams = max(self.streams, stream)
        yield
        self.stream = outer

    @contextmanager
    def subgraph(self, name):
        outer, self._graph = self._graph, GraphDesc(name)
        self.model.graphs.append(self._graph)
        yield
        self._graph = outer

    def record(self, event=None):
        event = self.events if event is None else event
        self.events = max(self.events, event + 1)
        self.task(TaskType.EVENT_RECORD, event_id=event)
        return event

    def wait(self, event):
        self.events = max(self.events, event + 1)
        self.task(TaskType.EVENT_WAIT, event_id=event)

    def activate(self, stream, dormant=True):
        marks = {"_switch_branch_node_label": "branch"} if dormant else {}
        op = self.op("StreamActive", active_stream_list=[stream], **marks)
        self.task(TaskType.STREAM_ACTIVE, stream_active=tasks.StreamActiveDef(op.id))

    def stream_switch(self, left, condition, right, stream):
        op = self.op(
            "StreamSwitch",
            inputs=[left, right],
            switch_condition=["==", "!=", ">", ">=", "<", "<="].index(condition),
            active_stream_list=[stream],
        )
        self.task(TaskType.STREAM_SWITCH, stream_switch=tasks.StreamSwitchDef(op.id))

    def new_labels(self, count):
        self.labels += count
        return range(self.labels - count, self.labels)

    def label(self, label):
        op = self.op("LabelSet", _label_switch_index=label)
        self.task(TaskType.LABEL_SET, label_set=tasks.LabelDef(op.id))

    def goto(self, label):
        op = self.op("LabelGotoEx", _label_switch_index=label)
        self.task(TaskType.STREAM_LABEL_GOTO, label_goto_ex=tasks.LabelDef(op.id))

    def switch(self, selector, labels):
        op = self.op("LabelSwitchByIndex", inputs=[selector], _label_switch_list=list(labels))
        record = tasks.LabelSwitchByIndexDef(op.id, len(labels))
        self.task(TaskType.STREAM_LABEL_SWITCH_BY_INDEX, label_switch_by_index=record)

    def branches(self, count=2):
        """For `for index in listing.branches():`, whose body writes each branch."""
        *starts, end = self.new_labels(count + 1)
        self.switch(self.x, starts)
        for index, start in enumerate(starts):
            self.label(start)
            yield index
            if index < count - 1:
                self.goto(end)
        self.label(end)

    @contextmanager
    def loop(self, condition=""):
        """`condition` names the subgraph of the loop's test."""
        head, body, end = self.new_labels(3)
        with self.subgraph(condition) if condition else nullcontext():
            self.label(head)
            self.switch(self.x, [end, body])
        self.label(body)
        yield
        self.goto(head)
        self.label(end)

    def finish(self):
        counts = {
            "stream_num": self.streams + 1,
            "event_num": self.events,
            "label_num": self.labels,
        }
        return replace(self.model, attrs=counts | self.model.attrs)

    def findings(self, **options):
        return verify(self.finish(), **options).findings

    def kinds(self, **options):
        return sorted({finding.kind.value for finding in self.findings(**options)})
