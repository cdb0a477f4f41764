// What the examples share: AscendCL's resources, each as an object that gives itself back.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "acl/acl.h"

#define CHECK(call) check(call, #call)

inline void check(aclError code, const char *call) {
    if (code != ACL_SUCCESS) {
        const char *cause = aclGetRecentErrMsg();
        std::fprintf(stderr, "%s gave %d\n%s\n", call, code, cause ? cause : "");
        std::exit(1);
    }
}

inline void expectArguments(bool given, const char *program, const char *usage) {
    if (!given) {
        std::fprintf(stderr, "usage: %s %s\n", program, usage);
        std::exit(2);
    }
}

inline FILE *openFile(const char *path, const char *mode) {
    FILE *file = std::fopen(path, mode);
    if (!file) {
        std::perror(path);
        std::exit(1);
    }
    return file;
}

inline std::vector<float> readFloats(const char *path) {
    FILE *file = openFile(path, "rb");
    std::vector<float> values;
    for (float value; std::fread(&value, sizeof value, 1, file) == 1;) {
        values.push_back(value);
    }
    std::fclose(file);
    return values;
}

inline void writeFloats(const char *path, const std::vector<float> &values) {
    FILE *file = openFile(path, "wb");
    std::fwrite(values.data(), sizeof(float), values.size(), file);
    std::fclose(file);
}

struct Resource {
    Resource() = default;
    Resource(const Resource &) = delete;
    Resource &operator=(const Resource &) = delete;
};

struct Device : Resource {
    aclrtContext context;
    aclrtStream stream;

    explicit Device(const char *config) {
        CHECK(aclInit(config));
        CHECK(aclrtSetDevice(0));
        CHECK(aclrtCreateContext(&context, 0));
        CHECK(aclrtCreateStream(&stream));
    }
    ~Device() {
        CHECK(aclrtDestroyStream(stream));
        CHECK(aclrtDestroyContext(context));
        CHECK(aclrtResetDevice(0));
        CHECK(aclFinalize());
    }
};

struct Memory : Resource {
    void *address;
    size_t size;
    aclDataBuffer *buffer;

    explicit Memory(size_t bytes) : size(bytes) {
        CHECK(aclrtMalloc(&address, size, ACL_MEM_MALLOC_HUGE_FIRST));
        buffer = aclCreateDataBuffer(address, size);
    }
    ~Memory() {
        CHECK(aclDestroyDataBuffer(buffer));
        CHECK(aclrtFree(address));
    }
    void write(const float *values, size_t count) {
        CHECK(aclrtMemcpy(address, size, values, count * sizeof(float), ACL_MEMCPY_HOST_TO_DEVICE));
    }
    void read(float *values, size_t count) const {
        size_t bytes = count * sizeof(float);
        CHECK(aclrtMemcpy(values, bytes, address, bytes, ACL_MEMCPY_DEVICE_TO_HOST));
    }
};

struct Dataset : Resource {
    aclmdlDataset *handle = aclmdlCreateDataset();

    Dataset(std::initializer_list<const Memory *> memories) {
        for (const Memory *memory : memories) {
            CHECK(aclmdlAddDatasetBuffer(handle, memory->buffer));
        }
    }
    ~Dataset() { CHECK(aclmdlDestroyDataset(handle)); }
};

struct Model : Resource {
    uint32_t id;
    aclmdlDesc *desc = aclmdlCreateDesc();

    explicit Model(const char *path) {
        CHECK(aclmdlLoadFromFile(path, &id));
        CHECK(aclmdlGetDesc(desc, id));
    }
    ~Model() {
        CHECK(aclmdlDestroyDesc(desc));
        CHECK(aclmdlUnload(id));
    }
    size_t inputSize(size_t index) const { return aclmdlGetInputSizeByIndex(desc, index); }
    size_t outputSize(size_t index) const { return aclmdlGetOutputSizeByIndex(desc, index); }
};
