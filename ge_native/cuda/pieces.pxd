from ge_native.cuda.runners cimport Runner
from ge_native.driver cimport rtError_t
from ge_native.sim.state cimport Core, Function, Launch, Stream, Task, Transfer

# Each returns whether the host had room for the step.
cdef bint add_launch(
    Runner *runner, Stream *stream, const Task *task, const Function *function, const Launch *launch
) noexcept nogil
cdef bint add_transfer(
    Runner *runner, Stream *stream, const Task *task, const Transfer *transfer
) noexcept nogil
cdef bint add_signal(Runner *runner, Stream *stream, const Task *task) noexcept nogil

cdef rtError_t run_piece(Runner *runner, bint is_last, Core *core) noexcept nogil
