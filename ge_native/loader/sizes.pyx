# cython: cdivision=True
"""Every size of a model as one array of words, kept current by the model's shape program."""

cimport cython
from cpython.mem cimport PyMem_Free
from libc.stdint cimport INT64_MIN, int64_t

from ge_native.loader.vector cimport push

from ge.errors import ModelError, ShapeError
from ge.model.shapes import Reg
from ge_native.loader.symbols import listing, symbols_behind

cdef enum Opcode:  # as in ge.model.shapes
    CONST
    SYMBOL
    ADD
    MUL
    FLOOR_DIV
    MIN
    MAX

cdef struct Instruction:
    Opcode opcode
    int64_t a
    int64_t b
    int64_t result

cdef struct Fixup:
    size_t word
    size_t reg


@cython.final
cdef class Sizes:
    """Words that stand for a register are rewritten by each `evaluate`; the rest never change."""

    def __init__(self, program):
        cdef Instruction *instruction
        self.program = program
        for _ in program.symbols:
            push(&self.symbols, sizeof(int64_t))
        for index, (opcode, a, b) in enumerate(program.instructions):
            if opcode == CONST:
                valid = -(1 << 63) <= a < 1 << 63
            elif opcode == SYMBOL:
                valid = 0 <= a < len(program.symbols)
            else:
                valid = ADD <= opcode <= MAX and 0 <= a < index and 0 <= b < index
            if not valid:
                raise ModelError(f"instruction {index} of the shape program is malformed")
            instruction = <Instruction *>push(&self.code, sizeof(Instruction))
            instruction[0] = Instruction(opcode, a, b if opcode >= ADD else 0, 0)
        for guard in program.guards:
            reg = self.register(guard.reg)
            (<size_t *>push(&self.guards, sizeof(size_t)))[0] = reg

    def __dealloc__(self):
        PyMem_Free(self.code.items)
        PyMem_Free(self.guards.items)
        PyMem_Free(self.symbols.items)
        PyMem_Free(self.words.items)
        PyMem_Free(self.fixups.items)

    cdef Py_ssize_t register(self, reg) except -1:
        if type(reg) is not Reg or not 0 <= reg.index < self.code.count:
            raise ModelError(f"{reg!r} is neither an integer nor a register of the shape program")
        return reg.index

    cdef Py_ssize_t add(self, size) except -1:
        """Append a word for an int or a Reg, and return its index."""
        cdef int64_t value = 0
        cdef size_t reg
        if isinstance(size, int) or hasattr(size, "__index__"):
            try:
                value = size
            except OverflowError:
                raise ModelError(f"the size {size:#x} does not fit in 64 bits") from None
        else:
            reg = self.register(size)
            (<Fixup *>push(&self.fixups, sizeof(Fixup)))[0] = Fixup(self.words.count, reg)
        (<int64_t *>push(&self.words, sizeof(int64_t)))[0] = value
        return self.words.count - 1

    cdef int evaluate(self) except -1:
        """Run the program on the current symbols, check its guards and update the words."""
        cdef Instruction *code = <Instruction *>self.code.items
        cdef Fixup *fixups = <Fixup *>self.fixups.items
        cdef size_t i
        for i in range(self.code.count):
            if code[i].opcode == CONST:
                code[i].result = code[i].a
            elif code[i].opcode == SYMBOL:
                code[i].result = (<int64_t *>self.symbols.items)[code[i].a]
            elif overflows(
                code[i].opcode, code[code[i].a].result, code[code[i].b].result, &code[i].result
            ):
                dims = self.describe([code[i].a, code[i].b])
                raise ShapeError(f"the model's sizes overflow 64 bits{dims}")
        for i in range(self.guards.count):
            if code[(<size_t *>self.guards.items)[i]].result < 0:
                guard = self.program.guards[i]
                raise ShapeError(
                    f"{guard.cause}{self.describe([guard.reg.index])}",
                    where=guard.where,
                    remedy="pass inputs whose shapes meet this condition",
                )
        for i in range(self.fixups.count):
            self.word(fixups[i].word)[0] = code[fixups[i].reg].result
        return 0

    cdef list registers(self, size_t first, size_t count):
        """Those that a run of words stand for."""
        cdef const Fixup *fixups = <Fixup *>self.fixups.items
        cdef size_t i
        return [
            fixups[i].reg for i in range(self.fixups.count)
            if first <= fixups[i].word < first + count
        ]

    def describe(self, registers=None):
        """The current symbols that decide some registers, or all, as the end of a message."""
        cdef size_t i
        symbols = range(self.symbols.count)
        if registers is not None:
            symbols = symbols_behind(self.program, registers, lambda index: self.value(Reg(index)))
        values = {}
        for i in symbols:
            values[self.program.symbols[i]] = (<int64_t *>self.symbols.items)[i]
        return listing(values)

    def value(self, reg):
        """The current value of a register."""
        return (<Instruction *>self.code.items)[self.register(reg)].result


cdef inline bint overflows(Opcode opcode, int64_t a, int64_t b, int64_t *result) noexcept:
    if opcode == ADD:
        return add_overflows(a, b, result)
    if opcode == MUL:
        return mul_overflows(a, b, result)
    if opcode == MIN:
        result[0] = min(a, b)
    elif opcode == MAX:
        result[0] = max(a, b)
    elif b == 0:
        result[0] = 0
    elif a == INT64_MIN and b == -1:
        return True
    else:
        result[0] = a // b - (a % b != 0 and (a < 0) != (b < 0))
    return False
