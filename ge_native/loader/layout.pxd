cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from ge_native.loader.sizes cimport Sizes
from ge_native.loader.vector cimport Vector

cpdef enum:  # the regions that every model has
    FEATURE_MAP
    WEIGHTS
    VARIABLES
    ABSOLUTE  # an offset in it is already an address

cpdef enum:  # how a task uses an operand
    READS = 0
    WRITES = 1
    BY_VALUE = 2  # the address cannot be patched, so the operand is never the caller's buffer
    WORKSPACE = 4
    BOUNDARY = 8  # no task's: the feature map's own place for a model input or output

cdef struct Region:
    uint64_t logical_base
    uint64_t base
    int64_t size

cdef struct Operand:
    size_t offset  # a word; the dims are the words after it
    int32_t dtype
    uint32_t rank
    uint32_t region
    uint8_t bits
    uint8_t use
    bint varies  # its shape depends on the symbols
    int32_t boundary  # the input or output whose buffer holds it, or -1
    int64_t size

cdef struct Boundary:
    size_t operand
    bint is_output
    bint copied  # tasks use its place in the feature map, and not the caller's buffer
    bint written
    int64_t start
    int64_t size
    uint64_t buffer

cdef struct Span:
    int64_t start
    int64_t end
    int64_t reach  # the furthest end of this span and those before it
    size_t boundary


@cython.final
cdef class Layout:
    cdef readonly Sizes sizes
    cdef list owners
    cdef Vector regions
    cdef Vector operands
    cdef Vector boundaries
    cdef Vector spans
    cdef size_t memory_size
    cdef size_t zero_copy_size
    cdef uint64_t nowhere
    cdef readonly int64_t needed
    cdef readonly bint stale

    cpdef Py_ssize_t add_operand(
        self, owner, int32_t dtype, shape, size_t region, offset, uint8_t use
    ) except -1
    cpdef Py_ssize_t add_logical(self, owner, uint64_t address, size, uint8_t use) except -1
    cdef Operand *checked(self, size_t index) except NULL
    cdef list registers(self, size_t index)
    cdef object fault(self, size_t index, str cause)
    cdef int resolve(self, bint zero_copy) except -1
    cdef int measure(self, size_t index) except -1
    cdef int sort_boundaries(self, bint zero_copy) except -1
    cdef int find_boundary(self, size_t index) except -1
    cdef uint64_t address_of(self, const Operand *operand) noexcept
    cpdef tuple shape(self, size_t operand)

    cdef inline Operand *operand(self, size_t index) noexcept:
        return <Operand *>self.operands.items + index

    cdef inline Region *region(self, size_t index) noexcept:
        return <Region *>self.regions.items + index

    cdef inline Boundary *boundary(self, size_t index) noexcept:
        return <Boundary *>self.boundaries.items + index
