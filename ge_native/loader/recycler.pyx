"""Memory for a model's large outputs.

The C library hands large blocks back to the system, and faulting in fresh pages can take longer
than the run that fills them. So the blocks of outputs that the caller has dropped wait here for
the next run. The arrays are ordinary ones that own their data. All of this holds the GIL.
"""

cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_Destructor, PyCapsule_New, PyCapsule_SetContext
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport uintptr_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport strcpy
from posix.mman cimport MADV_HUGEPAGE, madvise
from posix.stdlib cimport posix_memalign

cnp.import_array()

cdef extern from "<malloc.h>":
    size_t malloc_usable_size(void *block)

cdef extern from "Python.h":
    void *PyCapsule_GetContext(PyObject *capsule)

cdef extern from "numpy/arrayobject.h":
    object PyArray_Empty(int rank, const cnp.npy_intp *dims, cnp.dtype stolen, int fortran)
    object PyDataMem_GetHandler()
    object PyDataMem_SetHandler(object handler)
    PyObject *PyDataMem_DefaultHandler

cdef enum:
    ALIGNMENT = 64
    PAGE = 4096
    LEAST_HUGE = 4 << 20  # as in NumPy


cdef void *take(void *context, size_t size) noexcept:
    cdef Recycler owner = <Recycler>context
    cdef Spare *spares = owner.spares
    cdef void *block = NULL
    cdef size_t i, wanted = size + size // 8  # so that it still fits when a cache has grown
    for i in reversed(range(owner.count)):
        if size <= spares[i].size <= size + size // 4:
            block = spares[i].block
            owner.spare_bytes -= spares[i].size
            owner.count -= 1
            spares[i] = spares[owner.count]
            break
    else:
        if wanted < size or posix_memalign(&block, ALIGNMENT, wanted):
            owner.drop_spares()  # memory is short
            if posix_memalign(&block, ALIGNMENT, size):
                return NULL
        if size >= LEAST_HUGE:
            madvise(<void *>(<uintptr_t>block // PAGE * PAGE + PAGE), size - PAGE, MADV_HUGEPAGE)
    owner.taken += malloc_usable_size(block)
    return block


cdef void give_back(void *context, void *block, size_t unused) noexcept:
    cdef Recycler owner = <Recycler>context
    cdef size_t size = malloc_usable_size(block)
    if owner.count < owner.capacity and owner.spare_bytes + size <= owner.limit:
        owner.spares[owner.count] = Spare(block, size)
        owner.count += 1
        owner.spare_bytes += size
    else:
        free(block)


cdef void *take_zeros(void *context, size_t count, size_t size) noexcept:
    return calloc(count, size)


cdef void *resize(void *context, void *block, size_t size) noexcept:
    return realloc(block, size)


cdef void drop_owner(PyObject *capsule) noexcept:
    if PyCapsule_GetContext(capsule):
        Py_DECREF(<object>PyCapsule_GetContext(capsule))


cdef class Recycler:
    """Keeps at most as many bytes as the outputs of the latest run took."""

    def __cinit__(self, size_t outputs):
        self.spares = <Spare *>PyMem_Calloc(outputs + 1, sizeof(Spare))
        if not self.spares:
            raise MemoryError
        self.capacity = outputs
        strcpy(self.handler.name, "ge_outputs")
        self.handler.version = 1
        self.handler.allocator = PyDataMemAllocator(
            <void *>self, take, take_zeros, resize, give_back
        )

    def __dealloc__(self):
        self.drop_spares()
        PyMem_Free(self.spares)

    cdef object new_array(self, dtype, int rank, const cnp.npy_intp *dims):
        """A program that has set an allocator of its own keeps it."""
        previous = PyDataMem_GetHandler()
        if <PyObject *>previous == PyDataMem_DefaultHandler:
            capsule = PyCapsule_New(&self.handler, "mem_handler", <PyCapsule_Destructor>drop_owner)
            PyCapsule_SetContext(capsule, <void *>self)
            Py_INCREF(self)  # an array may outlive the model
            PyDataMem_SetHandler(capsule)
        try:
            Py_INCREF(dtype)
            return PyArray_Empty(rank, dims, <cnp.dtype>dtype, 0)
        finally:
            PyDataMem_SetHandler(previous)

    cdef void drop_spares(self) noexcept:
        cdef size_t i
        for i in range(self.count):
            free(self.spares[i].block)
        self.count = self.spare_bytes = 0

    cdef void settle(self) noexcept:
        """A run has all its outputs. What it has not taken is of the wrong size."""
        self.drop_spares()
        self.limit, self.taken = self.taken, 0

    cdef void clear(self) noexcept:
        """Keep nothing, until a run settles."""
        self.drop_spares()
        self.limit = self.taken = 0
