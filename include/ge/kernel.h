/* The calling convention of kernels that run on host cores: GE's own and yours.
 *
 * Every record starts with its own size and only ever grows at the end, so a kernel built
 * against this header keeps working with later runtimes. */
#ifndef GE_KERNEL_H
#define GE_KERNEL_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* rtDevBinary_t.magic of an image whose data is an array of geKernelDef. */
#define GE_DEV_BINARY_MAGIC_HOST 0x47454B31U

/* Bytes of scratch memory that each core has at least. */
#define GE_SCRATCH_SIZE 4194304

/* geKernelDef.flags: `run` launches work on a CUDA card, and does none itself. It is called once
 * for the whole launch, with the card's context current, and only enqueues on `stream`, which may
 * be capturing. What it enqueues may depend on nothing but the bytes of args and block_dim: while
 * those repeat, a graph is replayed and `run` is not called. */
#define GE_KERNEL_ENQUEUES 1U

/* How device code fails its task: it writes the launch's fault_tag, and any value, here. `run` is
 * then called again, with a null stream, to put the value into words in `error`. */
typedef struct geFault {
    uint64_t tag;
    int64_t value;
} geFault;

/* What one block of a launch sees. Blocks run in any order, on any core, at the same time. */
typedef struct geLaunchContext {
    uint32_t size;          /* of this record */
    uint32_t block_idx;     /* this block, below block_dim */
    uint32_t block_dim;
    uint32_t args_size;
    const void *args;       /* readable pointer to the launch's args, possibly unaligned */
    int64_t address_offset; /* device address + address_offset = pointer; see geAddress */
    void *scratch;          /* this core's own, 64-byte aligned; undefined when a block starts */
    uint64_t scratch_size;
    const void *sm_desc;    /* the launch's rtSmDesc_t, or null */
    void *user_data;        /* geKernelDef.user_data */
    char *error;            /* a failing block writes its cause here, NUL-terminated */
    uint32_t error_size;
    /* Only for a kernel with GE_KERNEL_ENQUEUES */
    void *stream;   /* a CUstream */
    geFault *fault; /* at the same address for the host and the card */
    uint64_t fault_tag;
} geLaunchContext;

/* Runs one block. Any result but 0 fails the task. */
typedef int32_t (*geKernelFn)(const geLaunchContext *ctx);

/* The pointer for a device address. Null stays null. */
static inline void *geAddress(const geLaunchContext *ctx, uint64_t address) {
    return address ? (void *)(uintptr_t)(address + (uint64_t)ctx->address_offset) : NULL;
}

/* The pointer for the index-th address in args: inputs, outputs, workspaces, then flowtable. */
static inline void *geArg(const geLaunchContext *ctx, uint32_t index) {
    uint64_t address;
    memcpy(&address, (const char *)ctx->args + sizeof address * index, sizeof address);
    return geAddress(ctx, address);
}

/* The flowtable of a kernel with a tiling function: the last address in args. */
static inline const void *geFlowtable(const geLaunchContext *ctx) {
    return geArg(ctx, ctx->args_size / (uint32_t)sizeof(uint64_t) - 1);
}

/* A dense row-major tensor. */
typedef struct geOperand {
    int32_t dtype; /* GraphEngine's run-time numbering: 0 float32, 3 int32, 9 int64, 12 bool... */
    uint32_t rank;
    const int64_t *dims;
} geOperand;

/* One call of a tiling function. The operands and params may come from a file, so the function
 * refuses whatever its kernel could not run safely. */
typedef struct geTiling {
    uint32_t size; /* of this record */
    uint32_t cores; /* how many cores the launch may use */
    uint32_t input_count; /* connected inputs only */
    uint32_t output_count;
    uint32_t workspace_count; /* each is described as a vector of uint8 */
    uint32_t param_count;
    const geOperand *operands; /* inputs, outputs, workspaces; no dim is negative */
    const int64_t *params;     /* a float travels as the bits of a double */

    void *flowtable;             /* out: 8-byte aligned */
    uint32_t flowtable_capacity; /* GE_MAX_FLOWTABLE_SIZE */
    uint32_t flowtable_size;     /* out: may depend on ranks and params, but not on dims */
    uint64_t *extents;           /* out: for each operand, the bytes touched from its start */
    uint32_t block_dim;          /* out: at least 1, also for empty tensors */
    uint32_t error_size;
    char *error;                 /* out: the cause of a refusal, NUL-terminated */
} geTiling;

#define GE_MAX_FLOWTABLE_SIZE 16384

/* Plans a launch for concrete shapes. Any result but 0 is a refusal. */
typedef int32_t (*geTilingFn)(geTiling *tiling);

typedef struct geKernelDef {
    uint32_t size; /* of this record, and so the stride of an array of them */
    uint32_t flags; /* 0 or GE_KERNEL_ENQUEUES */
    const char *name; /* the device symbol given to rtFunctionRegister */
    geKernelFn run;
    geTilingFn tile; /* null for a kernel that is only launched through rt* */
    void *user_data;
} geKernelDef;

#ifdef __cplusplus
}
#endif

#endif
