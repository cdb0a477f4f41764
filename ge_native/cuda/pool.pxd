from libc.stdint cimport uintptr_t

from ge_native.cuda.runners cimport Runner

# Who may still have work queued on some memory: a CUstream, or one of these.
cdef enum:
    NOBODY = 0
    DEFAULT_STREAM = 1  # CUDA's own handle for it
    ANY_STREAM = 3

# These need the GIL, and `follow` and `take` the card's context.
cdef int follow(Runner *runner, uintptr_t user) except -1
cdef char *take(Runner *runner, size_t size) except NULL
cdef void give_back(int device, char *address, size_t size, uintptr_t user) noexcept
cdef int empty() except -1
