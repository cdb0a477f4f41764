from ge_native.driver cimport geTaskFailure

cdef void announce_failure(const geTaskFailure *failure, int device) noexcept nogil
cdef void announce_device(int device, bint opened) noexcept nogil
