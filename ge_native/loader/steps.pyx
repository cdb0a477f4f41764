"""Runs the steps of a host program. A loop may take thousands that each move only a number."""

cimport numpy as cnp
from libc.stdint cimport INT32_MAX, int32_t, int64_t

from ge.errors import GeError

cnp.import_array()


def run_steps(list steps, list slots, segments, before):
    """`before`, unless it is None, gets each step first."""
    cdef list results
    cdef list reads
    cdef list writes
    cdef list frees
    cdef Py_ssize_t i
    for step in steps:
        action, reads, writes, frees, where, _ = <tuple>step
        try:
            if before is not None:
                before(step)
            results = action(segments, [slots[slot] for slot in reads])
        except GeError as error:
            raise (error.at(where) if where else error) from error.__cause__
        if len(results) != len(writes):
            raise ValueError(f"a step gives {len(results)} arrays, not {len(writes)}")
        for i in range(len(writes)):
            slots[writes[i]] = results[i]
        results = None
        for slot in frees:
            slots[slot] = None


def by_position(run, list names):
    """A model's `run`, from a list of arrays to a list."""

    def call(list arrays):
        if len(arrays) != len(names):
            raise ValueError(f"a segment gets {len(arrays)} arrays, not {len(names)}")
        return list((<dict?>run({names[i]: arrays[i] for i in range(len(names))})).values())

    return call


cdef class Shortcut:
    """Does the usual case of a host operator. Its reference does the rest, and finds the errors."""

    cdef object reference
    cdef Py_ssize_t number  # its attribute `index` or `axis`

    def __init__(self, reference, Py_ssize_t number=0):
        self.reference = reference
        self.number = number

    def __call__(self, segments, list arrays not None):
        cdef list results = self.attempt(arrays)
        return self.reference(segments, arrays) if results is None else results

    cdef list attempt(self, list arrays):
        return None


cdef class DimOf(Shortcut):
    cdef list attempt(self, list arrays):
        if len(arrays) != 1 or not cnp.PyArray_CheckExact(arrays[0]):
            return None
        cdef cnp.ndarray x = arrays[0]
        if not 0 <= self.number < cnp.PyArray_NDIM(x) or x.shape[self.number] > INT32_MAX:
            return None
        return [carrier(x.shape[self.number])]


cdef class ReadDim(Shortcut):
    cdef list attempt(self, list arrays):
        cdef int64_t value
        if len(arrays) != 1 or not read_small(arrays[0], self.number, &value) or value < 0:
            return None
        return [carrier(value)]


cdef class ReadSignedDim(Shortcut):
    cdef list attempt(self, list arrays):
        cdef int64_t value
        if len(arrays) != 1 or not read_small(arrays[0], self.number, &value):
            return None
        return [carrier(max(value, 0)), carrier(max(-value, 0))]


cdef class SequenceAt(Shortcut):
    cdef list attempt(self, list arrays):
        cdef int64_t index
        if len(arrays) != 2 or not is_sequence(arrays[0]) or not read_small(arrays[1], 0, &index):
            return None
        cdef Py_ssize_t length = len(arrays[0])
        if cnp.PyArray_SIZE(<cnp.ndarray>arrays[1]) != 1 or not -length <= index < length:
            return None
        return [cnp.PyArray_FROM_O(arrays[0][index])]  # an item of rank 0 is held as a scalar


cdef class SequenceLength(Shortcut):
    cdef list attempt(self, list arrays):
        if len(arrays) != 1 or not is_sequence(arrays[0]):
            return None
        return [scalar(len(arrays[0]))]


cdef class SequenceInsert(Shortcut):
    cdef list attempt(self, list arrays):
        if len(arrays) != 3 or arrays[2] is not None:
            return None
        if not is_sequence(arrays[0]) or not cnp.PyArray_CheckExact(arrays[1]):
            return None
        cdef cnp.npy_intp length = len(arrays[0]) + 1
        longer = cnp.PyArray_EMPTY(1, &length, cnp.NPY_OBJECT, 0)
        longer[:length - 1] = arrays[0]
        cnp.PyArray_SETITEM(longer, cnp.PyArray_GETPTR1(longer, length - 1), arrays[1])
        return [longer]


SHORTCUTS = {
    shortcut.__name__: shortcut
    for shortcut in (DimOf, ReadDim, ReadSignedDim, SequenceAt, SequenceInsert, SequenceLength)
}


cpdef object scalar(int64_t value):
    array = cnp.PyArray_EMPTY(0, NULL, cnp.NPY_INT64, 0)
    (<int64_t *>cnp.PyArray_DATA(array))[0] = value
    return array


cdef object carrier(int64_t size):
    cdef cnp.npy_intp[2] shape = [0, size]
    return cnp.PyArray_EMPTY(2, shape, cnp.NPY_UINT8, 0)


cdef bint is_sequence(x) noexcept:
    if not cnp.PyArray_CheckExact(x):
        return False
    return cnp.PyArray_TYPE(<cnp.ndarray>x) == cnp.NPY_OBJECT and (<cnp.ndarray>x).ndim == 1


cdef bint read_small(x, Py_ssize_t index, int64_t *value) noexcept:
    """An element of an int32 or int64 array, if its size could be that of a dim."""
    if not cnp.PyArray_CheckExact(x):
        return False
    cdef cnp.ndarray array = <cnp.ndarray>x
    if not cnp.PyArray_ISCARRAY_RO(array) or not 0 <= index < cnp.PyArray_SIZE(array):
        return False
    if cnp.PyArray_TYPE(array) == cnp.NPY_INT64:
        value[0] = (<const int64_t *>cnp.PyArray_DATA(array))[index]
    elif cnp.PyArray_TYPE(array) == cnp.NPY_INT32:
        value[0] = (<const int32_t *>cnp.PyArray_DATA(array))[index]
    else:
        return False
    return -INT32_MAX <= value[0] <= INT32_MAX
