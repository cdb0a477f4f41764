"""Queues every image, and collects results in callbacks: classify_async.py MODEL.om IMAGES OUT"""

import sys
import threading

import acl
import numpy as np
from common import CLASSES, Model, check, device, read_images

BLOCK = 1
finished = threading.Event()


def serve(arguments: list) -> None:
    (context,) = arguments
    check(acl.rt.set_context(context))
    while not finished.is_set():
        acl.rt.process_report(50)  # a timeout is no failure


def collect(arguments: list) -> None:
    row, outputs = arguments
    row[:] = outputs.memory[0].read(CLASSES)


model_path, images_path, out_path = sys.argv[1:]
images = read_images(images_path)
probabilities = np.zeros((len(images), CLASSES), np.float32)
with device() as stack:
    model = Model(stack, model_path)
    stream = check(acl.rt.create_stream())
    stack.callback(acl.rt.destroy_stream, stream)
    thread = check(acl.util.start_thread(serve, [check(acl.rt.get_context())]))
    check(acl.rt.subscribe_report(thread, stream))
    for image, row in zip(images, probabilities, strict=True):
        inputs, outputs = model.inputs(stack), model.outputs(stack)
        inputs.memory[0].write(image)
        check(acl.mdl.execute_async(model.id, inputs.handle, outputs.handle, stream))
        check(acl.rt.launch_callback(collect, [row, outputs], BLOCK, stream))
    check(acl.rt.synchronize_stream(stream))
    finished.set()
    check(acl.util.stop_thread(thread))
    check(acl.rt.unsubscribe_report(thread, stream))
probabilities.tofile(out_path)
