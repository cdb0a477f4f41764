"""Small native helpers of the Python layer over a driver table."""

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.stdint cimport uintptr_t
from libc.stdlib cimport malloc


def enter_context(uintptr_t table, uintptr_t context):
    """Make a context current on this thread, and return the other one that it displaced, or 0."""
    cdef const geDriverTable *driver = <const geDriverTable *>table
    cdef rtContext_t previous = NULL
    driver.rtCtxGetCurrent(&previous)
    if <uintptr_t>previous == context:
        return 0
    driver.rtCtxSetCurrent(<rtContext_t>context)
    return <uintptr_t>previous


def exported_functions(module):
    """The address of each C function that a Cython module exports, by name."""
    return {
        name: <uintptr_t>PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))
        for name, capsule in module.__pyx_capi__.items()
    }


def allocate(size_t size):
    """The address of memory that lasts as long as the process."""
    cdef void *memory = malloc(size)
    if not memory:
        raise MemoryError
    return <uintptr_t>memory
