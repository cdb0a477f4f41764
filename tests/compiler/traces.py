"""Finds races the slow and obvious way, one concrete run at a time, as a check on the verifier."""

import math
import random
from collections import Counter, defaultdict

from ge.dtypes import item_bits
from ge.model.tasks import TaskType


def span(offset, desc):
    return range(offset, offset + math.prod(desc.shape) * item_bits(desc.dtype) // 8)


def _accesses(op):
    inputs = zip(op.input_offsets, op.input_descs, op.is_input_const, strict=True)
    reads = [(span(offset, desc), False) for offset, desc, is_const in inputs if not is_const]
    return reads + [(span(*x), True) for x in zip(op.output_offsets, op.output_descs, strict=True)]


def has_race(model, seed):
    """Run a static model with random branches. Each step keeps a bit for all those before it."""
    rng = random.Random(seed)
    ops = {op.id: op for graph in model.graphs for op in graph.ops}
    streams, labels, dormant = defaultdict(list), {}, set()
    for task in model.tasks:
        if task.type == TaskType.LABEL_SET:
            labels[task.label_set.label_id] = len(streams[task.stream_id])
        elif task.type == TaskType.STREAM_ACTIVE:
            dormant.add(task.stream_active.active_stream_id)
        streams[task.stream_id].append(task)
    positions = {stream: 0 for stream in streams if stream not in dormant}
    starts, before, fired, visits, done = defaultdict(list), defaultdict(int), {}, Counter(), []

    def access(stream, op):
        for new, writes in _accesses(op):
            for bit, (old, wrote) in enumerate(done):
                unordered = not before[stream] >> bit & 1
                if (
                    unordered
                    and (writes or wrote)
                    and max(new.start, old.start) < min(new.stop, old.stop)
                ):
                    return True
            before[stream] |= 1 << len(done)
            done.append((new, writes))
        return False

    while True:
        for stream, waiting in starts.items():
            if waiting and stream not in positions:
                positions[stream] = 0
                before[stream] |= waiting.pop(0)
        heads = (streams[stream][position] for stream, position in positions.items())
        task = next(
            (t for t in heads if t.type != TaskType.EVENT_WAIT or t.event_id in fired), None
        )
        if task is None:
            return False
        stream = task.stream_id
        positions[stream] += 1
        match task.type:
            case TaskType.KERNEL if access(stream, ops[task.kernel.context.op_index]):
                return True
            case TaskType.EVENT_RECORD:
                fired[task.event_id] = before[stream]
            case TaskType.EVENT_WAIT:
                before[stream] |= fired.pop(task.event_id)
            case TaskType.STREAM_ACTIVE:
                starts[task.stream_active.active_stream_id].append(before[stream])
            case TaskType.STREAM_LABEL_GOTO:
                positions[stream] = labels[task.label_goto_ex.label_id]
            case TaskType.STREAM_LABEL_SWITCH_BY_INDEX:
                op = ops[task.label_switch_by_index.op_index]
                if access(stream, op):
                    return True
                visits[op.id] += 1
                ways = op.attrs["_label_switch_list"]  # a loop's first way leaves it
                positions[stream] = labels[rng.choice(ways if visits[op.id] < 6 else ways[:1])]
        if positions[stream] == len(streams[stream]):
            del positions[stream]
