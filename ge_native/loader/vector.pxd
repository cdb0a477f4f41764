"""A growable C array of structs. All zeros is an empty one."""

from cpython.mem cimport PyMem_Realloc
from libc.string cimport memset

cdef struct Vector:
    void *items
    size_t count
    size_t capacity


cdef inline void *push(Vector *vector, size_t item_size) except NULL:
    """Append a zeroed item. Pointers to the earlier ones become invalid."""
    cdef void *items
    if vector.count == vector.capacity:
        items = PyMem_Realloc(vector.items, (2 * vector.capacity + 8) * item_size)
        if not items:
            raise MemoryError
        vector.items = items
        vector.capacity = 2 * vector.capacity + 8
    vector.count += 1
    return memset(<char *>vector.items + (vector.count - 1) * item_size, 0, item_size)
