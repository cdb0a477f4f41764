"""Which steps must wait for which, and the logical stream of each."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import count, pairwise

from ge.compiler import collectives
from ge.compiler.options import CompileOptions
from ge.compiler.schedule import Block, Schedule, Step
from ge.compiler.storage import Buffer, Place
from ge.compiler.stream_allocator import stream_capacity
from ge.engines.base import Engine, Launch
from ge.ir.graph import Node
from ge.passes.rewrite import STREAM_LABEL
from ge_native.ordering import spread

# The cost model, in nanoseconds.
UNKNOWN_COST = 20_000.0
MIN_GAIN, MIN_SHARE = 10_000.0, 0.05  # what parallel streams must save: waking a core is not free

Access = tuple[Place, bool]  # and whether it writes


def assign_streams(schedule: Schedule, engine: Engine, options: CompileOptions) -> None:
    """Fill in `after` and `stream` of every step, and `users` of every buffer."""
    _find_dependencies(schedule.root)
    _Assigner(engine, options).assign(schedule.root, 0, None)


def _find_dependencies(block: Block) -> list[Access]:
    """Order conflicting accesses as the steps stand. Gives the accesses to outer buffers.

    Deriving the order from bytes, not from edges, covers views, variables, in-place kernels and
    loop state alike. If, Case and While each count as one step with all the accesses within.
    """
    outer: dict[Access, None] = {}
    writers: dict[Buffer, list[tuple[Place, Step]]] = {}
    readers: dict[Buffer, list[tuple[Place, Step]]] = {}
    finishers: dict[Node, Iterable[Step]] = {}  # the steps that a control edge from a node awaits
    controlled = any(step.node.control_inputs for step in block.steps)
    for step in block.steps:
        accesses: list[Access] = []
        for place in step.reads:
            accesses.append((place.resolved(), False))
        for place in step.writes:
            accesses.append((place.resolved(), True))
        for inner in step.blocks:
            accesses += _find_dependencies(inner)
        before: dict[Step, None] = {}
        for place, writes in accesses:
            for earlier in (writers, readers) if writes else (writers,):
                for seen, other in earlier.get(place.buffer, ()):
                    if seen.overlaps(place):
                        before[other] = None
        for place, writes in accesses:
            buffer = place.buffer
            if writes and place.nbytes == buffer.nbytes:
                writers[buffer] = [(place, step)]
                readers.pop(buffer, None)
            else:
                (writers if writes else readers).setdefault(buffer, []).append((place, step))
            if buffer.block is block:
                buffer.users.append(step)
            else:
                outer[place, writes] = None
        if controlled:
            awaited = step.node.predecessors()
            before.update((s, None) for node in awaited for s in finishers.get(node, ()))
            finishers[step.node] = [step] if step.does_work else before
        if step.does_work:
            step.after = [other.end for other in before]
    collectives.chain(block.steps)
    return list(outer)


class _Assigner:
    def __init__(self, engine: Engine, options: CompileOptions) -> None:
        self.engine, self.options = engine, options
        self.ids = count(1)
        self.capacity = stream_capacity(options.limits.tasks_per_stream)

    def assign(self, block: Block, home: int, room: int | None) -> None:
        """Give streams to a block whose owner runs on `home`, and has `room` ops to spare there."""
        work = [step for step in block.steps if step.does_work]
        lanes = self._lanes(work)
        if not self.options.single_stream:
            lanes = collectives.set_apart(work, lanes)
        # A stream cannot be cut between a jump and its label, so a long body gets one of its own.
        sizes = (1 + step.end - step.position + 2 * len(step.after) for step in work)
        main = next(self.ids) if room is not None and sum(sizes) > room else home
        streams: dict[object, int] = {0: main}
        for step in block.steps:
            step.stream = main
        for step, lane in zip(work, lanes, strict=True):
            if lane not in streams:
                streams[lane] = next(self.ids)
            step.stream = streams[lane]
        for step in work:
            for inner in step.blocks:
                self.assign(inner, step.stream, self.capacity // (2 * len(step.blocks)))
        if block.start:
            end = block.steps[-1]
            for step in (*block.markers, end):
                step.stream = home
            end.after = list({step.stream: step.end for step in work}.values())
            block.start.node.attrs["active_stream_list"] = sorted(
                {step.stream for step in work} - {home}
            )

    def _lanes(self, work: list[Step]) -> list[object]:
        """Steps with the same lane share a stream. Lane 0 is the block's own."""
        labels: list[object] = [step.node.attrs.get(STREAM_LABEL) or 0 for step in work]
        most, event_cost, hand_off, shares = self.engine.lanes
        lane_count, sharers = min(self.options.cores, most), self.options.cores if shares else 1
        if self.options.single_stream:
            return [0] * len(work)
        if any(labels) or lane_count == 1:
            return labels
        if all(before.end in step.after for before, step in pairwise(work)):
            return labels  # a chain
        index = {step.end: i for i, step in enumerate(work)}
        after = [[index[position] for position in step.after] for step in work]
        costs, wide = [], []
        beside = _beside([self.engine.lingers(step.node) for step in work], after)
        for step, has_room in zip(work, beside, strict=True):
            cost = self.engine.cost(step.node) if isinstance(step.choice, Launch) else None
            wide.append(not has_room and (cost is None or cost >= self.engine.wide_cost))
            costs.append(UNKNOWN_COST if cost is None else cost / (sharers if wide[-1] else 1))
        lanes, time = spread(costs, wide, after, lane_count, event_cost, hand_off)
        serial = sum(costs)
        return list(lanes) if serial - time > max(MIN_GAIN, MIN_SHARE * serial) else labels


def _beside(marked: list[bool], after: list[list[int]]) -> list[bool]:
    """For each step, whether it is marked, or may run at the same time as one that is."""
    if not any(marked):
        return marked
    numbers = count()
    own = [1 << next(numbers) if is_marked else 0 for is_marked in marked]
    everyone, earlier, later = sum(own), own.copy(), own.copy()
    for step, others in enumerate(after):
        for other in others:
            earlier[step] |= earlier[other]
    for step in reversed(range(len(after))):
        for other in after[step]:
            later[other] |= later[step]
    return [bool(bit) or a | b != everyone for bit, a, b in zip(own, earlier, later, strict=True)]
