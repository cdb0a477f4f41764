cimport cython
from libc.stdint cimport int64_t

from ge_native.loader.vector cimport Vector

cdef extern from * nogil:
    bint add_overflows "__builtin_add_overflow"(int64_t a, int64_t b, int64_t *result)
    bint mul_overflows "__builtin_mul_overflow"(int64_t a, int64_t b, int64_t *result)


@cython.final
cdef class Sizes:
    cdef object program
    cdef Vector code
    cdef Vector guards
    cdef Vector symbols
    cdef Vector words
    cdef Vector fixups

    cdef Py_ssize_t register(self, reg) except -1
    cdef Py_ssize_t add(self, size) except -1
    cdef int evaluate(self) except -1
    cdef list registers(self, size_t first, size_t count)

    cdef inline int64_t *word(self, size_t index) noexcept:
        return <int64_t *>self.words.items + index
