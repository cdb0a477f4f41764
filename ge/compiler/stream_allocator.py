"""StreamAllocator: from ops on logical streams to ops that a device can run in that order."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ge.errors import ModelError, Status, describe_node, quote
from ge.model.descs import Edge, GraphDesc, OpDesc
from ge.passes.rewrite import STREAM_LABEL
from ge_native.ordering import Order

_LIST = "active_stream_list"
_GROUP = "_continuous_stream_label"
_LABELLING = (STREAM_LABEL, "_active_label_list", "subgraph_first_active")
_SWITCHES = ("StreamSwitch", "StreamSwitchN")
_TASKS_PER_OP = 3  # GraphEngine's estimate, which no op of ours exceeds


def stream_capacity(tasks_per_stream: int) -> int:
    """How many ops and events one stream is trusted to hold."""
    return max(tasks_per_stream // _TASKS_PER_OP, 1)


class Cut(NamedTuple):
    """Where a stream was split."""

    origin: int  # the logical stream
    piece: int  # the new one
    last: OpDesc | None  # the op before the cut
    first: OpDesc


class StreamAllocator:
    """Fills in active lists, splits streams that are too long, and adds the events.

    The graphs are changed in place. Op ids give the launch order, and each op has the id of its
    logical stream, or -1 for none. An op waits for the producers of its data and control edges,
    or for the op ids that `dependencies` lists for it instead.
    """

    def __init__(
        self,
        graphs: Sequence[GraphDesc],
        *,
        tasks_per_stream: int = 1024,
        dependencies: Mapping[int, Sequence[int]] | None = None,
    ) -> None:
        self._graphs = graphs
        self._graph_of = {op.id: graph for graph in graphs for op in graph.ops}
        self.ops = sorted((op for graph in graphs for op in graph.ops), key=lambda op: op.id)
        self.stream_num = max((op.stream_id for op in self.ops), default=0) + 1 or 1
        self.event_num = 0
        self.specific_activated_streams: set[int] = set()  # a loop's back edge must not start them
        self._capacity = stream_capacity(tasks_per_stream)
        if dependencies is None:
            dependencies = {
                op.id: [*(edge.producer for edge in op.inputs), *op.control_inputs]
                for op in self.ops
            }
        self._after = dict(dependencies)

    def allocate(self) -> list[OpDesc]:
        """Run every stage. Gives all ops in launch order, with new ids that count from 0."""
        self.set_active_streams_by_label()
        self.update_active_streams(self.split_streams())
        self.set_active_streams_for_loop()
        self.insert_events()
        return self.ops

    def set_active_streams_by_label(self) -> None:
        """An op with `_active_label_list` starts all the streams that carry those labels."""
        ops = [op for op in self.ops if not op.attrs.keys().isdisjoint(_LABELLING)]
        streams: dict[str, set[int]] = defaultdict(set)
        for op in ops:
            if op.stream_id >= 0 and (label := op.attrs.get(STREAM_LABEL)):
                streams[label].add(op.stream_id)
        for op in ops:
            if labels := op.attrs.get("_active_label_list"):
                if unknown := [label for label in labels if label not in streams]:
                    raise _failed(op, f"no op has the stream label {quote(unknown[0])}")
                op.attrs[_LIST] = [stream for label in labels for stream in sorted(streams[label])]
            if labels or op.attrs.get("subgraph_first_active"):
                self.specific_activated_streams.update(op.attrs.get(_LIST, ()))

    def split_streams(self) -> list[Cut]:
        """Move the op that overfills a stream, and the stream's later ops, to a new one."""
        if _TASKS_PER_OP * len(self.ops) * self.stream_num <= self._capacity:
            return []
        events = Counter(op.id for pair in self._events() for op in pair)
        units: dict[int, list[list[OpDesc]]] = defaultdict(list)  # ops that must stay together
        for op in self._placed():
            stream, group = units[op.stream_id], op.attrs.get(_GROUP)
            if stream and group is not None and stream[-1][-1].attrs.get(_GROUP) == group:
                stream[-1].append(op)
            else:
                stream.append([op])
        cuts = []
        for origin, stream in units.items():
            current, load, last = origin, 0, None
            for unit in stream:
                weight = sum(max(len(op.attrs.get(_LIST, ())), 1) + events[op.id] for op in unit)
                if last and load + weight > self._capacity:
                    current, load = self.stream_num, 0
                    self.stream_num += 1
                    cuts.append(Cut(origin, current, last, unit[0]))
                    self._await(unit[0], [last])
                load, last = load + weight, unit[-1]
                for op in unit:
                    op.stream_id = current
        return cuts

    def update_active_streams(self, cuts: Sequence[Cut]) -> None:
        """Whatever starts a stream must start its pieces too."""
        pieces: dict[int, list[Cut]] = defaultdict(list)
        for cut in cuts:
            pieces[cut.origin].append(cut)
            if cut.origin in self.specific_activated_streams:
                self.specific_activated_streams.add(cut.piece)
        starters = [op for op in self.ops if _LIST in op.attrs]
        for op in starters:
            found = [cut for stream in op.attrs[_LIST] for cut in pieces[stream]]
            if op.type in _SWITCHES:  # it can start only one stream for each branch
                for cut in found:
                    self._start_from(cut)
            else:
                op.attrs[_LIST] = [*op.attrs[_LIST], *(cut.piece for cut in found)]
        self.update_active_streams_for_subgraphs(cuts)
        for op in self.ops if cuts else starters:
            if op.stream_id in op.attrs.get(_LIST, ()):
                raise _failed(op, f"it would start its own stream, {op.stream_id}")

    def update_active_streams_for_subgraphs(self, cuts: Sequence[Cut]) -> None:
        """A piece that begins inside a subgraph starts with it, unless something starts it."""
        if not cuts:
            return
        listed = {stream for op in self.ops for stream in op.attrs.get(_LIST, ())}
        starts = {
            id(self._graph_of[op.id]): op
            for op in self.ops
            if op.attrs.get("subgraph_first_active")
        }
        for cut in cuts:
            start = starts.get(id(self._graph_of[cut.first.id]))
            labelled = STREAM_LABEL in cut.first.attrs
            if start and not labelled and listed.isdisjoint((cut.origin, cut.piece)):
                start.attrs[_LIST] = sorted([*start.attrs.get(_LIST, ()), cut.piece])
                self.specific_activated_streams.add(cut.piece)

    def set_active_streams_for_loop(self) -> None:
        """The back edge of a training loop restarts every stream that nothing else starts.

        The loop's StreamSwitch first waits for each, so that none restarts while it still runs.
        """
        loops = (op for op in self.ops if op.attrs.get("is_loop_active"))
        back_edge = next((op for op in loops if not op.attrs.get("_active_label_list")), None)
        if back_edge is None:
            return
        by_id = {op.id: op for op in self.ops}
        near = [by_id[id] for id in back_edge.control_inputs]
        near += [by_id[id] for op in near for id in op.control_inputs]
        switch = next((op for op in near if op.type == "StreamSwitch"), None)
        if switch is None:
            raise _failed(back_edge, "no StreamSwitch comes within two control edges before it")
        idle = self.specific_activated_streams | {back_edge.stream_id}
        back_edge.attrs[_LIST] = [s for s in range(self.stream_num) if s not in idle]
        switching = {op.stream_id for op in self.ops if op.type == "StreamSwitch"}
        last = {op.stream_id: op for op in self._placed()}
        waited = (last[s] for s in back_edge.attrs[_LIST] if s in last and s not in switching)
        self._await(switch, waited)

    def insert_events(self) -> None:
        """Add a Send after each sender and a Recv before its receiver, and renumber the ops."""
        sends, receives = defaultdict(list), defaultdict(list)
        for event, (sender, receiver) in enumerate(self._events(), self.event_num):
            sends[sender.id].append(self._event_op("Send", event, sender))
            receives[receiver.id].append(self._event_op("Recv", event, receiver))
            self.event_num += 1
        launched = []
        for graph in self._graphs:
            graph.ops = []
        for op in self.ops:
            own = [op]
            if op.id in receives or op.id in sends:
                own = [*receives.get(op.id, ()), op, *sends.get(op.id, ())]
            self._graph_of[op.id].ops += own
            launched += own
        new_ids = {op.id: index for index, op in enumerate(launched) if op.id != index}
        for index, op in enumerate(launched):
            if new_ids and (op.inputs or op.control_inputs):
                op.inputs = [Edge(new_ids.get(id, id), port) for id, port in op.inputs]
                op.control_inputs = [new_ids.get(id, id) for id in op.control_inputs]
            op.id = index
            if op.stream_id < 0:
                op.stream_id = 0
        self.ops = launched

    def _await(self, op: OpDesc, earlier: Iterable[OpDesc]) -> None:
        self._after[op.id] = (*self._after.get(op.id, ()), *(other.id for other in earlier))

    def _placed(self) -> list[OpDesc]:
        return [op for op in self.ops if op.stream_id >= 0]

    def _events(self) -> list[tuple[OpDesc, OpDesc]]:
        """The fewest events that order every dependency that runs forwards."""
        if self.stream_num == 1:
            return []
        ops = self._placed()
        place = {op.id: index for index, op in enumerate(ops)}
        after = [
            [place[id] for id in self._after.get(op.id, ()) if place.get(id, index) < index]
            for index, op in enumerate(ops)
        ]
        starters: dict[int, list[int]] = defaultdict(list)
        for index, op in enumerate(ops):
            for stream in () if op.attrs.get("is_loop_active") else op.attrs.get(_LIST, ()):
                starters[stream].append(index)
        sole = {stream: found[0] for stream, found in starters.items() if len(found) == 1}
        order = Order([op.stream_id for op in ops], after, sole)
        return [(ops[sender], ops[receiver]) for sender, receiver in order.events]

    def _event_op(self, type: str, event: int, beside: OpDesc) -> OpDesc:
        name = f"{self._graph_of[beside.id].name}_{type}_{event}"
        return OpDesc(name, type, -1, beside.stream_id, attrs={"event_id": event})

    def _start_from(self, cut: Cut) -> None:
        """Have the op before a cut start the piece after it."""
        assert cut.last
        id = max(self._graph_of) + 1
        attrs = {_LIST: [cut.piece], "_switch_branch_node_label": cut.last.name}
        start = OpDesc(
            f"{cut.last.name}_StreamActive", "StreamActive", id, cut.last.stream_id, attrs=attrs
        )
        self._graph_of[id] = self._graph_of[cut.last.id]
        self.ops.insert(next(i for i, op in enumerate(self.ops) if op is cut.last) + 1, start)


def _failed(op: OpDesc, cause: str) -> ModelError:
    return ModelError(cause, where=describe_node(op.name, op.type), status=Status.FAILED)
