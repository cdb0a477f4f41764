"""Classifies images one at a time: classify.py MODEL.om IMAGES.bin OUT.bin"""

import sys

import acl
import numpy as np
from common import CLASSES, Model, check, device, read_images

model_path, images_path, out_path = sys.argv[1:]
with device() as stack:
    model = Model(stack, model_path)
    inputs, outputs, rows = model.inputs(stack), model.outputs(stack), []
    for index, image in enumerate(read_images(images_path)):
        inputs.memory[0].write(image)
        check(acl.mdl.execute(model.id, inputs.handle, outputs.handle))
        rows.append(outputs.memory[0].read(CLASSES))
        print(f"image {index} is of class {rows[-1].argmax()}")
np.array(rows).tofile(out_path)
