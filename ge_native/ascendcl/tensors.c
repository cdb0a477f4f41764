/* Data buffers and tensor descriptions. */
#include "core.h"

enum { UNKNOWN_RANK_DIM = -2 };

aclDataBuffer *aclCreateDataBuffer(void *data, size_t size) {
    aclDataBuffer *buffer = malloc(sizeof *buffer);
    if (buffer) {
        *buffer = (aclDataBuffer){data, size};
    }
    return buffer;
}

aclError aclDestroyDataBuffer(const aclDataBuffer *buffer) {
    ENTER();
    REQUIRE(buffer);
    free((void *)buffer);
    return ACL_SUCCESS;
}

aclError aclUpdateDataBuffer(aclDataBuffer *buffer, void *data, size_t size) {
    ENTER();
    REQUIRE(buffer);
    *buffer = (aclDataBuffer){data, size};
    return ACL_SUCCESS;
}

void *aclGetDataBufferAddr(const aclDataBuffer *buffer) {
    return buffer ? buffer->data : NULL;
}

uint32_t aclGetDataBufferSize(const aclDataBuffer *buffer) {
    return buffer ? (uint32_t)buffer->size : 0;
}

size_t aclGetDataBufferSizeV2(const aclDataBuffer *buffer) {
    return buffer ? buffer->size : 0;
}

void copy_tensor(geAclTensor *target, const geAclTensor *source) {
    memmove(target, source, offsetof(geAclTensor, dims) + source->rank * sizeof(int64_t));
}

bool is_dynamic(const geAclTensor *tensor) {
    for (uint32_t axis = 0; axis < tensor->rank; axis++) {
        if (tensor->dims[axis] < 0) {
            return true;
        }
    }
    return false;
}

aclTensorDesc *describe(aclTensorDesc *reused, const geAclTensor *tensor) {
    aclTensorDesc *desc = reused ? reused : calloc(1, sizeof *desc);
    if (desc) {
        copy_tensor(&desc->tensor, tensor);
        copy_tensor(&desc->origin, tensor);
    }
    return desc;
}

static aclError set_shape(geAclTensor *tensor, int rank, const int64_t *dims) {
    if (rank < 0 || rank > GE_ACL_MAX_RANK) {
        return fail(ACL_ERROR_INVALID_PARAM, "a rank is from 0 to %d, not %d", GE_ACL_MAX_RANK,
                    rank);
    }
    if (rank) {
        REQUIRE(dims);
        memcpy(tensor->dims, dims, rank * sizeof *dims);
    }
    tensor->rank = rank;
    return ACL_SUCCESS;
}

aclTensorDesc *aclCreateTensorDesc(aclDataType type, int rank, const int64_t *dims,
                                   aclFormat format) {
    ENTER();
    geAclTensor tensor = {.dtype = type, .format = format};
    return set_shape(&tensor, rank, dims) ? NULL : describe(NULL, &tensor);
}

/* Some programs destroy the description that a dataset has lent them, and then the dataset. */
void aclDestroyTensorDesc(const aclTensorDesc *desc) {
    if (desc && !desc->in_dataset) {
        free(desc->name);
        free(desc->constant);
        free((void *)desc);
    }
}

aclDataType aclGetTensorDescType(const aclTensorDesc *desc) {
    return desc ? desc->tensor.dtype : ACL_DT_UNDEFINED;
}

aclFormat aclGetTensorDescFormat(const aclTensorDesc *desc) {
    return desc ? desc->tensor.format : ACL_FORMAT_UNDEFINED;
}

size_t aclGetTensorDescElementCount(const aclTensorDesc *desc) {
    size_t count = desc && !is_dynamic(&desc->tensor);
    for (uint32_t axis = 0; count && axis < desc->tensor.rank; axis++) {
        if (__builtin_mul_overflow(count, desc->tensor.dims[axis], &count)) {
            return 0;
        }
    }
    return count;
}

size_t aclGetTensorDescSize(const aclTensorDesc *desc) {
    size_t count = aclGetTensorDescElementCount(desc), size;
    aclDataType type = aclGetTensorDescType(desc);
    if (type == ACL_INT4 || type == ACL_UINT1) {
        size_t per_byte = type == ACL_INT4 ? 2 : 8;
        return count / per_byte + (count % per_byte != 0);
    }
    return __builtin_mul_overflow(count, aclDataTypeSize(type), &size) ? 0 : size;
}

size_t aclGetTensorDescNumDims(const aclTensorDesc *desc) {
    if (!desc) {
        return 0;
    }
    const geAclTensor *tensor = &desc->tensor;
    return tensor->rank && tensor->dims[0] == UNKNOWN_RANK_DIM ? ACL_UNKNOWN_RANK : tensor->rank;
}

static aclError check_axis(const aclTensorDesc *desc, size_t index) {
    REQUIRE(desc);
    if (index >= desc->tensor.rank) {
        return fail(ACL_ERROR_INVALID_PARAM, "a tensor of rank %u has no dim %zu",
                    desc->tensor.rank, index);
    }
    return ACL_SUCCESS;
}

int64_t aclGetTensorDescDim(const aclTensorDesc *desc, size_t index) {
    ENTER();
    return check_axis(desc, index) ? -1 : desc->tensor.dims[index];
}

aclError aclGetTensorDescDimV2(const aclTensorDesc *desc, size_t index, int64_t *dim) {
    ENTER();
    REQUIRE(dim);
    TRY(check_axis(desc, index));
    *dim = desc->tensor.dims[index];
    return ACL_SUCCESS;
}

aclError aclGetTensorDescDimRange(const aclTensorDesc *desc, size_t index, size_t count,
                                  int64_t *range) {
    ENTER();
    REQUIRE(range);
    TRY(check_axis(desc, index));
    if (count < ACL_TENSOR_SHAPE_RANGE_NUM) {
        return fail(ACL_ERROR_INVALID_PARAM, "a range needs room for 2 numbers, not %zu", count);
    }
    int64_t dim = desc->tensor.dims[index];
    bool stated = index < desc->range_count;
    range[0] = stated ? desc->ranges[index][0] : dim < 0 ? 0 : dim;
    range[1] = stated ? desc->ranges[index][1] : dim < 0 ? -1 : dim;
    return ACL_SUCCESS;
}

const char *aclGetTensorDescName(aclTensorDesc *desc) {
    return desc && desc->name ? desc->name : "";
}

void aclSetTensorDescName(aclTensorDesc *desc, const char *name) {
    if (desc && name) {
        char *copy = strdup(name);
        free(desc->name);
        desc->name = copy;
    }
}

aclError aclSetTensorShapeRange(aclTensorDesc *desc, size_t rank,
                                int64_t ranges[][ACL_TENSOR_SHAPE_RANGE_NUM]) {
    ENTER();
    REQUIRE(desc);
    REQUIRE(ranges);
    size_t own = aclGetTensorDescNumDims(desc);
    if (own == ACL_UNKNOWN_RANK ? rank > GE_ACL_MAX_RANK : rank != own) {
        return fail(ACL_ERROR_INVALID_PARAM, "got %zu ranges for a tensor of rank %u", rank,
                    desc->tensor.rank);
    }
    memcpy(desc->ranges, ranges, rank * sizeof *ranges);
    desc->range_count = rank;
    return ACL_SUCCESS;
}

aclError aclSetTensorFormat(aclTensorDesc *desc, aclFormat format) {
    ENTER();
    REQUIRE(desc);
    desc->tensor.format = format;
    return ACL_SUCCESS;
}

aclError aclSetTensorShape(aclTensorDesc *desc, int rank, const int64_t *dims) {
    ENTER();
    REQUIRE(desc);
    return set_shape(&desc->tensor, rank, dims);
}

aclError aclSetTensorOriginFormat(aclTensorDesc *desc, aclFormat format) {
    ENTER();
    REQUIRE(desc);
    desc->origin.format = format;
    return ACL_SUCCESS;
}

aclError aclSetTensorOriginShape(aclTensorDesc *desc, int rank, const int64_t *dims) {
    ENTER();
    REQUIRE(desc);
    return set_shape(&desc->origin, rank, dims);
}

aclError aclSetTensorConst(aclTensorDesc *desc, void *data, size_t size) {
    ENTER();
    REQUIRE(desc);
    REQUIRE(data);
    void *copy = malloc(size ? size : 1);
    if (!copy) {
        return out_of_memory();
    }
    free(desc->constant);
    desc->constant = memcpy(copy, data, size);
    desc->constant_size = size;
    return ACL_SUCCESS;
}

aclError aclSetTensorPlaceMent(aclTensorDesc *desc, aclMemType memory) {
    ENTER();
    REQUIRE(desc);
    desc->on_host = memory != ACL_MEMTYPE_DEVICE;
    return ACL_SUCCESS;
}
