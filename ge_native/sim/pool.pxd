from libc.stdint cimport int32_t, uint32_t, uint64_t

from ge_native.kernel_abi cimport geKernelFn
from ge_native.sim.state cimport Core, Team

# How long a thread has been waiting for another. It starts as zeros.
cdef struct Patience:
    uint32_t polls
    uint64_t since

cdef void wait_a_little(Patience *patience) noexcept nogil
cdef Team *form_team(Core *core) noexcept nogil
cdef void disband(Core *core) noexcept nogil
cdef void recruit(Team *team, uint32_t size) noexcept nogil
cdef bint lend_a_hand(Core *core) noexcept nogil
cdef int32_t share_blocks(Core *core, geKernelFn run) noexcept nogil
