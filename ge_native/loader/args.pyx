"""Memory for the args of tasks, and the records that travel with them."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcpy

from contextlib import ExitStack

from ge.errors import ModelError, Status

cdef extern from "runtime/rt.h":
    ctypedef struct rtSmData_t:
        uint64_t L2_mirror_addr
        uint8_t L2_load_to_ddr

    ctypedef struct rtSmDesc_t:
        rtSmData_t data[8]

cdef enum:
    ALIGNMENT = 64
    FIRST_CHUNK = 4096
    LARGEST_CHUNK = 1048576
    EXT_INFO_HEAD = 8


@cython.final
@cython.no_gc
cdef class Args:
    """Bytes that the host writes and the device reads at `address`."""

    def __init__(self):
        raise TypeError("Args come from an ArgsPool")

    cdef uint8_t *at(self, Py_ssize_t offset, size_t size) except NULL:
        if offset < 0 or size > self.size or <size_t>offset > self.size - size:
            raise ModelError(
                f"its args have {self.size} bytes, with no room for {size} at offset {offset}",
                status=Status.FAILED,
            )
        return self.host + offset

    def write(self, Py_ssize_t offset, bytes data not None):
        memcpy(self.at(offset, len(data)), <const char *>data, len(data))

    def write_address(self, Py_ssize_t offset, uint64_t address):
        memcpy(self.at(offset, sizeof(address)), &address, sizeof(address))

    def __bytes__(self):
        return PyBytes_FromStringAndSize(<char *>self.host, self.size)


@cython.final
cdef class ArgsPool:
    """A model's args and flowtables, packed so that a run reads them in order.

    A zero-copy device reads the host's memory in place, and under CUDA only the host reads args.
    Any other device has a copy, which `flush` brings up to date.
    """

    def __init__(self, driver):
        self.driver = driver
        self.in_place = driver.zero_copy or driver.is_cuda
        self.chunks = []

    cpdef Args allocate(self, size_t size):
        """Zeroed bytes, on a cache line of their own, that last until `release`."""
        cdef size_t rounded = (size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
        if self.newest is None:
            self.add_chunk(max(rounded, <size_t>FIRST_CHUNK))
        elif rounded > self.newest.size - self.used:
            self.add_chunk(max(rounded, min(2 * self.newest.size, <size_t>LARGEST_CHUNK)))
        cdef Args args = Args.__new__(Args)
        args.memory = self.newest.memory
        args.host = self.newest.host + self.used
        args.address = self.newest.address + self.used
        args.size = size
        self.used += rounded
        return args

    def store(self, bytes data not None):
        """A copy of `data` in the pool."""
        cdef Args args = self.allocate(len(data))
        memcpy(args.host, <const char *>data, len(data))
        return args

    cdef add_chunk(self, size_t size):
        cdef Args chunk = Args.__new__(Args)
        cdef bytearray memory = bytearray(size + ALIGNMENT)
        cdef uintptr_t start = <uintptr_t><char *>memory
        start += -start % ALIGNMENT
        chunk.memory = memory
        chunk.host = <uint8_t *>start
        chunk.size = size
        host_range = None
        if self.in_place:
            host_range = self.driver.host_register(start, size, True)
            chunk.address = host_range.address
        else:
            chunk.address = self.driver.malloc(size)
        self.chunks.append((chunk, host_range))
        self.newest = chunk
        self.used = 0

    cpdef flush(self):
        if not self.in_place:
            for chunk, _ in self.chunks:
                self.driver.write(chunk.address, bytes(chunk))

    def release(self):
        self.newest = None
        with ExitStack() as undo:
            chunks, self.chunks = self.chunks, []
            for chunk, host_range in chunks:
                if self.in_place:
                    undo.callback(self.driver.host_unregister, host_range)
                else:
                    undo.callback(self.driver.free, chunk.address)


def relocate_sm_desc(bytes sm_desc not None, uint64_t logical_base, uint64_t base, bint dumped):
    """An rtSmDesc_t whose mirrors follow the feature map from `logical_base` to `base`.

    A dumped op has all its mirrors written back, so that the dump finds them in memory.
    """
    cdef rtSmDesc_t desc
    cdef size_t i
    if <size_t>len(sm_desc) < sizeof(desc):
        raise ModelError(
            f"its sm_desc has {len(sm_desc)} bytes, not {sizeof(desc)}", status=Status.FAILED
        )
    memcpy(&desc, <const char *>sm_desc, sizeof(desc))
    for i in range(sizeof(desc.data) // sizeof(rtSmData_t)):
        if desc.data[i].L2_mirror_addr:
            desc.data[i].L2_mirror_addr += base - logical_base
            desc.data[i].L2_load_to_ddr = dumped or desc.data[i].L2_load_to_ddr == 1
    return PyBytes_FromStringAndSize(<char *>&desc, sizeof(desc))


def ext_info_records(bytes ext_info not None):
    """The type, payload offset and payload length of each record."""
    cdef const char *data = ext_info
    cdef size_t size = len(ext_info)
    cdef size_t position = 0
    cdef int32_t kind
    cdef uint32_t length
    records = []
    while position + EXT_INFO_HEAD <= size:
        memcpy(&kind, data + position, sizeof(kind))
        memcpy(&length, data + position + sizeof(kind), sizeof(length))
        records.append((kind, position + EXT_INFO_HEAD, length))
        position += EXT_INFO_HEAD + <size_t>length
    if position != size:
        raise ModelError(
            f"its ext info has {size} bytes, but the records in it end at {position}",
            status=Status.ACL_ERROR_GE_PARAM_INVALID,
        )
    return records
