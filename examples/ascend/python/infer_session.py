"""Classifies two images at a time with ais_bench: infer_session.py MODEL.om IMAGES.bin OUT.bin"""

import sys

import numpy as np
from ais_bench.infer.interface import InferSession

model_path, images_path, out_path = sys.argv[1:]
session = InferSession(0, model_path)
images = np.fromfile(images_path, np.float32).reshape(-1, *session.get_inputs()[0].shape[1:])
pairs = [[images[start : start + 2]] for start in range(0, len(images), 2)]
results = session.infer_pipeline(pairs, mode="dymbatch")
np.concatenate([probabilities for (probabilities,) in results]).tofile(out_path)
print(f"{np.mean(session.summary().exec_time_list):.3f} ms a run")
session.finalize()
