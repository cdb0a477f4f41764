from libc.stdint cimport uint32_t, uint64_t

from ge_native.driver cimport geTaskFailure, rtError_t
from ge_native.sim.state cimport Destination, Model, Task

cdef rtError_t write_label_entry(void *table, uint32_t index, uint64_t label) noexcept nogil
cdef rtError_t check_targets(Model *model, const Task *task, geTaskFailure *failure) noexcept nogil
cdef rtError_t decide(
    Model *model, const Task *task, Destination *destination, geTaskFailure *failure
) noexcept nogil
