cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from ge_native.driver cimport geDriverTable, rtStream_t
from ge_native.kernel_abi cimport geTilingFn
from ge_native.loader.args cimport ArgsPool
from ge_native.loader.layout cimport Layout
from ge_native.loader.vector cimport Vector

cdef struct Cell:  # eight bytes of args that hold an operand's address
    uint8_t *host
    uint64_t address
    size_t operand

cdef struct SizeCell:
    uint8_t *host
    size_t word
    size_t width

cdef struct Launch:  # of a kernel with a tiling function
    geTilingFn tile
    size_t first_operand
    size_t first_param
    uint32_t input_count
    uint32_t output_count
    uint32_t workspace_count
    uint32_t param_count
    bint varies
    bint tiled
    uint8_t *flowtable_cell
    uint8_t *flowtable
    uint32_t flowtable_capacity
    uint32_t block_dim
    uint8_t *block_cell  # where a super kernel reads the block count, or null
    rtStream_t stream  # null until the launch is recorded
    uint32_t task_id


@cython.final
cdef class Binder:
    cdef readonly Layout layout
    cdef readonly ArgsPool pool
    cdef readonly list listeners
    cdef object driver
    cdef const geDriverTable *table
    cdef object reserve
    cdef uint32_t cores
    cdef bint zero_copy
    cdef int64_t reserved_low
    cdef int64_t reserved_high
    cdef Vector cells
    cdef Vector slots
    cdef Vector size_cells
    cdef Vector launches
    cdef Vector tile_operands
    cdef Vector extents

    cpdef bind(self, bint zero_copy)
    cpdef write_cells(self, size_t start, size_t stop)
    cdef int write_sizes(self) except -1
    cdef int tile(self, Launch *launch) except -1
    cdef int set_block_dim(self, Launch *launch, uint32_t blocks) except -1
    cdef Launch *launch(self, size_t index) except NULL
    cpdef patch_slots(self)
