// Classifies images one at a time.
#include <algorithm>

#include "common.h"

int main(int argc, char **argv) {
    expectArguments(argc == 5, argv[0], "ACL.json MODEL.om IMAGES.bin OUT.bin");
    Device device(argv[1]);
    Model model(argv[2]);
    Memory input(model.inputSize(0)), output(model.outputSize(0));
    Dataset inputs{&input}, outputs{&output};

    std::vector<float> images = readFloats(argv[3]);
    size_t pixels = input.size / sizeof(float), classes = output.size / sizeof(float);
    size_t count = images.size() / pixels;
    std::vector<float> probabilities(count * classes);
    for (size_t i = 0; i < count; i++) {
        float *row = &probabilities[i * classes];
        input.write(&images[i * pixels], pixels);
        CHECK(aclmdlExecute(model.id, inputs.handle, outputs.handle));
        output.read(row, classes);
        std::printf("image %zu is of class %td\n", i, std::max_element(row, row + classes) - row);
    }
    writeFloats(argv[4], probabilities);
}
