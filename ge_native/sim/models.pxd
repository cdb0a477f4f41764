from ge_native.driver cimport rtError_t

cdef rtError_t destroy_model(const void *handle) noexcept nogil
cdef rtError_t unbind_stream(const void *model, const void *stream) noexcept nogil
