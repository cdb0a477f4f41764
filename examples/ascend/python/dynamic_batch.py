"""Runs the largest gear that the images left can fill: dynamic_batch.py MODEL.om IMAGES OUT"""

import sys

import acl
import numpy as np
from common import Model, check, device, read_images

model_path, images_path, out_path = sys.argv[1:]
images, results = read_images(images_path), []
with device() as stack:
    model = Model(stack, model_path)
    inputs, outputs = model.inputs(stack), model.outputs(stack)
    gears = check(acl.mdl.get_dynamic_batch(model.desc))["batch"]
    gear_input = check(acl.mdl.get_input_index_by_name(model.desc, "ascend_mbatch_shape_data"))
    while len(images):
        batch = max(gear for gear in gears if gear <= len(images))
        inputs.memory[0].write(images[:batch])
        check(acl.mdl.set_dynamic_batch_size(model.id, inputs.handle, gear_input, batch))
        check(acl.mdl.execute(model.id, inputs.handle, outputs.handle))
        shape = check(acl.mdl.get_cur_output_dims(model.desc, 0))["dims"]
        results.append(outputs.memory[0].read(*shape))
        images = images[batch:]
np.concatenate(results).tofile(out_path)
