# cython: cdivision=True
"""Where each operand lies for the current shapes, and whether that place is sound."""

cimport cython
from cpython.mem cimport PyMem_Free
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport qsort

from ge_native.loader.sizes cimport Sizes, mul_overflows
from ge_native.loader.vector cimport push

from ge.dtypes import item_bits
from ge.errors import ModelError, ShapeError, describe_node

cdef enum:
    MAX_RANK = 64  # NumPy's
    TYPE_COUNT = 160
    UINT8 = 4
    WORKSPACE_ALIGNMENT = 64

cdef uint8_t[TYPE_COUNT] ITEM_BITS = [item_bits(dtype) for dtype in range(TYPE_COUNT)]
cdef tuple REGION_NAMES = ("the feature map", "the weights", "the variables")


@cython.final
cdef class Layout:
    """The operands of a model's tasks, as offsets into regions of memory.

    An operand that lies within a model input or output, a boundary, follows the caller's buffer.
    A boundary for which that would be wrong is `copied` to or from its place instead.
    """

    def __init__(self, Sizes sizes not None, memory_size, zero_copy_size):
        self.sizes = sizes
        self.owners = []
        self.memory_size = sizes.add(memory_size)
        self.zero_copy_size = sizes.add(zero_copy_size)
        for size in (sizes.word(self.memory_size)[0], 0, 0, INT64_MAX):
            self.add_region(0, size)
        self.stale = True

    def __dealloc__(self):
        PyMem_Free(self.regions.items)
        PyMem_Free(self.operands.items)
        PyMem_Free(self.boundaries.items)
        PyMem_Free(self.spans.items)

    def add_region(self, uint64_t base, int64_t size):
        (<Region *>push(&self.regions, sizeof(Region)))[0] = Region(0, base, size)
        return self.regions.count - 1

    def set_region(self, size_t index, uint64_t logical_base, uint64_t base, int64_t size):
        if index >= self.regions.count:
            raise IndexError(index)
        self.region(index)[0] = Region(logical_base, base, size)
        self.stale = True

    def move_feature_map(self, uint64_t base):
        """Cells follow when they are next written. Nothing needs to be checked again."""
        self.region(FEATURE_MAP).base = base

    def get_region(self, size_t index):
        """The logical base, base and size of a region."""
        if index >= self.regions.count:
            raise IndexError(index)
        return self.region(index).logical_base, self.region(index).base, self.region(index).size

    cpdef Py_ssize_t add_operand(
        self, owner, int32_t dtype, shape, size_t region, offset, uint8_t use
    ) except -1:
        """Returns the operand's index. `owner` is the op that messages name."""
        if not 0 <= dtype < TYPE_COUNT or not ITEM_BITS[dtype]:
            raise ModelError(f"an operand has element type {dtype}, which has no fixed size")
        if len(shape) > MAX_RANK:
            raise ModelError(f"an operand has {len(shape)} dims, more than {MAX_RANK}")
        if region >= self.regions.count:
            raise IndexError(region)
        if region == WEIGHTS and use & WRITES:
            raise ModelError("it writes to the weights, which are read-only")
        cdef size_t word = self.sizes.add(offset)
        cdef size_t fixups = self.sizes.fixups.count
        for dim in shape:
            self.sizes.add(dim)
        cdef bint varies = self.sizes.fixups.count != fixups
        (<Operand *>push(&self.operands, sizeof(Operand)))[0] = Operand(
            word, dtype, len(shape), region, ITEM_BITS[dtype], use, varies, -1, 0
        )
        self.owners.append(owner)
        self.stale = True
        return self.operands.count - 1

    cpdef Py_ssize_t add_logical(self, owner, uint64_t address, size, uint8_t use) except -1:
        """An operand of `size` bytes at an absolute logical address."""
        cdef size_t index
        cdef Region *region
        for index in range(<size_t>ABSOLUTE):
            region = self.region(index)
            if address >= region.logical_base:
                if address - region.logical_base < <uint64_t>max(region.size, 0):
                    offset = address - region.logical_base
                    return self.add_operand(owner, UINT8, (size,), index, offset, use)
        if address:
            raise ModelError(f"its address {address:#x} is in none of the model's regions")
        return self.add_operand(owner, UINT8, (0,), ABSOLUTE, 0, use)

    def add_boundary(self, size_t operand, bint is_output):
        """Make an operand the next model input or output. Inputs come first."""
        self.checked(operand).use = BOUNDARY
        cdef Boundary *boundary = <Boundary *>push(&self.boundaries, sizeof(Boundary))
        boundary.operand = operand
        boundary.is_output = is_output

    cdef Operand *checked(self, size_t index) except NULL:
        if index >= self.operands.count:
            raise IndexError(index)
        return self.operand(index)

    cdef list registers(self, size_t index):
        """Those in an operand's shape."""
        return self.sizes.registers(self.operand(index).offset + 1, self.operand(index).rank)

    cdef object fault(self, size_t index, str cause):
        owner = self.owners[index]
        cause += self.sizes.describe(self.registers(index))
        return ModelError(cause, where=describe_node(owner.name, owner.type))

    cdef int resolve(self, bint zero_copy) except -1:
        """Check every operand for the current symbols, and find the feature map's `needed` size."""
        cdef size_t i
        cdef Operand *operand
        self.sizes.evaluate()
        cdef int64_t whole = self.sizes.word(self.memory_size)[0]
        cdef int64_t tail = self.sizes.word(self.zero_copy_size)[0]
        if not 0 <= tail <= whole:
            raise ModelError(f"the feature map has {whole} bytes, of which {tail} are zero-copy")
        self.region(FEATURE_MAP).size = whole
        for i in range(self.operands.count):
            self.measure(i)
        self.sort_boundaries(zero_copy)
        for i in range(self.operands.count):
            self.find_boundary(i)
        for i in range(self.boundaries.count):
            if self.boundary(i).is_output and not self.boundary(i).written:
                self.boundary(i).copied = True

        self.needed = whole - tail
        for i in range(self.operands.count):
            operand = self.operand(i)
            if operand.boundary >= 0 and self.boundary(operand.boundary).copied:
                operand.boundary = -1
            if operand.boundary < 0 and operand.region == FEATURE_MAP and operand.size:
                if self.sizes.word(operand.offset)[0] + operand.size > self.needed:
                    self.needed = whole
        return 0

    cdef int measure(self, size_t index) except -1:
        cdef Operand *operand = self.operand(index)
        cdef const int64_t *words = self.sizes.word(operand.offset)
        cdef int64_t offset = words[0]
        cdef int64_t bits = operand.bits
        cdef bint empty = False
        cdef size_t axis
        for axis in range(1, <size_t>operand.rank + 1):
            if words[axis] < 0:
                raise self.fault(index, f"an operand has the shape {self.shape(index)}")
            empty |= words[axis] == 0
            if mul_overflows(bits, max(words[axis], 1), &bits):
                owner = self.owners[index]
                dims = self.sizes.describe(self.registers(index))
                raise ShapeError(
                    f"an operand of shape {self.shape(index)} is too large{dims}",
                    where=describe_node(owner.name, owner.type),
                )
        operand.size = 0 if empty else (bits - 1) // 8 + 1
        operand.boundary = -1
        if empty:
            return 0
        cdef int64_t limit = self.region(operand.region).size
        if offset < 0 or offset > limit or operand.size > limit - offset:
            name = REGION_NAMES[operand.region] if operand.region < ABSOLUTE else "its pool"
            raise self.fault(
                index,
                f"an operand of {operand.size} bytes at offset {offset} lies outside the "
                f"{limit} bytes of {name}",
            )
        cdef int64_t alignment = min(max((operand.bits & -operand.bits) // 8, 1), 8)
        if operand.use & WORKSPACE:
            alignment = WORKSPACE_ALIGNMENT
        if offset & (alignment - 1):
            cause = f"an operand at offset {offset} is not aligned to {alignment} bytes"
            raise self.fault(index, cause)
        return 0

    cdef int sort_boundaries(self, bint zero_copy) except -1:
        cdef size_t i
        cdef Boundary *boundary
        cdef Operand *operand
        self.spans.count = 0
        for i in range(self.boundaries.count):
            boundary = self.boundary(i)
            operand = self.operand(boundary.operand)
            boundary.start = self.sizes.word(operand.offset)[0]
            boundary.size = operand.size
            boundary.copied = not zero_copy or operand.region != FEATURE_MAP
            boundary.written = False
            if operand.region == FEATURE_MAP and operand.size:
                (<Span *>push(&self.spans, sizeof(Span)))[0] = Span(
                    boundary.start, boundary.start + boundary.size, 0, i
                )
        cdef Span *spans = <Span *>self.spans.items
        if self.spans.count:
            qsort(spans, self.spans.count, sizeof(Span), by_start)
        for i in range(self.spans.count):
            spans[i].reach = max(spans[i].end, spans[i - 1].reach) if i else spans[i].end
        return 0

    cdef int find_boundary(self, size_t index) except -1:
        """Tie an operand to the boundary that holds it, or mark those it touches as copied."""
        cdef Operand *operand = self.operand(index)
        if operand.region != FEATURE_MAP or not operand.size:
            return 0
        cdef int64_t start = self.sizes.word(operand.offset)[0]
        cdef int64_t end = start + operand.size
        cdef const Span *spans = <Span *>self.spans.items
        cdef const Span *span
        cdef Boundary *boundary
        cdef size_t i
        for i in range(first_reaching(spans, self.spans.count, start), self.spans.count):
            span = spans + i
            if span.start >= end:
                break
            if span.end <= start:
                continue
            boundary = self.boundary(span.boundary)
            if operand.use & WRITES:
                if not boundary.is_output:
                    raise self.fault(index, "it writes to a model input")
                boundary.written = True
            if operand.use & BOUNDARY and boundary.operand != index:
                boundary.copied = True  # one is an alias of the other
            elif operand.use & (BY_VALUE | WORKSPACE) or start < span.start or end > span.end:
                boundary.copied = True
            else:
                operand.boundary = span.boundary
        return 0

    cdef uint64_t address_of(self, const Operand *operand) noexcept:
        cdef int64_t offset = self.sizes.word(operand.offset)[0]
        cdef const Boundary *boundary
        if operand.boundary >= 0:
            boundary = self.boundary(operand.boundary)
            return boundary.buffer + (offset - boundary.start)
        if operand.size or operand.region == ABSOLUTE:
            return self.region(operand.region).base + offset
        return 0 if operand.use & WORKSPACE else self.nowhere

    def address(self, size_t operand):
        return self.address_of(self.checked(operand))

    def dtype(self, size_t operand):
        return self.checked(operand).dtype

    def byte_count(self, size_t operand):
        return self.checked(operand).size

    cpdef tuple shape(self, size_t operand):
        cdef const Operand *record = self.checked(operand)
        cdef size_t axis
        return tuple([self.sizes.word(record.offset + 1)[axis] for axis in range(record.rank)])

    def boundary_place(self, size_t index):
        """The operand of a model input or output, and whether it is copied."""
        if index >= self.boundaries.count:
            raise IndexError(index)
        return self.boundary(index).operand, self.boundary(index).copied

    def set_buffers(self, addresses):
        """The caller's buffer for each input, then for each output."""
        cdef size_t i
        for i in range(self.boundaries.count):
            self.boundary(i).buffer = addresses[i]


cdef int by_start(const void *left, const void *right) noexcept nogil:
    cdef int64_t a = (<const Span *>left).start
    cdef int64_t b = (<const Span *>right).start
    return (a > b) - (a < b)


cdef inline size_t first_reaching(const Span *spans, size_t count, int64_t offset) noexcept:
    """The first span that ends after `offset`."""
    cdef size_t low = 0
    cdef size_t middle
    while low < count:
        middle = (low + count) // 2
        if spans[middle].reach > offset:
            count = middle
        else:
            low = middle + 1
    return low
