/* libacl_op_compiler.so. GE has one engine for each device, and finds no ops by path. */
#include "../ops.h"
#include "acl/acl_op_compiler.h"

aclError aclopCompile(const char *type, int inputCount, const aclTensorDesc *const inputDescs[],
                      int outputCount, const aclTensorDesc *const outputDescs[],
                      const aclopAttr *attr, aclopEngineType engine, aclopCompileType source,
                      const char *path) {
    (void)engine, (void)source, (void)path;
    geAclOpCall call = {type, operands(inputCount, inputDescs, NULL),
                        operands(outputCount, outputDescs, NULL), .attr = attr};
    return geAclCompileOp(__func__, &call);
}

aclError aclopCompileAndExecute(const char *type, int inputCount,
                                const aclTensorDesc *const inputDescs[],
                                const aclDataBuffer *const inputs[], int outputCount,
                                const aclTensorDesc *const outputDescs[],
                                aclDataBuffer *const outputs[], const aclopAttr *attr,
                                aclopEngineType engine, aclopCompileType source, const char *path,
                                aclrtStream stream) {
    (void)engine, (void)source, (void)path;
    geAclOpCall call = {type, operands(inputCount, inputDescs, inputs),
                        operands(outputCount, outputDescs, outputs), attr, stream,
                        .compiles = true};
    return geAclRunOp(__func__, &call);
}

aclError aclopCompileAndExecuteV2(const char *type, int inputCount, aclTensorDesc *inputDescs[],
                                  aclDataBuffer *inputs[], int outputCount,
                                  aclTensorDesc *outputDescs[], aclDataBuffer *outputs[],
                                  aclopAttr *attr, aclopEngineType engine, aclopCompileType source,
                                  const char *path, aclrtStream stream) {
    (void)engine, (void)source, (void)path;
    geAclOpCall call = {type, operands(inputCount, inputDescs, inputs),
                        operands(outputCount, outputDescs, outputs), attr, stream,
                        .compiles = true, .updates_outputs = true};
    return geAclRunOp(__func__, &call);
}
