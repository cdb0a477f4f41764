// Queues every image at once. A second thread collects each result in a callback.
#include <pthread.h>

#include <atomic>
#include <deque>
#include <thread>

#include "common.h"

struct Request {
    Memory input, output;
    Dataset inputs, outputs;
    float *result;

    Request(const Model &model, float *row)
        : input(model.inputSize(0)), output(model.outputSize(0)), inputs{&input}, outputs{&output},
          result(row) {}
};

static void collect(void *userData) {
    Request *request = static_cast<Request *>(userData);
    request->output.read(request->result, request->output.size / sizeof(float));
}

int main(int argc, char **argv) {
    expectArguments(argc == 5, argv[0], "ACL.json MODEL.om IMAGES.bin OUT.bin");
    Device device(argv[1]);
    Model model(argv[2]);

    std::atomic<bool> done(false);
    std::thread collector([&] {
        CHECK(aclrtSetCurrentContext(device.context));
        while (!done) {
            aclrtProcessReport(20); // it fails whenever no callback came in time
        }
    });
    uint64_t thread = collector.native_handle();
    CHECK(aclrtSubscribeReport(thread, device.stream));

    std::vector<float> images = readFloats(argv[3]);
    size_t pixels = model.inputSize(0) / sizeof(float);
    size_t classes = model.outputSize(0) / sizeof(float), count = images.size() / pixels;
    std::vector<float> probabilities(count * classes);
    std::deque<Request> requests;
    for (size_t i = 0; i < count; i++) {
        requests.emplace_back(model, &probabilities[i * classes]);
        Request &request = requests.back();
        request.input.write(&images[i * pixels], pixels);
        CHECK(aclmdlExecuteAsync(model.id, request.inputs.handle, request.outputs.handle,
                                 device.stream));
        CHECK(aclrtLaunchCallback(collect, &request, ACL_CALLBACK_BLOCK, device.stream));
    }
    CHECK(aclrtSynchronizeStream(device.stream));

    CHECK(aclrtUnSubscribeReport(thread, device.stream));
    done = true;
    collector.join();
    std::printf("collected %zu results\n", count);
    writeFloats(argv[4], probabilities);
}
