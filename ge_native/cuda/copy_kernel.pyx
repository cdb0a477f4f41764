"""The kernel behind the loader's copies whose sizes depend on the input shapes.

Its args are the sources, as many targets, as many sizes, and a word that it does not read.
"""

from libc.stdint cimport int32_t, uint64_t, uintptr_t
from libc.stdio cimport snprintf

from ge_native.cuda.runners cimport enqueue_copy
from ge_native.kernel_abi cimport GE_KERNEL_ENQUEUES, geArg, geKernelDef, geLaunchContext
from ge_native.sim.core cimport this_thread


cdef int32_t run(const geLaunchContext *context) noexcept nogil:
    cdef size_t count = context.args_size // (3 * sizeof(uint64_t))
    cdef const uint64_t *sizes = <const uint64_t *>context.args + 2 * count
    cdef size_t i
    for i in range(count if context.stream else 0):
        if enqueue_copy(geArg(context, count + i), geArg(context, i), sizes[i], context.stream):
            snprintf(context.error, context.error_size, "%s", this_thread().message)
            return 1
    return 0


cdef geKernelDef kernel = geKernelDef(
    sizeof(geKernelDef), GE_KERNEL_ENQUEUES, b"copy", run, NULL, NULL
)

COPY_KERNEL = <uintptr_t>&kernel
