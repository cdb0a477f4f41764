"""Checks each access against the history of its bytes, and adds it to that history."""

from __future__ import annotations

from ge.verifier.addresses import Operand, Region, address, describe_bytes
from ge.verifier.collectives import groups_of
from ge.verifier.findings import Findings, Kind
from ge.verifier.operands import Operands
from ge.verifier.origins import Loops, Origins
from ge.verifier.paths import Path
from ge.verifier.program import Program
from ge.verifier.shadow import Access, Cell, Shadow

LOADER = -1  # stands for the task that wrote what is there before a run


class History:
    def __init__(self, program: Program, operands: Operands, findings: Findings) -> None:
        self._program, self._operands, self._findings = program, operands, findings
        self._origins = Origins(program, operands.writers)
        self._groups = groups_of(program)
        self._tick = 0
        self._iteration_ticks: dict[int, int] = {}  # by loop: when its latest iteration began

    def initial_memory(self) -> Shadow:
        memory = Shadow()
        for operand in self._operands.present:
            access = Access(LOADER, 0, 0, operand)
            memory.put(operand.start, operand.stop, Cell.written_by(access))
        return memory

    def execute(self, path: Path, stream: int, task: int) -> None:
        if task in self._groups:
            self._take_turn(path, stream, task)
        reads, writes = self._operands.of_task.get(task, ((), ()))
        if not (reads or writes):
            return
        self._tick = path.last_ticks[stream] = self._tick + 1
        memory = path.memory
        for operand in reads:
            access = Access(task, stream, self._tick, operand)
            for start, stop, cell in memory.get(operand.start, operand.stop):
                for other in _unordered(path, stream, cell.writes):
                    self._race(access, "reads", other, "writes", start, stop)
                self._check_contents((task,), operand, cell, start, stop)
                others = [read for read in cell.reads if read.stream != stream]
                memory.put(start, stop, cell._replace(reads=(*others, access)))
        for operand in writes:
            access = Access(task, stream, self._tick, operand)
            for start, stop, cell in memory.get(operand.start, operand.stop):
                for other in _unordered(path, stream, cell.reads):
                    self._race(access, "writes", other, "reads", start, stop)
                for other in _unordered(path, stream, cell.writes):
                    self._race(access, "writes", other, "writes", start, stop)
            memory.put(operand.start, operand.stop, Cell.written_by(access))

    def _take_turn(self, path: Path, stream: int, task: int) -> None:
        """The latest collective of a group is kept in a cell of its own, beyond the events."""
        start = address(Region.EVENTS, self._program.event_count + self._groups[task])
        for *_, cell in path.memory.get(start, start + 1):
            for other in _unordered(path, stream, cell.writes):
                self._findings.add(
                    Kind.DEADLOCK,
                    f"nothing orders the collectives {self._program.describe(other.task)} and "
                    f"{self._program.describe(task)}, so ranks may start them in different orders",
                    task,
                    other.task,
                )
        self._tick = path.last_ticks[stream] = self._tick + 1
        access = Access(task, stream, self._tick, Operand(start, start + 1, "group"))
        path.memory.put(start, start + 1, Cell.written_by(access))

    def pass_label(self, task: int) -> None:
        if (loop := self._origins.loop_heads.get(task)) is not None:
            self._iteration_ticks[loop] = self._tick

    def check_outputs(self, path: Path) -> None:
        for operand in self._operands.outputs:
            for start, stop, cell in path.memory.get(operand.start, operand.stop):
                self._check_contents((), operand, cell, start, stop)

    def use_event(self, path: Path, stream: int, task: int, event: int) -> None:
        """An event is one bit, so each use must come after the wait that last cleared it."""
        start = address(Region.EVENTS, event)
        for *_, cell in path.memory.get(start, start + 1):
            for other in _unordered(path, stream, cell.writes):
                self._findings.add(
                    Kind.EVENT,
                    f"{self._program.describe(task)} may use event {event} before "
                    f"{self._program.describe(other.task)} has cleared it",
                    task,
                    other.task,
                )

    def clear_event(self, path: Path, stream: int, task: int, event: int) -> None:
        self._tick = path.last_ticks[stream] = self._tick + 1
        start = address(Region.EVENTS, event)
        access = Access(task, stream, self._tick, Operand(start, start + 1, "event"))
        path.memory.put(start, start + 1, Cell.written_by(access))

    def comparison(self, path: Path, task: int) -> tuple[object, ...]:
        """Equal for two switches if they compare the same values."""
        return tuple(
            (x.start, x.stop, *(cell.writes for *_, cell in path.memory.get(x.start, x.stop)))
            for x in self._operands.compared[task]
        )

    def _unfinished_since(self, tick: int, reader: tuple[int, ...]) -> Loops:
        """The loops around a reader that are still in the iteration of this tick."""
        op = self._program.task_ops[reader[0]] if reader else None
        loops = self._origins.loops_around(op.id) if op else []
        return frozenset(loop for loop in loops if self._iteration_ticks.get(loop, tick) < tick)

    def _race(
        self, one: Access, verb: str, other: Access, other_verb: str, start: int, stop: int
    ) -> None:
        describe = self._program.describe
        self._findings.add(
            Kind.RACE,
            f"{describe(one.task)} {verb} {describe_bytes(start, stop)} as {one.operand.role}, "
            f"{describe(other.task)} {other_verb} them as {other.operand.role}, "
            "and nothing orders the two",
            one.task,
            other.task,
        )

    def _check_contents(
        self,
        reader: tuple[int, ...],  # a task, or none for the caller of the model
        operand: Operand,
        cell: Cell,
        start: int,
        stop: int,
    ) -> None:
        def reading() -> str:
            who = self._program.describe(*reader) if reader else "the caller"
            return f"{who} reads {describe_bytes(start, stop)} as {operand.role}"

        if cell.unwritten:
            cause = "on some path nothing" if cell.writes else "nothing"
            text = f"{reading()}, but {cause} has written them"
            self._findings.add(Kind.UNWRITTEN, text, *reader, about=operand.role)
        if (wanted := operand.tensor) is None:
            return
        for task, _, tick, written in cell.possible_writers():
            found = written.tensor
            if found is None or found == wanted:
                continue
            if self._origins.allow(wanted, found, self._unfinished_since(tick, reader)):
                continue
            writer = () if task == LOADER else (task,)
            holds = f"{self._program.describe(task)} has put its" if writer else "they hold"
            self._findings.add(
                Kind.OVERLAP,
                f"{reading()}, for output {wanted.port} of "
                f"{self._program.describe_op(wanted.producer)}, but {holds} {written.role}"
                + " there"
                * bool(writer),
                *reader,
                *writer,
                about=operand.role,
            )


def _unordered(path: Path, stream: int, accesses: tuple[Access, ...]) -> list[Access]:
    clock = path.clocks[stream]
    return [x for x in accesses if x.stream != stream and x.tick > clock[x.stream]]
