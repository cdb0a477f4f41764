"""Keeps a model's args, flowtables and block counts in step with its layout."""

cimport cython
from cpython.mem cimport PyMem_Free
from libc.stdint cimport INT32_MAX, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcpy, memset

from ge_native.driver cimport GE_ERROR_TEXT_SIZE, rtError_t
from ge_native.kernel_abi cimport GE_MAX_FLOWTABLE_SIZE, geKernelDef, geOperand, geTiling
from ge_native.loader.args cimport Args
from ge_native.loader.layout cimport BY_VALUE, Operand
from ge_native.loader.sizes cimport Sizes
from ge_native.loader.vector cimport push

from ge.errors import ModelError, ShapeError, Status, describe_node

cdef enum:
    ADDRESS = 8  # bytes


@cython.final
cdef class Binder:
    """Tasks declare once which bytes depend on the layout, and `bind` fills them in.

    `reserve(needed)` provides the feature map. It returns the range of sizes for which it need
    not be asked again. The `listeners` are called at the end of each `bind`.
    """

    def __init__(self, Layout layout not None, ArgsPool pool not None, uint32_t cores, reserve):
        self.layout = layout
        self.pool = pool
        self.driver = pool.driver
        self.table = <const geDriverTable *><uintptr_t>self.driver.table_address
        self.cores = cores
        self.reserve = reserve
        self.listeners = []
        self.reserved_high = -1

    def __dealloc__(self):
        PyMem_Free(self.cells.items)
        PyMem_Free(self.slots.items)
        PyMem_Free(self.size_cells.items)
        PyMem_Free(self.launches.items)
        PyMem_Free(self.tile_operands.items)
        PyMem_Free(self.extents.items)

    @property
    def cell_count(self):
        return self.cells.count

    def add_addresses(self, Args args not None, Py_ssize_t offset, size_t first, size_t count):
        """From `offset` on, `args` hold the addresses of `count` consecutive operands."""
        cdef uint8_t *host = args.at(offset, ADDRESS * count)
        cdef size_t i
        for i in range(count):
            self.layout.checked(first + i)
            (<Cell *>push(&self.cells, sizeof(Cell)))[0] = Cell(
                host + ADDRESS * i, args.address + offset + ADDRESS * i, first + i
            )
        self.layout.stale = True

    def add_logical_addresses(self, owner, Args args not None, bytes offsets not None):
        """`args` hold an absolute logical address at each of these uint16 offsets."""
        cdef uint16_t offset
        cdef uint64_t address
        cdef uint8_t *host
        cdef size_t i, operand
        for i in range(len(offsets) // sizeof(offset)):
            memcpy(&offset, <const char *>offsets + sizeof(offset) * i, sizeof(offset))
            host = args.at(offset, ADDRESS)
            memcpy(&address, host, ADDRESS)
            # Nothing says how far the kernel reaches, so it cannot be given a caller's buffer.
            operand = self.layout.add_logical(owner, address, 1, BY_VALUE)
            (<Cell *>push(&self.cells, sizeof(Cell)))[0] = Cell(
                host, args.address + offset, operand
            )

    def add_size(self, Args args not None, Py_ssize_t offset, size_t width, size):
        """At `offset`, `args` hold a size as an integer of 4 or 8 bytes."""
        cdef SizeCell cell = SizeCell(args.at(offset, width), self.layout.sizes.add(size), width)
        (<SizeCell *>push(&self.size_cells, sizeof(SizeCell)))[0] = cell
        self.layout.stale = True

    def add_launch(self, uintptr_t kernel, Args args not None, operands, params):
        """Have a geKernelDef tile its launch. `args` end with its flowtable's address."""
        cdef Launch launch
        cdef Sizes sizes = self.layout.sizes
        cdef size_t fixups = sizes.fixups.count
        cdef size_t i
        memset(&launch, 0, sizeof(launch))
        launch.tile = (<const geKernelDef *>kernel).tile
        launch.first_operand, launch.input_count, launch.output_count, launch.workspace_count = (
            operands
        )
        launch.first_param = sizes.words.count
        launch.param_count = len(params)
        for param in params:
            sizes.add(param)
        launch.varies = sizes.fixups.count != fixups
        cdef size_t count = launch.input_count + launch.output_count + launch.workspace_count
        if not count:
            raise ModelError("its kernel has no operands")
        for i in range(count):
            launch.varies |= self.layout.checked(launch.first_operand + i).varies
        while self.extents.count < count:
            push(&self.tile_operands, sizeof(geOperand))
            push(&self.extents, sizeof(uint64_t))
        launch.flowtable_cell = args.at(args.size - ADDRESS, ADDRESS)
        launch.block_dim = 1
        (<Launch *>push(&self.launches, sizeof(Launch)))[0] = launch
        self.layout.stale = True
        return self.launches.count - 1

    cdef Launch *launch(self, size_t index) except NULL:
        if index >= self.launches.count:
            raise IndexError(index)
        return <Launch *>self.launches.items + index

    def block_dim(self, size_t launch):
        return self.launch(launch).block_dim

    def launched_as(self, size_t launch, uintptr_t stream, uint32_t task_id):
        """Later block counts of this launch go to the task that recorded it."""
        self.launch(launch).stream = <rtStream_t>stream
        self.launch(launch).task_id = task_id

    def launched_within(self, size_t launch, Args table not None, Py_ssize_t offset):
        """Later block counts of this launch go into a super kernel's table."""
        self.launch(launch).block_cell = table.at(offset, sizeof(uint32_t))

    cpdef bind(self, bint zero_copy):
        """Bring everything up to date. After a failure the layout stays stale."""
        cdef Layout layout = self.layout
        cdef Cell *cell
        cdef Launch *launch
        cdef size_t i
        layout.stale = True
        layout.resolve(zero_copy)
        self.zero_copy = zero_copy
        if not layout.nowhere:
            layout.nowhere = self.pool.allocate(ADDRESS).address
        for i in range(self.launches.count):
            launch = self.launch(i)
            if launch.varies or not launch.tiled:
                self.tile(launch)
        if not self.reserved_low <= layout.needed <= self.reserved_high:
            self.reserved_high = -1
            self.reserved_low, self.reserved_high = self.reserve(layout.needed)
        self.write_cells(0, self.cells.count)
        self.write_sizes()
        self.slots.count = 0
        for i in range(self.cells.count):
            cell = <Cell *>self.cells.items + i
            if layout.operand(cell.operand).boundary >= 0:
                (<Cell *>push(&self.slots, sizeof(Cell)))[0] = cell[0]
        for listener in self.listeners:
            listener()
        self.pool.flush()
        layout.stale = False

    cpdef write_cells(self, size_t start, size_t stop):
        """Rewrite these cells, in the host's copy, from the regions' and buffers' addresses."""
        cdef size_t i
        for i in range(start, min(stop, self.cells.count)):
            write_cell(self.layout, <Cell *>self.cells.items + i)

    cpdef patch_slots(self):
        """Point the cells that lie in a model input or output at the current buffers."""
        cdef size_t i
        for i in range(self.slots.count):
            write_cell(self.layout, <Cell *>self.slots.items + i)
        if self.slots.count:
            self.pool.flush()

    def slot_values(self):
        """What `patch_slots` would write, as pairs of a device address and its content."""
        cdef const Cell *slots = <Cell *>self.slots.items
        cdef size_t i
        return [
            (slots[i].address, self.layout.address_of(self.layout.operand(slots[i].operand)))
            for i in range(self.slots.count)
        ]

    cdef int write_sizes(self) except -1:
        cdef const SizeCell *cell
        cdef int64_t value
        cdef size_t i
        for i in range(self.size_cells.count):
            cell = <SizeCell *>self.size_cells.items + i
            value = self.layout.sizes.word(cell.word)[0]
            if cell.width < sizeof(value) and value > INT32_MAX:
                raise ShapeError(f"a dim of {value} does not fit a custom op's 32-bit descriptor")
            memcpy(cell.host, &value, min(cell.width, sizeof(value)))  # little-endian
        return 0

    cdef int tile(self, Launch *launch) except -1:
        cdef Layout layout = self.layout
        cdef geOperand *operands = <geOperand *>self.tile_operands.items
        cdef uint64_t *extents = <uint64_t *>self.extents.items
        cdef size_t count = launch.input_count + launch.output_count + launch.workspace_count
        cdef const Operand *operand
        cdef size_t i
        for i in range(count):
            operand = layout.operand(launch.first_operand + i)
            operands[i] = geOperand(
                operand.dtype, operand.rank, layout.sizes.word(operand.offset + 1)
            )
            extents[i] = 0

        cdef uint64_t[GE_MAX_FLOWTABLE_SIZE >> 3] flowtable
        cdef char[GE_ERROR_TEXT_SIZE] error
        cdef geTiling tiling
        memset(&tiling, 0, sizeof(tiling))
        tiling.size = sizeof(tiling)
        tiling.cores = self.cores
        tiling.input_count = launch.input_count
        tiling.output_count = launch.output_count
        tiling.workspace_count = launch.workspace_count
        tiling.param_count = launch.param_count
        tiling.operands = operands
        tiling.params = layout.sizes.word(launch.first_param)
        tiling.flowtable = flowtable
        tiling.flowtable_capacity = sizeof(flowtable)
        tiling.extents = extents
        tiling.error = error
        tiling.error_size = sizeof(error)
        error[0] = 0
        if launch.tile(&tiling):
            error[sizeof(error) - 1] = 0
            text = (<bytes>error).decode("utf-8", "replace")
            owner = layout.owners[launch.first_operand]
            registers = layout.sizes.registers(launch.first_param, launch.param_count)
            for i in range(count):
                registers += layout.registers(launch.first_operand + i)
            raise ShapeError(
                f"its kernel refuses these operands: {text}{layout.sizes.describe(registers)}",
                where=describe_node(owner.name, owner.type),
            )
        for i in range(count):
            operand = layout.operand(launch.first_operand + i)
            if extents[i] > <uint64_t>operand.size:
                raise layout.fault(
                    launch.first_operand,
                    f"its kernel touches {extents[i]} bytes of operand {i}, "
                    f"which has {operand.size}",
                )
        if tiling.flowtable_size > sizeof(flowtable) or not tiling.block_dim:
            fault = layout.fault(launch.first_operand, "its tiling function broke its contract")
            fault.status = Status.INTERNAL_ERROR
            raise fault

        cdef Args grown
        if not launch.flowtable or tiling.flowtable_size > launch.flowtable_capacity:
            grown = self.pool.allocate(max(tiling.flowtable_size, 2 * launch.flowtable_capacity))
            launch.flowtable = grown.host
            launch.flowtable_capacity = grown.size
            memcpy(launch.flowtable_cell, &grown.address, ADDRESS)
        memcpy(launch.flowtable, flowtable, tiling.flowtable_size)
        if tiling.block_dim != launch.block_dim:
            self.set_block_dim(launch, tiling.block_dim)
        launch.tiled = True
        return 0

    cdef int set_block_dim(self, Launch *launch, uint32_t blocks) except -1:
        cdef rtError_t code
        if launch.block_cell:
            memcpy(launch.block_cell, &blocks, sizeof(blocks))
        elif launch.stream:
            code = self.table.ext.geSetBlockDim(launch.stream, launch.task_id, blocks)
            if code:
                raise self.driver.error(code, "geSetBlockDim")
        launch.block_dim = blocks
        return 0


cdef inline void write_cell(Layout layout, const Cell *cell) noexcept:
    cdef uint64_t address = layout.address_of(layout.operand(cell.operand))
    memcpy(cell.host, &address, ADDRESS)
