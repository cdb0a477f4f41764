"""The built-in CPU kernels. The head of each source file in kernels_src states its contract."""

from enum import IntEnum

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int64_t, uint32_t, uint64_t, uintptr_t

from ge_native.kernel_abi cimport (
    GE_MAX_FLOWTABLE_SIZE,
    GE_SCRATCH_SIZE,
    geKernelDef,
    geLaunchContext,
    geOperand,
    geTiling,
)


cdef extern from "kernels_src/registry.h" nogil:
    const geKernelDef kernel_table[]
    const uint32_t kernel_count
    const char *available_isa(uint32_t index)
    void activate_isa(uint32_t index)
    const char *active_isa_name()

cdef extern from "kernels_src/isa.h":
    const float WINOGRAD_NEAR
    const float WINOGRAD_FAR
    enum:
        PANEL
        CACHE_LINE

cdef enum:
    ERROR_SIZE = 512

# Raised whenever a kernel's operands or params change meaning, so that saved tasks are redone.
VERSION = 2

activate_isa(0)


class Activation(IntEnum):
    """What an epilogue ends with; `codes.h` gives the meaning of alpha and beta."""

    NONE = 0
    CLIP = 1
    LEAKY_RELU = 2
    GELU = 3
    GELU_TANH = 4
    SIGMOID = 5
    TANH = 6
    SWISH = 7
    HARD_SIGMOID = 8
    HARD_SWISH = 9
    ROUND_CLIP = 10


class Reduction(IntEnum):
    """The op of `reduce`."""

    SUM = 0
    MEAN = 1
    MAX = 2
    MIN = 3
    PROD = 4


class ElementOp(IntEnum):
    """The instructions of `elementwise`."""

    INPUT = 0
    CONST = 1
    INDEX = 2
    CAST = 3
    ADD = 4
    SUB = 5
    MUL = 6
    DIV = 7
    POW = 8
    MIN = 9
    MAX = 10
    NEG = 11
    ABS = 12
    SQRT = 13
    RECIPROCAL = 14
    EXP = 15
    LOG = 16
    ERF = 17
    SIN = 18
    COS = 19
    FLOOR = 20
    CEIL = 21
    ROUND = 22
    EQUAL = 23
    LESS = 24
    LESS_EQUAL = 25
    AND = 26
    OR = 27
    XOR = 28
    NOT = 29
    IS_NAN = 30
    SELECT = 31
    ACTIVATION = 32
    ATAN = 33
    ASIN = 34
    ACOS = 35
    MOD = 36
    SHIFT_LEFT = 37
    SHIFT_RIGHT = 38
    SIGN = 39


cdef const geKernelDef *lookup(str name) except NULL:
    encoded = name.encode(errors="replace")
    for index in range(kernel_count):
        if <bytes>kernel_table[index].name == encoded:
            return &kernel_table[index]
    raise KeyError(name)


def find(str name not None):
    """The address of a kernel's geKernelDef."""
    return <uintptr_t>lookup(name)


def table():
    """The address and length of the array of every geKernelDef."""
    return <uintptr_t>&kernel_table[0], kernel_count


def isa():
    """The instruction set in use."""
    return active_isa_name().decode()


def available_isas():
    """The instruction sets that this host runs, fastest first."""
    names = []
    while available_isa(len(names)):
        names.append(available_isa(len(names)).decode())
    return names


def select_isa(name):
    """Switch every kernel to an instruction set. Flowtables stay valid."""
    names = available_isas()
    if name not in names:
        raise ValueError(f"this host runs {', '.join(names)}, not {name!r}")
    activate_isa(names.index(name))


cdef class Tiling:
    """What a tiling function decided."""

    cdef readonly uint32_t block_dim
    cdef readonly tuple extents
    cdef readonly bytes flowtable


cdef char *storage(bytearray owner):
    return owner


def tile(str name not None, inputs, outputs, params, uint32_t cores=1):
    """Call a tiling function on (dtype, shape) pairs. A refusal raises ValueError."""
    cdef const geKernelDef *kernel = lookup(name)
    operands = [*inputs, *outputs]
    numbers = [*params, *[dim for _, shape in operands for dim in shape]]
    records = bytearray(len(operands) * sizeof(geOperand))
    extents = bytearray(len(operands) * sizeof(uint64_t))
    values = bytearray(len(numbers) * sizeof(int64_t))
    cdef int64_t *cursor = <int64_t *>storage(values)
    for index, number in enumerate(numbers):
        cursor[index] = number

    cdef uint64_t flowtable[GE_MAX_FLOWTABLE_SIZE >> 3]
    cdef char error[ERROR_SIZE]
    cdef geTiling request = geTiling(
        size=sizeof(geTiling),
        cores=cores,
        input_count=len(inputs),
        output_count=len(outputs),
        workspace_count=0,
        param_count=len(params),
        operands=<geOperand *>storage(records),
        params=cursor,
        flowtable=&flowtable[0],
        flowtable_capacity=GE_MAX_FLOWTABLE_SIZE,
        flowtable_size=0,
        extents=<uint64_t *>storage(extents),
        block_dim=0,
        error_size=ERROR_SIZE,
        error=&error[0],
    )
    cursor += request.param_count
    for index, (dtype, shape) in enumerate(operands):
        (<geOperand *>storage(records))[index] = geOperand(dtype, len(shape), cursor)
        cursor += len(shape)
    if kernel.tile(&request):
        raise ValueError(error.decode())

    cdef Tiling tiling = Tiling()
    tiling.block_dim = request.block_dim
    tiling.extents = tuple([request.extents[i] for i in range(len(operands))])
    tiling.flowtable = (<char *>flowtable)[:request.flowtable_size]
    return tiling


cdef char *aligned(bytearray owner):
    cdef char *start = owner
    return start + (-<uintptr_t>start) % CACHE_LINE


cdef class Launch:
    """A kernel bound to buffers and run on the calling thread, for tests and benchmarks.

    Operands are (dtype, array) pairs, whose arrays must be contiguous.
    """

    cdef readonly Tiling tiling
    cdef const geKernelDef *kernel
    cdef geLaunchContext context
    cdef char error[ERROR_SIZE]
    cdef list owners

    def __cinit__(self, str name not None, inputs, outputs, params, uint32_t cores=1):
        self.kernel = lookup(name)
        self.tiling = tile(
            name,
            [(dtype, array.shape) for dtype, array in inputs],
            [(dtype, array.shape) for dtype, array in outputs],
            params,
            cores,
        )
        views = [memoryview(array) for _, array in (*inputs, *outputs)]
        args = bytearray((len(views) + 1) * sizeof(uint64_t))
        flowtable = bytearray(self.tiling.flowtable)
        scratch = bytearray(GE_SCRATCH_SIZE + CACHE_LINE)
        self.owners = [views, args, flowtable, scratch]

        cdef uint64_t *addresses = <uint64_t *>storage(args)
        cdef Py_buffer buffer
        for index, view in enumerate(views):
            if view.nbytes < self.tiling.extents[index]:
                raise ValueError(f"operand {index} is smaller than its dtype requires")
            access = PyBUF_WRITABLE if index >= len(inputs) else 0
            PyObject_GetBuffer(view, &buffer, PyBUF_C_CONTIGUOUS | access)
            addresses[index] = <uintptr_t>buffer.buf
            PyBuffer_Release(&buffer)
        addresses[len(views)] = <uintptr_t>storage(flowtable)

        self.context.size = sizeof(geLaunchContext)
        self.context.block_dim = self.tiling.block_dim
        self.context.args = addresses
        self.context.args_size = len(args)
        self.context.scratch = aligned(scratch)
        self.context.scratch_size = GE_SCRATCH_SIZE
        self.context.error = self.error
        self.context.error_size = ERROR_SIZE

    def run(self, uint32_t repeat=1):
        """Run every block, `repeat` times over. A failing block raises RuntimeError."""
        for _ in range(repeat):
            for block in range(self.context.block_dim):
                self.context.block_idx = block
                if self.kernel.run(&self.context):
                    raise RuntimeError(self.error.decode())


def winograd_filter(w):
    """The operand u[36, ceil(O / 16), C, 16] of conv2d_winograd, from a filter w[O, C, 3, 3]."""
    import numpy as np

    out_channels, channels, height, width = w.shape
    if (height, width) != (3, 3):
        raise ValueError(f"the filter must be 3x3, not {height}x{width}")
    points = [0.0, WINOGRAD_NEAR, -WINOGRAD_NEAR, WINOGRAD_FAR, -WINOGRAD_FAR]
    rows = [np.array([1, p, p * p]) / np.prod([p - q for q in points if q != p]) for p in points]
    line = np.array([*rows, [0, 0, 1]])
    transform = np.kron(line, line)

    u = np.zeros((36, (out_channels + PANEL - 1) // PANEL, channels, PANEL), np.float32)
    for panel in range(u.shape[1]):
        taps = w[panel * PANEL:(panel + 1) * PANEL].transpose(2, 3, 1, 0)
        count = taps.shape[3]
        with np.errstate(all="ignore"):
            values = transform @ taps.reshape(9, channels * count)
            u[:, panel, :, :count] = values.reshape(36, channels, count)
    return u
