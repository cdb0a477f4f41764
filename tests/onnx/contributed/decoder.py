"""A small language model, in the form that ONNX Runtime's model builder gives them."""

import numpy as np

from tests.onnx.contributed.support import with_constants

SOURCE = """decoder (int64[n, s] ids, int64[n, t] mask, float[n, 2, p, d] keys,
        float[n, 2, p, d] values) => (float[n, s, 50] logits, float[n, 2, t, d] next_keys,
        float[n, 2, t, d] next_values) <int64[1] one = {1}> {
    lengths = ReduceSum<keepdims=0>(mask, one)
    wide_last = Sub(lengths, one)
    last = Cast<to=6>(wide_last)
    wide_total = Shape<start=1>(mask)
    total = Cast<to=6>(wide_total)
    table = Flatten(words)
    x = com.microsoft.GatherBlockQuantized<block_size=32>(table, ids, word_scales)
    normed = SimplifiedLayerNormalization<epsilon=1e-5>(x, gain)
    qkv = com.microsoft.MatMulNBits<K=64, N=128, block_size=16>(normed, w0, s0, z0)
    mixed, next_keys, next_values = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2,
        do_rotary=1>(qkv, , , keys, values, last, total, cos, sin)
    out = com.microsoft.MatMulNBits<K=64, N=64, block_size=64, bits=8>(mixed, w1, s1)
    y = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=1e-5>(x, out, gain)
    logits = com.microsoft.MatMulNBits<K=64, N=50, block_size=32, accuracy_level=LEVEL>(
        y, words, word_scales)
}"""


def constants():
    rng = np.random.default_rng(0)
    levels = {"words": (50, 2, 16), "w0": (128, 4, 8), "z0": (128, 2), "w1": (64, 1, 64)}
    angles = np.arange(32)[:, None] * 0.5 ** np.arange(8)
    floats = {
        "word_scales": np.float16(rng.normal(size=(50, 2)) / 16),
        "s0": rng.normal(size=(128, 4)) / 40,
        "s1": rng.normal(size=(64, 1)) / 500,
        "gain": rng.uniform(0.5, 1.5, 64),
        "cos": np.cos(angles),
        "sin": np.sin(angles),
    }
    arrays = {name: rng.integers(0, 256, shape, np.uint8) for name, shape in levels.items()}
    return arrays | {name: np.float32(array) for name, array in floats.items()}


def decoder(accuracy_level=0):
    return with_constants(SOURCE.replace("LEVEL", str(accuracy_level)), **constants())


def feeds(new, cached, batch=1):
    rng = np.random.default_rng(new)
    keys, values = rng.standard_normal((2, batch, 2, cached, 16), np.float32)
    ids, mask = rng.integers(50, size=(batch, new)), np.ones((batch, new + cached), np.int64)
    return {"ids": ids, "mask": mask, "keys": keys, "values": values}
