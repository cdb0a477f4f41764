from libc.stdint cimport uint64_t

from ge_native.driver cimport rtError_t
from ge_native.sim.state cimport Core, Object

cdef rtError_t replay(Object *model, uint64_t handle, uint64_t ticket, Core *core) noexcept nogil
