/* Datasets: the lists of buffers that a model runs on. */
#include "models.h"

aclmdlDataset *aclmdlCreateDataset(void) {
    return calloc(1, sizeof(aclmdlDataset));
}

aclError aclmdlDestroyDataset(const aclmdlDataset *dataset) {
    ENTER();
    REQUIRE(dataset);
    for (size_t i = 0; i < dataset->count; i++) {
        if (dataset->items[i].desc) {
            dataset->items[i].desc->in_dataset = false;
            aclDestroyTensorDesc(dataset->items[i].desc);
        }
    }
    free(dataset->items);
    free((void *)dataset);
    return ACL_SUCCESS;
}

aclError aclmdlAddDatasetBuffer(aclmdlDataset *dataset, aclDataBuffer *buffer) {
    ENTER();
    REQUIRE(dataset);
    REQUIRE(buffer);
    Item *items = realloc(dataset->items, (dataset->count + 1) * sizeof *items);
    if (!items) {
        return out_of_memory();
    }
    items[dataset->count++] = (Item){buffer, NULL};
    dataset->items = items;
    return ACL_SUCCESS;
}

size_t aclmdlGetDatasetNumBuffers(const aclmdlDataset *dataset) {
    return dataset ? dataset->count : 0;
}

static aclError check_index(const aclmdlDataset *dataset, size_t index) {
    REQUIRE(dataset);
    if (index >= dataset->count) {
        return fail(ACL_ERROR_INVALID_PARAM, "a dataset of %zu buffers has no index %zu",
                    dataset->count, index);
    }
    return ACL_SUCCESS;
}

aclDataBuffer *aclmdlGetDatasetBuffer(const aclmdlDataset *dataset, size_t index) {
    ENTER();
    return check_index(dataset, index) ? NULL : dataset->items[index].buffer;
}

aclError describe_item(Item *item, const geAclTensor *tensor) {
    item->desc = describe(item->desc, tensor);
    if (!item->desc) {
        return out_of_memory();
    }
    item->desc->in_dataset = true;
    return ACL_SUCCESS;
}

aclError aclmdlSetDatasetTensorDesc(aclmdlDataset *dataset, aclTensorDesc *desc, size_t index) {
    ENTER();
    TRY(check_index(dataset, index));
    return desc ? describe_item(&dataset->items[index], &desc->tensor) : ACL_SUCCESS;
}

aclTensorDesc *aclmdlGetDatasetTensorDesc(const aclmdlDataset *dataset, size_t index) {
    ENTER();
    return check_index(dataset, index) ? NULL : dataset->items[index].desc;
}
