/* The start of an AI CPU kernel's args. */
#ifndef GE_AICPU_COMMON_AICPU_TASK_STRUCT_H
#define GE_AICPU_COMMON_AICPU_TASK_STRUCT_H

#include <stdint.h>

#ifdef __cplusplus
namespace aicpu {
#endif

#pragma pack(push, 1)
/* `ioAddrNum` unaligned 64-bit addresses follow, inputs first, then the kernel's own bytes. */
typedef struct AicpuParamHead {
    uint32_t length;
    uint32_t ioAddrNum;
    uint32_t extInfoLength;
    uint64_t extInfoAddr;
} AicpuParamHead;
#pragma pack(pop)

#ifdef __cplusplus
}
#endif

#endif
