cimport cython
from libc.stdint cimport uint8_t, uint64_t


@cython.final
@cython.no_gc
cdef class Args:
    cdef object memory
    cdef uint8_t *host
    cdef readonly uint64_t address
    cdef readonly size_t size

    cdef uint8_t *at(self, Py_ssize_t offset, size_t size) except NULL


@cython.final
cdef class ArgsPool:
    cdef object driver
    cdef readonly bint in_place
    cdef list chunks
    cdef Args newest
    cdef size_t used

    cpdef Args allocate(self, size_t size)
    cdef add_chunk(self, size_t size)
    cpdef flush(self)
