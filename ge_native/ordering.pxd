cdef class Order:
    cdef int[::1] streams  # of each step
    cdef int[::1] clock_of  # of each step: its row in clocks
    cdef int[:, ::1] clocks  # for each stream, the last step that is known to have finished
    cdef int clock_count
    cdef readonly list events

    cdef int _new_clock(self, int like) except -1
    cdef void _learn(self, int clock, int step) noexcept
    cpdef bint before(self, int first, int second) noexcept
