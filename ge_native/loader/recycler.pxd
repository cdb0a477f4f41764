cimport numpy as cnp

cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyDataMemAllocator:
        void *ctx
        void *(*malloc)(void *ctx, size_t size) noexcept
        void *(*calloc)(void *ctx, size_t count, size_t size) noexcept
        void *(*realloc)(void *ctx, void *block, size_t size) noexcept
        void (*free)(void *ctx, void *block, size_t size) noexcept

    ctypedef struct PyDataMem_Handler:
        char name[127]
        unsigned char version
        PyDataMemAllocator allocator

cdef enum:
    LEAST_RECYCLED = 64 << 10  # bytes

cdef struct Spare:
    void *block
    size_t size


cdef class Recycler:
    cdef PyDataMem_Handler handler
    cdef Spare *spares
    cdef size_t count
    cdef size_t capacity
    cdef readonly size_t spare_bytes
    cdef size_t limit  # of the spare bytes: what the latest run took
    cdef size_t taken  # by this run

    cdef object new_array(self, dtype, int rank, const cnp.npy_intp *dims)
    cdef void drop_spares(self) noexcept
    cdef void settle(self) noexcept
    cdef void clear(self) noexcept
