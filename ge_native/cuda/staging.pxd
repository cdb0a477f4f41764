from libc.stdint cimport uint64_t

from ge_native.driver cimport geTaskFailure, rtError_t
from ge_native.sim.state cimport Core, Destination, Function, Launch, Model, Task, Transfer

# These report through `fail`. Null means that they have.
cdef rtError_t move(void *target, const void *source, uint64_t size) noexcept nogil
cdef void *fetch(const void *source, uint64_t size) noexcept nogil
cdef rtError_t reduce_on_host(const Transfer *transfer) noexcept nogil

cdef rtError_t run_on_host(const Function *function, Launch launch, Core *core) noexcept nogil
cdef rtError_t decide_on_host(
    Model *model, const Task *task, Destination *destination, geTaskFailure *failure
) noexcept nogil
