"""The kernel behind a copy task whose size depends on the input shapes.

A recorded rtMemcpyAsync has its size for good, and a kernel reads it from its flowtable.
"""

from libc.stdint cimport int32_t, uint64_t, uintptr_t
from libc.stdio cimport snprintf
from libc.string cimport memmove

from ge_native.kernel_abi cimport geArg, geFlowtable, geKernelDef, geLaunchContext, geTiling


cdef int32_t tile(geTiling *tiling) noexcept nogil:
    """The one parameter is the size of an element. The loader checks the extents."""
    if tiling.input_count != 1 or tiling.output_count != 1 or tiling.param_count != 1:
        snprintf(tiling.error, tiling.error_size, "a copy has one input and one output")
        return 1
    cdef uint64_t size = tiling.params[0]
    cdef size_t axis
    for axis in range(tiling.operands[0].rank):
        size *= tiling.operands[0].dims[axis]
    (<uint64_t *>tiling.flowtable)[0] = tiling.extents[0] = tiling.extents[1] = size
    tiling.flowtable_size = sizeof(size)
    tiling.block_dim = 1
    return 0


cdef int32_t run(const geLaunchContext *context) noexcept nogil:
    memmove(geArg(context, 1), geArg(context, 0), (<const uint64_t *>geFlowtable(context))[0])
    return 0


cdef geKernelDef kernel = geKernelDef(sizeof(geKernelDef), 0, b"copy", run, tile, NULL)

COPY_KERNEL = <uintptr_t>&kernel
