/* Single operators without op models. These are in libacl_op_compiler.so. */
#ifndef GE_ACL_OP_COMPILER_H
#define GE_ACL_OP_COMPILER_H

#include "acl_base.h"
#include "acl_op.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum aclopCompileType {
    ACL_COMPILE_SYS = 0,
    ACL_COMPILE_UNREGISTERED = 1
} aclopCompileType;

/* After this, aclopExecute finds the op. `engine`, `source` and `path` make no difference. */
ACL_FUNC_VISIBILITY aclError aclopCompile(
    const char *type, int inputCount, const aclTensorDesc *const inputDescs[], int outputCount,
    const aclTensorDesc *const outputDescs[], const aclopAttr *attr, aclopEngineType engine,
    aclopCompileType source, const char *path);

/* V2 also gives the output descriptions their real shapes. */
ACL_FUNC_VISIBILITY aclError aclopCompileAndExecute(
    const char *type, int inputCount, const aclTensorDesc *const inputDescs[],
    const aclDataBuffer *const inputs[], int outputCount, const aclTensorDesc *const outputDescs[],
    aclDataBuffer *const outputs[], const aclopAttr *attr, aclopEngineType engine,
    aclopCompileType source, const char *path, aclrtStream stream);
ACL_FUNC_VISIBILITY aclError aclopCompileAndExecuteV2(
    const char *type, int inputCount, aclTensorDesc *inputDescs[], aclDataBuffer *inputs[],
    int outputCount, aclTensorDesc *outputDescs[], aclDataBuffer *outputs[], aclopAttr *attr,
    aclopEngineType engine, aclopCompileType source, const char *path, aclrtStream stream);

#ifdef __cplusplus
}
#endif

#endif
