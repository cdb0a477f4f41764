/* Single ops. Python checks each call and finds or compiles its model. */
#include "ops.h"

#include "core.h"

struct aclopHandle {
    uint64_t number;
};

aclError geAclCompileOp(const char *caller, const geAclOpCall *call) {
    CONNECT_AS(caller);
    TRY(require_python());
    return bridge->compile_op(call);
}

aclError geAclRunOp(const char *caller, const geAclOpCall *call) {
    CONNECT_AS(caller);
    TRY(require_python());
    return bridge->run_op(call);
}

aclError aclopSetModelDir(const char *folder) {
    CONNECT_TO_PYTHON();
    REQUIRE(folder);
    return bridge->load_ops(&(geAclSource){.path = folder});
}

aclError aclopLoad(const void *image, size_t size) {
    CONNECT_TO_PYTHON();
    REQUIRE(image);
    return bridge->load_ops(&(geAclSource){NULL, image, size});
}

aclError aclopExecute(const char *type, int inputCount, const aclTensorDesc *const inputDescs[],
                      const aclDataBuffer *const inputs[], int outputCount,
                      const aclTensorDesc *const outputDescs[], aclDataBuffer *const outputs[],
                      const aclopAttr *attr, aclrtStream stream) {
    geAclOpCall call = {type, operands(inputCount, inputDescs, inputs),
                        operands(outputCount, outputDescs, outputs), attr, .stream = stream};
    return geAclRunOp(__func__, &call);
}

aclError aclopExecuteV2(const char *type, int inputCount, aclTensorDesc *inputDescs[],
                        aclDataBuffer *inputs[], int outputCount, aclTensorDesc *outputDescs[],
                        aclDataBuffer *outputs[], aclopAttr *attr, aclrtStream stream) {
    geAclOpCall call = {type, operands(inputCount, inputDescs, inputs),
                        operands(outputCount, outputDescs, outputs), attr, stream,
                        .updates_outputs = true};
    return geAclRunOp(__func__, &call);
}

aclError aclopInferShape(const char *type, int inputCount, aclTensorDesc *inputDescs[],
                         aclDataBuffer *inputs[], int outputCount, aclTensorDesc *outputDescs[],
                         aclopAttr *attr) {
    CONNECT_TO_PYTHON();
    geAclOpCall call = {type, operands(inputCount, inputDescs, inputs),
                        operands(outputCount, outputDescs, NULL), .attr = attr};
    return bridge->infer_op(&call);
}

/* A cast from floats to integers always truncates. */
aclError aclopCast(const aclTensorDesc *sourceDesc, const aclDataBuffer *source,
                   const aclTensorDesc *targetDesc, aclDataBuffer *target, uint8_t truncate,
                   aclrtStream stream) {
    (void)truncate;
    int64_t type = aclGetTensorDescType(targetDesc);
    geAclAttr attribute = {"dst_type", GE_ACL_INTS, false, (char *)&type, sizeof type, NULL};
    geAclOpCall call = {"Cast", operands(1, &sourceDesc, &source),
                        operands(1, &targetDesc, &target), &(aclopAttr){&attribute}, stream,
                        .compiles = true};
    return geAclRunOp(__func__, &call);
}

aclError aclopCreateHandle(const char *type, int inputCount,
                           const aclTensorDesc *const inputDescs[], int outputCount,
                           const aclTensorDesc *const outputDescs[], const aclopAttr *attr,
                           aclopHandle **handle) {
    CONNECT_TO_PYTHON();
    REQUIRE(handle);
    geAclOpCall call = {type, operands(inputCount, inputDescs, NULL),
                        operands(outputCount, outputDescs, NULL), .attr = attr};
    uint64_t number;
    TRY(bridge->open_handle(&call, &number));
    *handle = malloc(sizeof **handle);
    if (!*handle) {
        bridge->close_handle(number);
        return out_of_memory();
    }
    (*handle)->number = number;
    return ACL_SUCCESS;
}

aclError aclopExecWithHandle(aclopHandle *handle, int inputCount,
                             const aclDataBuffer *const inputs[], int outputCount,
                             aclDataBuffer *const outputs[], aclrtStream stream) {
    CONNECT_TO_PYTHON();
    REQUIRE(handle);
    geAclOpCall call = {.inputs = operands(inputCount, NULL, inputs),
                        .outputs = operands(outputCount, NULL, outputs), .stream = stream};
    return bridge->run_handle(handle->number, &call);
}

void aclopDestroyHandle(aclopHandle *handle) {
    ENTER();
    if (handle && bridge->python_is_running()) {
        bridge->close_handle(handle->number);
    }
    free(handle);
}
