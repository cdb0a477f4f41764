"""The checksum of `.om` files."""

from libc.stdint cimport uint8_t, uint32_t

cdef extern from "crc32c_src/crc32c.h" nogil:
    void ge_crc32c_init()
    uint32_t ge_crc32c(uint32_t crc, const uint8_t *data, size_t size)
    uint32_t ge_crc32c_portable(uint32_t crc, const uint8_t *data, size_t size)

ge_crc32c_init()


def crc32c(const uint8_t[::1] data not None, uint32_t crc=0, *, bint portable=False):
    """The CRC-32C of `data`, continuing from `crc`. `portable` avoids the CPU's instructions."""
    cdef size_t size = data.shape[0]
    if size == 0:
        return crc
    cdef const uint8_t *start = &data[0]
    with nogil:
        crc = ge_crc32c_portable(crc, start, size) if portable else ge_crc32c(crc, start, size)
    return crc
