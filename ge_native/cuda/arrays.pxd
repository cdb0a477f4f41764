cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uintptr_t

from ge_native.cuda.dlpack cimport DataType, Unversioned, Versioned
from ge_native.cuda.runners cimport Runner


@cython.final
@cython.no_gc
cdef class DeviceArray:
    cdef readonly cnp.dtype dtype
    cdef int rank
    cdef int64_t *dims  # and after them the strides
    cdef char *data
    cdef size_t size
    cdef int device  # as in the simulator's records
    cdef uintptr_t user
    cdef bint pooled
    cdef bint read_only
    # If it only stands for another library's array, one of these
    cdef Versioned *versioned
    cdef Unversioned *unversioned

    cdef int set_shape(self, cnp.dtype dtype, int rank, const int64_t *dims) except -1
    cdef int copy_now(self, void *target, const void *source, uintptr_t other_user) except -1
    cdef object capsule(self, bint versioned, int flags)

cdef DataType data_type_of(cnp.dtype dtype) except *
cdef str name_of(DataType data_type)
cdef DeviceArray new_array(Runner *runner, cnp.dtype dtype, int rank, const int64_t *dims)
