"""The records of the DLPack protocol, version 1."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef enum:
    MAJOR_VERSION = 1
    READ_ONLY = 1  # flags
    IS_COPIED = 2

cdef enum:
    CPU = 1
    CUDA = 2
    CUDA_MANAGED = 13

cdef struct DataType:
    uint8_t code
    uint8_t bits
    uint16_t lanes

cdef struct Tensor:
    char *data
    int32_t device_type
    int32_t device_id
    int32_t rank
    DataType dtype
    int64_t *shape
    int64_t *strides  # in elements; null means C order
    uint64_t byte_offset

cdef struct Unversioned:
    Tensor tensor
    void *owner
    void (*deleter)(Unversioned *) noexcept nogil

cdef struct Versioned:
    uint32_t major
    uint32_t minor
    void *owner
    void (*deleter)(Versioned *) noexcept nogil
    uint64_t flags
    Tensor tensor

# Behind a type's __dlpack_c_exchange_api__. It does without Python calls, and waits for nothing.
cdef struct ExchangeApi:
    uint32_t major
    uint32_t minor
    void *previous
    void *allocate
    int (*export)(object, Versioned **result) except -1
    void *wrap
    void *view
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream) except -1
