"""Saves the models that every later release must still run, with ONNX Runtime's results.

    python -m tests.released.make_files tests/released/v1

A folder is made once, when its format version or its operators are released, and never again.
"""

import sys
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
from onnx import numpy_helper

import ge
from ge.tools.containers import spread
from tests.cuda.card import find_card
from tests.onnx.contributed import decoder

HEADER = '<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>'

# Each is a graph, the shapes of its weights, its other constants, and the shapes of its inputs.
VISION = """vision (float[n, 3, h, w] x) => (float[n, 5] y) {
    stem = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(x, w0, b0)
    a = Relu(stem)
    b = Conv<pads=[1, 1, 1, 1]>(a, w1)
    sum = Add(a, b)
    c = Conv<group=16, pads=[1, 1, 1, 1]>(sum, w2)
    d = HardSwish(c)
    e = Conv<group=2>(d, w3)
    f = MaxPool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1>(e)
    g = AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(f)
    joined = Concat<axis=1>(f, g)
    pooled = GlobalAveragePool(joined)
    flat = Flatten(pooled)
    y = Gemm<transB=1>(flat, w4)
}"""
TEXT = """text (int64[n, s] ids, float[n, 1, 1, s] mask) => (float[n, s, 8] y, int64[n, s] best) {
    e = Gather(table, ids)
    x = LayerNormalization(e, gamma, beta)
    qkv = MatMul(x, w)
    heads = Reshape(qkv, by_head)
    t = Transpose<perm=[0, 2, 1, 3]>(heads)
    q, k, v = Split<axis=1>(t)
    kt = Transpose<perm=[0, 1, 3, 2]>(k)
    scores = MatMul(q, kt)
    masked = Add(scores, mask)
    p = Softmax(masked)
    o = MatMul(p, v)
    back = Transpose<perm=[0, 2, 1, 3]>(o)
    merged = Reshape(back, by_token)
    gate = Sigmoid(merged)
    gated = Mul(gate, x)
    y = Atan(gated)
    best = ArgMax<axis=2, keepdims=0>(y)
}"""
CONTROL = """control (int64 count, bool flag, float[n, 4] x) => (float[n, 4] y) {
    y = Loop<body=turn (int64 i, bool go, float[n, 4] state) => (bool again, float[n, 4] next) {
        again = Identity(go)
        product = MatMul(state, w)
        next = If<
            then_branch=yes () => (float[n, 4] a) { a = Tanh(product) },
            else_branch=no () => (float[n, 4] b) { b = Neg(product) }
        >(flag)
    }>(count, , x)
}"""
INTEGERS = """integers (float[n, 6, h, w] x, float[n, 50] z, float[n, 19] r)
        => (int8[n, 21, a, b] image, int32[n, 19] sums, float[n, 19] y, float[n, 50] again) {
    q = QuantizeLinear(x, step, zero)
    c = QLinearConv<strides=[2, 1], dilations=[1, 2], pads=[1, 0, 2, 3]>(
        q, step, zero, filters, scales, zeros, coarse, zero, offsets)
    d = DequantizeLinear(c, coarse, zero)
    image = QuantizeLinear(d, coarse, signed_zero)
    levels, scale, middle = DynamicQuantizeLinear(z)
    again = DequantizeLinear(levels, scale, middle)
    sums = MatMulInteger(levels, matrix, middle, zero)
    more = MatMulInteger(levels, matrix, middle, half)
    floats = Cast<to=1>(more)
    factor = Mul(scale, step)
    product = Mul(floats, factor)
    biased = Add(product, bias)
    total = Add(biased, r)
    y = Relu(total)
}"""
SAMPLING = """sampling (float[n, 3, h, w] x, float[n, 4, 5, 2] grid, float[3, 1, 2, 3] filters)
        => (float[n, 3, a, b] y, float[n, 3, 4, 5] warped, float[2, 3, 2, 3] pooled) {
    large = Resize<mode="cubic">(x, , scales)
    blurred = Conv<group=3, pads=[1, 0, 0, 2]>(large, filters)
    y = Atan(blurred)
    warped = GridSample(x, grid)
    pooled = RoiAlign<output_height=2, output_width=3, spatial_scale=0.5>(x, boxes, images)
}"""
WARP = """warp (float[n, 3, h, w] x, float[n, a, b, 2] grid) => (float[n, 3, a, b] y) {
    y = GridSample(x, grid)
}"""
NORMS = """norms (float[n, h, w, 12] x) => (float[n, 12, h, w] y) {
    image = Transpose<perm=[0, 3, 1, 2]>(x)
    groups = Reshape(image, in_groups)
    normal = InstanceNormalization(groups, ones, zeros)
    shape = Shape(image)
    whole = Reshape(normal, shape)
    bounded = Tanh(whole)
    angles = Asin(bounded)
    others = Acos(bounded)
    y = Mul(angles, others)
}"""
FILTERS = """filters (float[n, 20, h, w] x, uint8[n, 20, 9, 10] q)
        => (float[n, 20, h, w] y, int32[n, 17, 9, 10] sums) {
    y = Conv<group=5, pads=[1, 0, 1, 1]>(x, grouped, bias)
    sums = ConvInteger<pads=[1, 1, 1, 1]>(q, dense, zero, zero)
}"""
LSTM = """lstm (float[s, 1, 48] x) => (float[s, 1, 1, 48] y) {
    y = com.microsoft.DynamicQuantizeLSTM<hidden_size=48>(
        x, w, r, bias, , , , , scale, zero, scale, zero)
}"""
STATE = """state (float[n, s, 32] q, float[n, s, 16] k, float[n, s, 10] v, float[n, 2, 8, 5] past,
        float[n, s, 16] decay, float[n, s, 2] rate) => (float[n, s, 20] y, float[n, 2, 8, 5] last) {
    y, last = com.microsoft.LinearAttention<q_num_heads=4, kv_num_heads=2>(
        q, k, v, past, decay, rate)
}"""
FILLED = """filled (float[n, 2, s, 4] q, float[n, 2, 4, s] k, float[n, 2, s, 3] v,
        bool[s, s] hidden) => (float[n, 2, s, 3] y) {
    scores = MatMul(q, k)
    logits = Where(hidden, low, scores)
    weights = Softmax(logits)
    y = MatMul(weights, v)
}"""
SPECTRA = """spectra (float[n, s, 1] x) => (float[n, f, 9, 2] y, float[n, 6, 9, 2] z) {
    y = STFT(x, step, window)
    z = DFT<axis=1>(y, length)
}"""
LISTS = """lists (seq(float[n, 2]) xs, optional(float[n, 2]) x, optional(seq(float[n, 2])) more)
    => (seq(float[?, 2]) ys, optional(float[?, 2]) y, optional(seq(float[?, 2])) rest) {
    given = OptionalGetElement(x)  last = Relu(given)  ys = SequenceInsert(xs, last)
    y = Identity(x)  rest = Identity(more)
}"""

PACKED = """packed (float[n, 32, h, w] x, float[17, 32, 3, 3] dense, float[36, 16, 1, 2] halves)
        => (float[n, 17, h, w] y, float[n, 36, h, v] z, float[n, 96, a, b] wide,
            float[n, 34, h, w] paired) {
    y = Conv<pads=[1, 1, 1, 1]>(x, dense)
    z = Conv<group=2>(x, halves)
    wide = Conv<group=32, strides=[2, 2]>(x, filters, bias)
    paired = Conv<group=2, pads=[1, 1, 1, 1]>(x, pairs)
}"""
CARD = """card (float[n, 3, h, w] x, float[n, s, 2, 8] q)
        => (float[n, 8, h, w] y, float[n, 2, s, 8] z)
        <int64[1] zero = {0}, int64[1] half = {4}, int64[1] end = {8}, int64[1] last = {3}> {
    wide = Conv <pads = [1, 1, 1, 1]> (x, filters)
    normed = InstanceNormalization(wide, gamma, beta)
    y = Conv(normed, mix)
    heads = Transpose <perm = [0, 2, 1, 3]> (q)
    low = Slice(heads, zero, half, last)
    high = Slice(heads, half, end, last)
    negated = Neg(high)
    swapped = Concat <axis = 3> (negated, low)
    turned = Mul(swapped, gamma)
    z = Add(turned, heads)
}"""


def first_cases():
    rng = np.random.default_rng(0)

    def normal(**shapes):
        return {k: (rng.standard_normal(s) / 3).astype(np.float32) for k, s in shapes.items()}

    filters = normal(w0=(16, 3, 3, 3), w1=(16, 16, 3, 3), w2=(16, 1, 3, 3), w3=(6, 8, 1, 1))
    yield VISION, filters | normal(b0=16, w4=(5, 12)), normal(x=(1, 3, 26, 30))
    shapes = {"by_head": np.array([0, 0, 6, 4]), "by_token": np.array([0, 0, 8])}
    weights = normal(table=(20, 8), gamma=8, beta=8, w=(8, 24))
    yield TEXT, weights | shapes, {"ids": rng.integers(0, 20, (2, 5))} | normal(mask=(2, 1, 1, 5))
    scalars = {"count": np.array(3), "flag": np.array(True)}
    yield CONTROL, normal(w=(4, 4)), scalars | normal(x=(2, 4))


def integer_cases():
    """Unsigned weights, which ONNX Runtime multiplies exactly, and scales that round nothing."""
    rng = np.random.default_rng(0)
    shapes = {"filters": (21, 6, 3, 2), "zeros": 21, "matrix": (50, 19)}
    constants = {name: rng.integers(0, 256, shape, np.uint8) for name, shape in shapes.items()}
    constants |= {
        "scales": np.float32(2.0 ** -rng.integers(6, 9, 21)),
        "offsets": rng.integers(-999, 999, 21, np.int32),
        "bias": rng.standard_normal(19, np.float32),
        "step": np.array(1 / 32, np.float32),
        "coarse": np.array(1 / 4, np.float32),
        "zero": np.array(71, np.uint8),
        "half": np.array(128, np.uint8),
        "signed_zero": np.array(-57, np.int8),
    }
    shapes = {"x": (2, 6, 5, 7), "z": (2, 50), "r": (2, 19)}
    yield INTEGERS, constants, {k: rng.standard_normal(s, np.float32) for k, s in shapes.items()}


def sampling_cases():
    rng = np.random.default_rng(0)
    constants = {
        "scales": np.float32([1, 1, 2, 1.5]),
        "boxes": np.float32([[1, 2, 9.5, 8], [-3, 0.25, 20, 6]]),
        "images": np.int64([1, 0]),
    }
    shapes = {"x": (2, 3, 6, 8), "grid": (2, 4, 5, 2), "filters": (3, 1, 2, 3)}
    yield SAMPLING, constants, {k: rng.standard_normal(s, np.float32) for k, s in shapes.items()}


def bilinear_cases():
    rng = np.random.default_rng(0)
    shapes = {"x": (2, 3, 6, 8), "grid": (2, 4, 5, 2)}
    yield WARP, {}, {k: rng.standard_normal(s, np.float32) for k, s in shapes.items()}


def norm_cases():
    rng = np.random.default_rng(0)
    constants = {"ones": np.ones(3, np.float32), "zeros": np.zeros(3, np.float32)}
    constants["in_groups"] = np.int64([0, 3, -1])
    yield NORMS, constants, {"x": rng.standard_normal((2, 5, 6, 12), np.float32)}


def filter_cases():
    rng = np.random.default_rng(0)
    constants = {
        "grouped": rng.standard_normal((20, 4, 3, 2), np.float32),
        "bias": rng.standard_normal(20, np.float32),
        "dense": rng.integers(0, 256, (17, 20, 3, 3), np.uint8),
        "zero": np.array(99, np.uint8),
    }
    x, q = rng.standard_normal((2, 20, 4, 5), np.float32), rng.integers(256, size=(2, 20, 9, 10))
    yield FILTERS, constants, {"x": x, "q": np.uint8(q)}


def block_cases():
    yield decoder.SOURCE.replace("LEVEL", "4"), decoder.constants(), decoder.feeds(2, 5)


def state_cases():
    rng = np.random.default_rng(0)
    constants = {name: rng.integers(0, 256, (1, 48, 192), np.uint8) for name in "wr"}
    constants |= {
        "bias": rng.standard_normal((1, 384), np.float32),
        "scale": np.float32([0.002]),
        "zero": np.uint8([99]),
    }
    yield LSTM, constants, {"x": rng.standard_normal((3, 1, 48), np.float32)}
    widths = {"q": 32, "k": 16, "v": 10, "decay": 16, "rate": 2}
    shapes = {name: (2, 3, width) for name, width in widths.items()} | {"past": (2, 2, 8, 5)}
    yield STATE, {}, {k: rng.standard_normal(s, np.float32) / 3 for k, s in shapes.items()}


def mask_cases():
    rng = np.random.default_rng(0)
    shapes = {"q": (2, 2, 5, 4), "k": (2, 2, 4, 5), "v": (2, 2, 5, 3)}
    inputs = {k: rng.standard_normal(s, np.float32) for k, s in shapes.items()}
    yield FILLED, {"low": np.array(-1e4, np.float32)}, inputs | {"hidden": np.tri(5, dtype=bool)}


def fourier_cases():
    rng = np.random.default_rng(0)
    constants = {"step": np.array(5), "length": np.array(6), "window": rng.random(16, np.float32)}
    yield SPECTRA, constants, {"x": rng.standard_normal((2, 38, 1), np.float32)}


def packed_cases():
    rng = np.random.default_rng(0)
    shapes = {"x": (1, 32, 8, 8), "dense": (17, 32, 3, 3), "halves": (36, 16, 1, 2)}
    constants = {"filters": (96, 1, 2, 3), "bias": 96, "pairs": (34, 16, 3, 3)}
    yield (
        PACKED,
        *(
            {k: rng.standard_normal(s, np.float32) for k, s in each.items()}
            for each in (constants, shapes)
        ),
    )


def container_cases():
    x = np.random.default_rng(0).standard_normal((3, 2), np.float32)
    yield LISTS, {}, {"xs": [x, x[:1]], "x": -x, "more": [x[1:]]}


def card_cases():
    rng = np.random.default_rng(0)
    constants = {"filters": (8, 3, 3, 3), "gamma": 8, "beta": 8, "mix": (8, 8, 1, 1)}
    shapes = constants, {"x": (2, 3, 5, 6), "q": (2, 3, 2, 8)}
    yield CARD, *({k: rng.standard_normal(s, np.float32) for k, s in x.items()} for x in shapes)


FOLDERS = {
    "v1": first_cases,
    "v1_integers": integer_cases,
    "v1_sampling": sampling_cases,
    "v1_filters": filter_cases,
    "v1_blocks": block_cases,
    "v1_states": state_cases,
    "v1_bilinear": bilinear_cases,
    "v1_norms": norm_cases,
    "v1_masks": mask_cases,
    "v1_fourier": fourier_cases,
    "v1_packed": packed_cases,
    "v1_containers": container_cases,
    "v1_cuda": card_cases,
    "v1_strided": card_cases,
}


def main(folder):
    folder.mkdir()
    options = {}
    if FOLDERS[folder.name] is card_cases:
        options = {"device": "cuda", "precision": "fp16"}
        find_card()  # the mock will do, since nothing is planned before dynamic shapes are known
    for text, constants, inputs in FOLDERS[folder.name]():
        model = onnx.parser.parse_model(HEADER + text)
        model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
        results = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
        outputs = {o.name: result for o, result in zip(model.graph.output, results, strict=True)}
        ge.compile(model, **options).save(folder / f"{model.graph.name}.om")
        np.savez_compressed(folder / f"{model.graph.name}.npz", **spread(inputs | outputs))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
