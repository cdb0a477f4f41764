"""Lowers symbolic dims to the registers of a model's shape program."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce

from ge.errors import UnsupportedError, quote
from ge.ir import dims
from ge.ir.dims import Atom, Dim, Expr, Kind
from ge.ir.graph import ComputeGraph
from ge.model.shapes import Guard, Instruction, Opcode, Reg, ShapeProgram, Size

TYPICAL_DIM = 64  # stands for each dynamic dim where the compiler compares sizes


class Sizes:
    """Builds the shape program of a graph and its subgraphs. Equal instructions are shared."""

    def __init__(self, graphs: Iterable[ComputeGraph]) -> None:
        self.program = ShapeProgram()
        self._registers: dict[Instruction, Reg] = {}
        self._lowered: dict[Expr, Size] = {}
        self._atoms: dict[Atom, Size] = {}
        self._typical: dict[Atom, int] = {}
        for graph in graphs:
            for natural, (where, cause) in graph.guards.items():
                self._guard(natural, where, cause)

    def of(self, dim: Dim) -> Size:
        if isinstance(dim, int):
            if not -(2**63) <= dim < 2**63:
                raise UnsupportedError(f"the size {dim} does not fit 64 bits")
            return int(dim)
        if dim not in self._lowered:
            for atom in dims.new_atoms(dim, self._atoms):
                self._lower(atom)
            terms = (
                reduce(self.multiply, (self._atoms[a] for a in atoms), self.of(coefficient))
                for atoms, coefficient in dim.terms.items()
            )
            self._lowered[dim] = reduce(self.add, terms)
        return self._lowered[dim]

    def typical(self, dim: Dim) -> int:
        if isinstance(dim, int):
            return max(dim, 0)
        return max(dims.evaluate(dim, defaultdict(lambda: TYPICAL_DIM), self._typical), 0)

    def add(self, a: Size, b: Size) -> Size:
        if isinstance(a, int) and isinstance(b, int):
            return self.of(a + b)
        return a if b == 0 else b if a == 0 else self._emit(Opcode.ADD, a, b)

    def multiply(self, a: Size, b: Size) -> Size:
        return b if a == 1 else self._emit(Opcode.MUL, a, b)

    def maximum(self, a: Size, b: Size) -> Size:
        if isinstance(a, int) and isinstance(b, int):
            return max(a, b)
        return a if a == b else self._emit(Opcode.MAX, a, b)

    def _minimum(self, a: Size, b: Size) -> Size:
        return self._emit(Opcode.MIN, a, b)

    def _lower(self, atom: Atom) -> None:
        args = [self.of(arg) for arg in atom.args]
        size: Size
        match atom.kind:
            case Kind.SYMBOL:
                size = self._register(Instruction(Opcode.SYMBOL, len(self.program.symbols)))
                self.program.symbols.append(atom.name)
            case Kind.FLOOR_DIV:
                size = self._emit(Opcode.FLOOR_DIV, *args)
            case Kind.MIN:
                size = self._minimum(*args)
            case Kind.MAX:
                size = self.maximum(*args)
            case Kind.BROADCAST:  # the largest, unless one is 0
                size = self.multiply(reduce(self.maximum, args), reduce(self._minimum, [*args, 1]))
            case Kind.GROUP:
                (size,) = args
        self._atoms[atom] = size
        if atom.kind is Kind.SYMBOL:  # the simplifier has relied on this bound
            cause = f"a dynamic dim may be at most {dims.MAX_SYMBOL}"
            self._guard(dims.MAX_SYMBOL - dims.symbol(atom.name), f"dim {quote(atom.name)}", cause)

    def _guard(self, natural: Dim, where: str, cause: str) -> None:
        self.program.guards.append(Guard(self._as_register(self.of(natural)), where, cause))

    def _emit(self, opcode: Opcode, a: Size, b: Size) -> Reg:
        left, right = self._as_register(a), self._as_register(b)
        return self._register(Instruction(opcode, left.index, right.index))

    def _as_register(self, size: Size) -> Reg:
        return size if isinstance(size, Reg) else self._register(Instruction(Opcode.CONST, size))

    def _register(self, instruction: Instruction) -> Reg:
        if instruction not in self._registers:
            self._registers[instruction] = Reg(len(self.program.instructions))
            self.program.instructions.append(instruction)
        return self._registers[instruction]
