/* Running one operator at a time. */
#ifndef GE_ACL_OP_H
#define GE_ACL_OP_H

#include "acl_base.h"
#include "acl_rt.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct aclopAttr aclopAttr;
typedef struct aclopHandle aclopHandle;

typedef enum aclopEngineType {
    ACL_ENGINE_SYS = 0,
    ACL_ENGINE_AICORE = 1,
    ACL_ENGINE_VECTOR = 2
} aclopEngineType;

/* Op models come from `atc --singleop`. The folder is searched with its subfolders, once. */
ACL_FUNC_VISIBILITY aclError aclopSetModelDir(const char *folder);
ACL_FUNC_VISIBILITY aclError aclopLoad(const void *image, size_t size);

ACL_FUNC_VISIBILITY aclopAttr *aclopCreateAttr(void);
ACL_FUNC_VISIBILITY void aclopDestroyAttr(const aclopAttr *attr);
ACL_FUNC_VISIBILITY aclError aclopSetAttrBool(aclopAttr *attr, const char *name, uint8_t value);
ACL_FUNC_VISIBILITY aclError aclopSetAttrInt(aclopAttr *attr, const char *name, int64_t value);
ACL_FUNC_VISIBILITY aclError aclopSetAttrFloat(aclopAttr *attr, const char *name, float value);
ACL_FUNC_VISIBILITY aclError aclopSetAttrString(aclopAttr *attr, const char *name,
                                                const char *value);
ACL_FUNC_VISIBILITY aclError aclopSetAttrDataType(aclopAttr *attr, const char *name,
                                                  aclDataType value);
ACL_FUNC_VISIBILITY aclError aclopSetAttrListBool(aclopAttr *attr, const char *name, int count,
                                                  const uint8_t *values);
ACL_FUNC_VISIBILITY aclError aclopSetAttrListInt(aclopAttr *attr, const char *name, int count,
                                                 const int64_t *values);
ACL_FUNC_VISIBILITY aclError aclopSetAttrListFloat(aclopAttr *attr, const char *name, int count,
                                                   const float *values);
ACL_FUNC_VISIBILITY aclError aclopSetAttrListString(aclopAttr *attr, const char *name, int count,
                                                    const char **values);
ACL_FUNC_VISIBILITY aclError aclopSetAttrListListInt(
    aclopAttr *attr, const char *name, int count, const int *lengths, const int64_t *const rows[]);

/* These queue the op model whose type, tensors and attributes match. V2 also gives the output
 * descriptions their real shapes. */
ACL_FUNC_VISIBILITY aclError aclopExecute(
    const char *type, int inputCount, const aclTensorDesc *const inputDescs[],
    const aclDataBuffer *const inputs[], int outputCount, const aclTensorDesc *const outputDescs[],
    aclDataBuffer *const outputs[], const aclopAttr *attr, aclrtStream stream);
ACL_FUNC_VISIBILITY aclError aclopExecuteV2(
    const char *type, int inputCount, aclTensorDesc *inputDescs[], aclDataBuffer *inputs[],
    int outputCount, aclTensorDesc *outputDescs[], aclDataBuffer *outputs[], aclopAttr *attr,
    aclrtStream stream);

/* A handle is a match that is made once. */
ACL_FUNC_VISIBILITY aclError aclopCreateHandle(
    const char *type, int inputCount, const aclTensorDesc *const inputDescs[], int outputCount,
    const aclTensorDesc *const outputDescs[], const aclopAttr *attr, aclopHandle **handle);
ACL_FUNC_VISIBILITY aclError aclopExecWithHandle(
    aclopHandle *handle, int inputCount, const aclDataBuffer *const inputs[], int outputCount,
    aclDataBuffer *const outputs[], aclrtStream stream);
ACL_FUNC_VISIBILITY void aclopDestroyHandle(aclopHandle *handle);

/* These need no op model. */
ACL_FUNC_VISIBILITY aclError aclopCast(
    const aclTensorDesc *sourceDesc, const aclDataBuffer *source, const aclTensorDesc *targetDesc,
    aclDataBuffer *target, uint8_t truncate, aclrtStream stream);
ACL_FUNC_VISIBILITY aclError aclopInferShape(
    const char *type, int inputCount, aclTensorDesc *inputDescs[], aclDataBuffer *inputs[],
    int outputCount, aclTensorDesc *outputDescs[], aclopAttr *attr);

#ifdef __cplusplus
}
#endif

#endif
