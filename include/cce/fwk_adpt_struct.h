/* Ext info, and the descriptor of a framework op on the AI CPU. */
#ifndef GE_CCE_FWK_ADPT_STRUCT_H
#define GE_CCE_FWK_ADPT_STRUCT_H

#include <stdint.h>

#ifdef __cplusplus
namespace aicpu {
namespace FWKAdapter {
#endif

typedef enum {
    FWK_ADPT_SESSION_CREATE = 0,
    FWK_ADPT_KERNEL_RUN = 1,
    FWK_ADPT_KERNEL_DESTROY = 2,
    FWK_ADPT_SESSION_DESTROY = 3,
    FWK_ADPT_SINGLE_OP_RUN = 4,
    FWK_ADPT_KERNEL_RUN_NO_SESS = 5
} FWKOperateType;

typedef enum {
    FWK_ADPT_EXT_SHAPE_TYPE = 0,
    FWK_ADPT_EXT_INPUT_SHAPE = 1,
    FWK_ADPT_EXT_OUTPUT_SHAPE = 2,
    FWK_ADPT_EXT_UPDATE_ADDR = 3,
    FWK_ADPT_EXT_OP_NAME = 4,
    FWK_ADPT_EXT_SESSION_INFO = 5,
    FWK_ADPT_EXT_BITMAP = 6,
    FWK_ADPT_EXT_TOPIC_TYPE = 7,
    FWK_ADPT_EXT_ASYNCWAIT = 8,
    FWK_ADPT_EXT_INVALID = 9
} FWKTaskExtInfoType;

typedef enum {
    FWK_ADPT_TOPIC_DEVICE_ONLY = 0,
    FWK_ADPT_TOPIC_DEVICE_FIRST = 1,
    FWK_ADPT_TOPIC_HOST_ONLY = 2,
    FWK_ADPT_TOPIC_HOST_FIRST = 3,
    FWK_ADPT_TOPIC_INVALID = 4
} FWKExtTopicType;

typedef enum {
    FWK_ADPT_UPDATE_NULL = 0,
    FWK_ADPT_UPDATE_INPUT = 1,
    FWK_ADPT_UPDATE_OUTPUT = 2,
    FWK_ADPT_UPDATE_INPUT_OUTPUT = 3
} FWKExtUpdateAddrType;

typedef enum {
    FWK_ADPT_WAIT_TYPE_NULL = 0,
    FWK_ADPT_WAIT_TYPE_EVENT = 1,
    FWK_ADPT_WAIT_TYPE_INVALID = 2
} FWKExtWaitType;

#pragma pack(push, 1)
typedef struct StrFWKKernel {
    FWKOperateType opType;
    uint64_t sessionID;
    uint64_t stepIDAddr;
    uint64_t kernelID;
    uint64_t nodeDefLen;
    uint64_t nodeDefBuf;
    uint64_t funDefLibLen;
    uint64_t funDefLibBuf;
    uint64_t inputOutputLen;
    uint64_t inputOutputBuf;
    uint64_t workspaceBaseAddr;
    uint64_t inputOutputAddr;
    uint64_t extInfoLen;
    uint64_t extInfoAddr;
} StrFWKKernel;
typedef StrFWKKernel FWKOperateParam;

/* Ext info is a run of these, with no padding between them. */
typedef struct ExtInfo {
    int32_t infoType;
    uint32_t infoLen;
    __extension__ char infoMsg[0];
} ExtInfo;

typedef struct ShapeAndType {
    int32_t type;
    int64_t dims[8]; /* ended by INT64_MIN if the rank is under 8 */
} ShapeAndType;

typedef struct AsyncWait {
    uint8_t waitType;
    uint32_t waitId;
    uint32_t timeOut;
    uint64_t reserved;
} AsyncWait;

typedef struct ResultSummary {
    uint64_t shape_data_ptr;
    uint64_t shape_data_size;
    uint64_t raw_data_ptr;
    uint64_t raw_data_size;
} ResultSummary;
#pragma pack(pop)

#ifdef __cplusplus
}
}
#endif

#endif
