from libc.stdint cimport int32_t, int64_t, uint32_t

from ge_native.driver cimport rtError_t

cdef rtError_t answer(void *result, int64_t value, size_t size) noexcept nogil
cdef rtError_t device_info(int32_t module, int32_t info, int cores, int64_t *value) noexcept nogil
cdef rtError_t capability(int32_t module, int32_t feature, int32_t *value) noexcept nogil
cdef rtError_t chip_name(char *name, uint32_t capacity, const char *own) noexcept nogil
