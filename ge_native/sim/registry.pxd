from ge_native.sim.state cimport Function

cdef Function *super_kernel

cdef Function *function_of_stub(const void *key) noexcept nogil
cdef Function *function_in_image(const void *image, const char *symbol) noexcept nogil
cdef Function *cpu_function(const char *library, const char *name, bint expect) noexcept nogil
