// Computes the square roots of a * a^T: one op from an op model, and one compiled on the spot.
#include "acl/acl_op_compiler.h"
#include "common.h"

int main(int argc, char **argv) {
    expectArguments(argc == 3, argv[0], "ACL.json OP_MODELS");
    Device device(argv[1]);
    CHECK(aclopSetModelDir(argv[2]));

    const int64_t wide[] = {2, 3}, square[] = {2, 2};
    aclTensorDesc *factor = aclCreateTensorDesc(ACL_FLOAT, 2, wide, ACL_FORMAT_ND);
    aclTensorDesc *result = aclCreateTensorDesc(ACL_FLOAT, 2, square, ACL_FORMAT_ND);
    Memory a(aclGetTensorDescSize(factor));
    Memory product(aclGetTensorDescSize(result)), roots(aclGetTensorDescSize(result));
    const float values[] = {1, 2, 2, 0, 0, 8};
    a.write(values, 6);

    aclopAttr *attr = aclopCreateAttr();
    CHECK(aclopSetAttrBool(attr, "transpose_x2", true));
    aclTensorDesc *descs[] = {factor, factor};
    aclDataBuffer *buffers[] = {a.buffer, a.buffer};
    CHECK(aclopExecuteV2("MatMul", 2, descs, buffers, 1, &result, &product.buffer, attr,
                         device.stream));
    CHECK(aclopCompileAndExecute("Sqrt", 1, &result, &product.buffer, 1, &result, &roots.buffer,
                                 nullptr, ACL_ENGINE_SYS, ACL_COMPILE_SYS, nullptr, device.stream));
    CHECK(aclrtSynchronizeStream(device.stream));

    float y[4];
    roots.read(y, 4);
    std::printf("the roots are %g %g %g %g\n", y[0], y[1], y[2], y[3]);
    aclopDestroyAttr(attr);
    aclDestroyTensorDesc(factor);
    aclDestroyTensorDesc(result);
}
