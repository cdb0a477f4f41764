/* A program with one mistake, chosen by name: faults MODEL.om MISTAKE. It prints the results. */
#include <stdio.h>
#include <string.h>

#include "acl/acl.h"

static aclmdlDataset *dataset_of(void *address, size_t size) {
    aclmdlDataset *dataset = aclmdlCreateDataset();
    aclmdlAddDatasetBuffer(dataset, aclCreateDataBuffer(address, size));
    return dataset;
}

int main(int argc, char **argv) {
    uint32_t model;
    aclrtStream stream;
    void *x, *y;
    if (argc != 3 || aclInit(NULL) || aclrtSetDevice(0) || aclrtCreateStream(&stream) ||
        aclmdlLoadFromFile(argv[1], &model) || aclrtMalloc(&x, 32, ACL_MEM_MALLOC_HUGE_FIRST) ||
        aclrtMalloc(&y, 24, ACL_MEM_MALLOC_HUGE_FIRST) || aclrtMemset(x, 32, 0, 32)) {
        return 2;
    }
    size_t size = strcmp(argv[2], "small") ? 24 : 12;
    printf("%d\n", aclmdlExecute(model, dataset_of(x, 32), dataset_of(y, size)));
    aclrtFree(x);
    if (strcmp(argv[2], "leaks")) {
        aclmdlUnload(model);
        aclrtFree(y);
        aclrtDestroyStream(stream);
    }
    aclrtResetDevice(0);
    printf("%d\n", aclFinalize());
    return 0;
}
