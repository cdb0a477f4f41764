// Classifies images in the largest batches that the model's gears allow.
#include "common.h"

static size_t largestGear(const aclmdlBatch &gears, size_t most) {
    size_t best = 0;
    for (size_t i = 0; i < gears.batchCount; i++) {
        if (gears.batch[i] <= most && gears.batch[i] > best) {
            best = gears.batch[i];
        }
    }
    return best;
}

int main(int argc, char **argv) {
    expectArguments(argc == 5, argv[0], "ACL.json MODEL.om IMAGES.bin OUT.bin");
    Device device(argv[1]);
    Model model(argv[2]);
    aclmdlBatch gears;
    size_t gearInput;
    CHECK(aclmdlGetDynamicBatch(model.desc, &gears));
    CHECK(aclmdlGetInputIndexByName(model.desc, ACL_DYNAMIC_TENSOR_NAME, &gearInput));

    // These sizes are the largest gear's, so the same buffers serve every batch.
    Memory input(model.inputSize(0)), gear(model.inputSize(gearInput)), output(model.outputSize(0));
    Dataset inputs{&input, &gear}, outputs{&output};

    std::vector<float> images = readFloats(argv[3]), probabilities;
    size_t pixels = input.size / sizeof(float) / largestGear(gears, SIZE_MAX);
    size_t count = images.size() / pixels;
    for (size_t done = 0, batch; done < count; done += batch) {
        batch = largestGear(gears, count - done);
        CHECK(aclmdlSetDynamicBatchSize(model.id, inputs.handle, gearInput, batch));
        input.write(&images[done * pixels], batch * pixels);
        CHECK(aclmdlExecute(model.id, inputs.handle, outputs.handle));

        aclmdlIODims shape;
        CHECK(aclmdlGetCurOutputDims(model.desc, 0, &shape));
        size_t classes = shape.dims[1];
        probabilities.resize((done + batch) * classes);
        output.read(&probabilities[done * classes], batch * classes);
        std::printf("ran a batch of %zu\n", static_cast<size_t>(shape.dims[0]));
    }
    writeFloats(argv[4], probabilities);
}
