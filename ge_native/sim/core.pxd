from libc.stdint cimport uint32_t, uint64_t

from ge_native.driver cimport geTaskFailure, rtError_t
from ge_native.sim.state cimport Context, Core, Kind, Object, Simulator, Thread

cdef Simulator sim

cdef void lock() noexcept nogil
cdef void unlock() noexcept nogil
cdef uint64_t setting(int option) noexcept nogil

cdef void *pointer_for(uint64_t address) noexcept nogil

cdef Thread *this_thread() noexcept nogil
cdef Core *enter_core() noexcept nogil
cdef void leave_core(Core *core) noexcept nogil

cdef rtError_t fail(rtError_t code, const char *format, ...) noexcept nogil
cdef rtError_t missing(const char *what) noexcept nogil
cdef rtError_t out_of_memory() noexcept nogil
cdef rtError_t last_code() noexcept nogil
cdef rtError_t blame(geTaskFailure *failure, rtError_t code, const char *format, ...) noexcept nogil
cdef void explain(geTaskFailure *failure, const char *format, ...) noexcept nogil
cdef rtError_t report(const geTaskFailure *failure) noexcept nogil

cdef Object *create(Kind kind, int device, uint64_t context) noexcept nogil
cdef Object *create_here(Kind kind) noexcept nogil
cdef void destroy(Object *target) noexcept nogil
cdef void release(Object *target) noexcept nogil
cdef Object *find(uint64_t handle, Kind kind) noexcept nogil
cdef Object *require(const void *handle, Kind kind) noexcept nogil
cdef Object *next_live(Kind kind, uint32_t *cursor) noexcept nogil
cdef const char *noun(Kind kind) noexcept nogil
cdef Context *current_context() noexcept nogil
cdef rtError_t check_device(long device) noexcept nogil
