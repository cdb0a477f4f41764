"""A small CNN written as a KernelGraph. Its activation runs in NC1HWC0."""

import numpy as np
from numpy.typing import NDArray

import ge
from ge.anf import AbstractTensor, AnfAlgo, KernelBuildInfoBuilder, KernelGraph, Primitive

Floats = NDArray[np.float32]


def build(filters: Floats, weights: Floats) -> KernelGraph:
    graph = KernelGraph("cnn")
    image = graph.new_parameter("image", abstract=AbstractTensor("float32", (-1, 3, 8, 8)))
    w1 = graph.new_parameter("filters", default=filters)
    w2 = graph.new_parameter("weights", default=weights)

    conv = graph.new_cnode([Primitive("Conv2D", pad_mode="same"), image, w1])
    relu = graph.new_cnode([Primitive("ReLU"), conv])
    pool = graph.new_cnode([Primitive("MaxPool", kernel_size=2, strides=2), relu])
    rows = graph.new_cnode([Primitive("Flatten"), pool])
    logits = graph.new_cnode([Primitive("MatMul", transpose_b=True), rows, w2])
    graph.output = graph.new_cnode([Primitive("Softmax", axis=-1), logits])

    tiled = KernelBuildInfoBuilder().set_inputs_format(["NC1HWC0"]).set_outputs_format(["NC1HWC0"])
    AnfAlgo.set_select_kernel_build_info(tiled.build(), relu)
    AnfAlgo.set_output_infer_type_and_shape(["float32"], [(-1, len(filters), 8, 8)], relu)
    print("the ReLU runs on", AnfAlgo.get_output_device_shape(relu, 0))
    return graph


def with_numpy(images: Floats, filters: Floats, weights: Floats) -> Floats:
    padded = np.pad(images, ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    active = np.maximum(np.einsum("nchwij,ocij->nohw", windows, filters), 0)
    pooled = active.reshape(len(images), -1, 4, 2, 4, 2).max(axis=(3, 5))
    scores = np.exp(pooled.reshape(len(images), -1) @ weights.T)
    return scores / scores.sum(axis=1, keepdims=True)


def main() -> None:
    rng = np.random.default_rng(0)
    filters = rng.standard_normal((20, 3, 3, 3), np.float32) / 5
    weights = rng.standard_normal((10, 20 * 4 * 4), np.float32) / 20
    images = rng.standard_normal((4, 3, 8, 8), np.float32)
    with ge.compile(build(filters, weights)) as model:
        found = model.run({"image": images})["output_0"]
    np.testing.assert_allclose(found, with_numpy(images, filters, weights), atol=1e-5)
    print("classes", found.argmax(axis=1), "agree with NumPy")


if __name__ == "__main__":
    main()
