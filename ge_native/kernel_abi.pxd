from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

cdef extern from "ge/kernel.h" nogil:
    enum:
        GE_DEV_BINARY_MAGIC_HOST
        GE_SCRATCH_SIZE
        GE_MAX_FLOWTABLE_SIZE
        GE_KERNEL_ENQUEUES

    ctypedef struct geFault:
        uint64_t tag
        int64_t value

    ctypedef struct geLaunchContext:
        uint32_t size
        uint32_t block_idx
        uint32_t block_dim
        uint32_t args_size
        const void *args
        int64_t address_offset
        void *scratch
        uint64_t scratch_size
        const void *sm_desc
        void *user_data
        char *error
        uint32_t error_size
        void *stream
        geFault *fault
        uint64_t fault_tag

    ctypedef struct geOperand:
        int32_t dtype
        uint32_t rank
        const int64_t *dims

    ctypedef struct geTiling:
        uint32_t size
        uint32_t cores
        uint32_t input_count
        uint32_t output_count
        uint32_t workspace_count
        uint32_t param_count
        const geOperand *operands
        const int64_t *params
        void *flowtable
        uint32_t flowtable_capacity
        uint32_t flowtable_size
        uint64_t *extents
        uint32_t block_dim
        uint32_t error_size
        char *error

    ctypedef int32_t (*geKernelFn)(const geLaunchContext *ctx) noexcept nogil
    ctypedef int32_t (*geTilingFn)(geTiling *tiling) noexcept nogil

    ctypedef struct geKernelDef:
        uint32_t size
        uint32_t flags
        const char *name
        geKernelFn run
        geTilingFn tile
        void *user_data

    void *geAddress(const geLaunchContext *ctx, uint64_t address)
    void *geArg(const geLaunchContext *ctx, uint32_t index)
    const void *geFlowtable(const geLaunchContext *ctx)
