"""Tiling stands between a file's numbers and the kernels: what it accepts must be safe to run."""

import contextlib
import copy
import math
import random

import numpy as np
import pytest

from ge_native import kernels
from ge_native.kernels import ElementOp as Op
from tests.kernels.harness import guarded

ITEM_SIZES = {0: 4, 1: 2, 2: 1, 3: 4, 4: 1, 9: 8, 12: 1, 17: 16}
EPILOGUE = [1, 1, 3, 0, 0]
WINDOW = [3, 3, 1, 1, 1, 1, 1, 1]
IMAGE = [1, 16, 16, 17]
PROGRAM = [
    *(Op.INPUT, 0, 0, 0, 0, Op.INPUT, 0, 1, 0, 0, Op.CONST, 0, 0, 0, 0, Op.CONST, 0, 0, 0, 0),
    *(Op.ACTIVATION, 0, 0, 2, 1, Op.LESS, 12, 0, 1, 0, Op.SELECT, 0, 5, 4, 1),
]
VIEWS = [0, 160, 40, 8, 0, 96, 48, 8, 0, 96, 48, 8, 0, 160, 40, 8]
GROUPED = [1, 16, 16, 20]
BLOCKS = [4, 6, 16, 4], [49], [4, 3, 16], [4, 3, 16]
# The shapes of the operands, and the params, of one valid request for each kernel.
REQUESTS = {
    "matmul_packed": ([[9, 35], [4, 35, 16], [49], [9, 49], [9, 49]], [*EPILOGUE, 1]),
    "matmul": ([[2, 1, 9, 9], [3, 9, 9], [2, 3, 9, 9]], [0, 1]),
    "conv2d": ([IMAGE, [1, 2, 153, 16], [17], IMAGE, IMAGE], EPILOGUE + WINDOW),
    "conv2d_winograd": (
        [IMAGE, [1, 2, 153, 16], [36, 2, 17, 16], [17], IMAGE, IMAGE],
        EPILOGUE + WINDOW,
    ),
    "depthwise_conv2d": ([IMAGE, [3, 3, 17], [17], IMAGE, IMAGE], EPILOGUE + WINDOW),
    "expanded_depthwise_conv2d": (
        [[1, 16, 16, 5], [1, 2, 5, 16], [17], [3, 3, 17], [17], IMAGE],
        [1, 0, 3, 0, 0, *WINDOW, 1, 1, 0, 0],
    ),
    "pool2d": ([IMAGE, IMAGE], [2, *WINDOW, 1, 1]),
    "softmax": ([[3, 5, 7], [3, 5, 7]], [1, 2, 0]),
    "layer_norm": ([[3, 9], [9], [9], [3, 9]], [1, 1, 1, 0, 0]),
    "reduce": ([[3, 3, 3], [9]], [1, 1, 2]),
    "attention": ([[320], [192], [192], [5, 6], [320]], [2, 4, 2, 5, 6, 8, 8, 0, 1, 0, *VIEWS]),
    "elementwise": ([[3, 1, 200], [5, 1], [3, 5, 200]], PROGRAM),
    "copy": ([[9, 11], [11, 9]], [0, 1, 11]),
    "concat": ([[3, 2], [3, 5], [3, 7]], [1]),
    "pad": ([[3, 4], [], [5, 7]], [1, 2]),
    "gather": ([[5, 3], [2], [2, 3]], [0, 1]),
    "gather_panels": ([[2, 5, 16], [3], [5, 3]], [17, 1]),
    "store_ints": ([[3]], [1, 2, 3]),
    "gather_elements": ([[5, 3, 2], [5, 7, 2], [5, 7, 2]], [1]),
    "top_k": ([[3, 9, 2], [3, 5, 2]], [1, 5, 1, 1]),
    "cumsum": ([[3, 9, 17], [3, 9, 17]], [1, 1, 1]),
    "scatter_rows": ([[5, 3], [2], [2, 3], [5, 3]], [1]),
    "recurrent": ([[6, 2, 27], [2, 9, 16], [1, 2, 9], [1, 9], [7, 2, 9]], [1, 1, 0, 1]),
    "linear_attention": (
        [
            [2, 3, 2, 2, 5],
            [2, 3, 2, 5],
            [2, 3, 2, 33],
            [2, 2, 5, 33],
            [2, 3, 2, 5],
            [2, 3, 2],
            [44, 33],
        ],
        [1, 1],
    ),
    "gather_sum": ([[5, 3, 9], [7], [7], [7], [7], [5, 7, 9]], [1]),
    "grouped_conv2d": ([GROUPED, [2, 9, 4, 16], [20], GROUPED, GROUPED], EPILOGUE + WINDOW),
    "bilinear_sample": ([[2, 5, 7, 3], [2, 33], [2, 33], [2, 33, 3]], []),
    "group_moments": ([[2, 19, 12], [3, 2, 1, 12]], [3]),
    "roi_align": ([IMAGE, [5, 4], [5], [5, 3, 2, 17]], [0, 2, 1]),
    "integer_matmul": (
        [[9, 35], [4, 10, 16, 4], [49], [9, 49], [49], [], [49], [9, 49]],
        [*EPILOGUE, 1, 1],
    ),
    "integer_conv2d": (
        [IMAGE, [2, 40, 16, 4], [17], IMAGE, [17], [], [17], IMAGE],
        [*EPILOGUE, 1, 1, *WINDOW],
    ),
    "integer_recurrent": (
        [[3, 2, 36], [3, 4, 16, 4], [2, 2, 9], [36], [36], [5, 2, 9]],
        [3, 1, 0, 1],
    ),
    "block_matmul": ([[9, 35], *BLOCKS, [9, 49]], [1, 0, *EPILOGUE[2:], 4, 16, 1, 1]),
    "gather_words": ([[2, 5, 16, 4], [3], [3, 20]], [17, 1]),
    "dft": ([[3, 9, 5, 1], [3, 7, 5, 2]], [1, 12, 0, 1]),
    "stft": ([[3, 40, 1], [16], [3, 5, 9, 2]], [1, 5, 16, 1]),
}
# Those that reach code which the first request of their kernel does not.
THIN, SIGNAL = [1, 16, 16, 3], [2, 1, 300, 33]
WIDE = [1, 4, 5, 512]
OTHER_REQUESTS = {
    "conv2d narrow": ([IMAGE, [1, 1, 153, 16], [3], THIN, THIN], EPILOGUE + WINDOW),
    "conv2d clipped": (
        [IMAGE, [1, 2, 153, 16], [17], IMAGE, IMAGE],
        [*EPILOGUE, 3, 3, 1, 1, 12, 12, 12, 12],
    ),
    "conv2d signal": (
        [SIGNAL, [1, 3, 231, 16], [33], SIGNAL, SIGNAL],
        [*EPILOGUE, 1, 7, 1, 1, 1, 2, 0, 3],
    ),
    "integer_conv2d winograd": (
        [GROUPED, [2, 46, 16, 4], [20], GROUPED, [20], [], [20], GROUPED],
        [*EPILOGUE, 1, 1, *WINDOW, 1],
    ),
    "depthwise_conv2d bundled": ([THIN, [3, 1, 3, 3], [3], THIN, THIN], EPILOGUE + WINDOW),
    "depthwise_conv2d multiplied": (
        [[1, 16, 16, 3], [15, 1, 3, 3], [15], [1, 16, 16, 15], [1, 16, 16, 15]],
        EPILOGUE + WINDOW,
    ),
    "depthwise_conv2d sliced": ([WIDE, [3, 3, 512], [512], WIDE, WIDE], EPILOGUE + WINDOW),
    "recurrent functions": ([[6, 2, 9], [1, 9, 16], [1, 2, 9], [7, 2, 9]], [0] * 4 + [1, 0, 0] * 3),
    "recurrent crew": ([[3, 2, 532], [34, 133, 16], [2, 2, 133], [5, 2, 133]], [3, 1, 0, 0]),
    "pool2d separable": ([IMAGE, IMAGE], [2, 7, 7, *WINDOW[2:], 1, 1]),
    "block_matmul widened": ([[9, 35], *BLOCKS, [9, 49]], [1, 0, *EPILOGUE[2:], 4, 16, 1, 0]),
    "block_matmul few": ([[2, 35], *BLOCKS, [2, 49]], [1, 0, *EPILOGUE[2:], 4, 16, 1, 0]),
    "dft real inverse": ([[3, 9, 2], [3, 67, 1]], [1, 67, 1, 1]),
    "pad reflecting": ([[2, 3, 4], [], [2, 9, 5]], [0, 5, -1, 2]),
    "reduce integers": ([[3, 33, 2], [6]], [2, 1, 2]),
    "reduce product": ([[3, 70], [3]], [4, 1, 2]),
    "softmax narrow": ([[3, 33, 2], [3, 33, 2]], [1, 2, 1]),
    "concat short": ([[33, 2], [33, 5], [33, 7]], [1]),
    "copy interleaved": ([[33, 2, 3], [33, 3, 2]], [0, 6, 1, 3]),
}
INTEGER_OPERANDS = {
    *(("gather", 1), ("store_ints", 0), ("gather_elements", 1)),
    *(("top_k", 1), ("scatter_rows", 1), ("gather_panels", 1)),
    *(("gather_sum", 1), ("gather_sum", 3), ("roi_align", 2), ("gather_words", 1)),
    *(("reduce integers", 0), ("reduce integers", 1)),
}
ODD_NUMBERS = [0, 0, 1, 1, 2, 3, 5, 16, 33, 2**31 - 1, 2**31, 2**32, 2**52, 2**62, 2**63 - 1]


def valid_request(name):
    shapes, params = (REQUESTS | OTHER_REQUESTS)[name]
    dtypes = [9 if (name, i) in INTEGER_OPERANDS else 0 for i in range(len(shapes))]
    if name.startswith("integer"):
        dtypes[1], dtypes[-2] = 2, 3
    elif name.startswith("block_matmul"):
        dtypes[1] = 4
    elif name == "gather_words":
        dtypes[0] = dtypes[2] = 4
    return [[dtype, list(shape)] for dtype, shape in zip(dtypes, shapes, strict=True)], list(params)


def mutate(chance, operands, params):
    number, operand = chance.choice(ODD_NUMBERS), chance.choice(operands)
    shape = operand[1]
    match chance.randrange(10):
        case 0:
            operand[0] = chance.choice([*ITEM_SIZES, -1, 13, 29, 1000])
        case 1:
            shape.insert(chance.randint(0, len(shape)), number)
        case 2:
            victim = chance.choice([shape, params, operands if len(operands) > 1 else shape])
            del victim[:1]
        case 3 if shape:
            shape[chance.randrange(len(shape))] = number
        case 4 | 5 if shape:  # the same change everywhere is more likely to be accepted
            old = chance.choice(shape)
            for _, dims in operands:
                dims[:] = [number if dim == old else dim for dim in dims]
        case _ if params:
            params[chance.randrange(len(params))] = chance.choice([number, number, ~number])


@pytest.mark.large
@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("label", REQUESTS | OTHER_REQUESTS)
def test_accepted_requests_stay_within_their_operands(label):
    name, chance, accepted, refused = label.split()[0], random.Random(label), 0, 0
    for attempt in range(700):
        operands, params = valid_request(label)
        for _ in range(chance.randint(1, 3) if attempt else 0):
            mutate(chance, operands, params)
        cores = chance.choice([0, 1, 3, 2**32 - 1])
        try:
            tiling = kernels.tile(name, operands[:-1], operands[-1:], params, cores)
        except ValueError:
            refused += 1
            continue
        accepted += 1
        sizes = [math.prod(shape) * ITEM_SIZES[dtype] for dtype, shape in operands]
        assert tiling.block_dim >= 1
        assert all(extent <= size for extent, size in zip(tiling.extents, sizes, strict=True))
        if max(sizes) > 1 << 20:
            continue
        arrays = [np.zeros(shape, f"S{ITEM_SIZES[dtype]}") for dtype, shape in operands]
        bound = [
            (dtype, guarded(array, at_end=attempt % 2, writable=array is arrays[-1]))
            for (dtype, _), array in zip(operands, arrays, strict=True)
        ]
        with contextlib.suppress(RuntimeError):  # gather from an empty axis
            kernels.Launch(name, bound[:-1], bound[-1:], params, cores).run()
    assert accepted
    assert refused


def test_every_kernel_has_a_request():
    address, count = kernels.table()
    assert count == len(REQUESTS)
    assert min(map(kernels.find, REQUESTS)) == address
    with pytest.raises(KeyError):
        kernels.find("matmul\0")


@pytest.mark.parametrize("name", ["matmul_packed", "conv2d_winograd", "elementwise", "copy"])
def test_flowtable_size_does_not_depend_on_dims(name):
    operands, params = valid_request(name)
    empty = copy.deepcopy(operands)
    for _, shape in empty:
        if shape[0] == operands[-1][1][0] and len(shape) == len(operands[-1][1]):
            shape[0] = 0 if shape[-1] != 16 else shape[0]
    tilings = [kernels.tile(name, each[:-1], each[-1:], params) for each in (operands, empty)]
    assert tilings[1].extents[-1] == 0
    assert len(tilings[0].flowtable) == len(tilings[1].flowtable)


def test_a_refusal_names_its_cause():
    with pytest.raises(ValueError, match=r"w has shape \[1, 4, 16\], expected \[2, 5, 16\]"):
        kernels.tile("matmul_packed", [(0, (7, 5)), (0, (1, 4, 16))], [(0, (7, 17))], [0] * 5)


@pytest.mark.parametrize(
    ("name", "inputs", "y", "params", "cause"),
    [
        ("reduce", [(9, (3,))], (9, ()), [1, 0, 1], "reduction 1 does not take dtype 9"),
        ("pad", [(0, (3,)), (0, ())], (0, (5,)), [1, 4], "unknown mode 4"),
        ("pad", [(0, (3,)), (0, ())], (0, (5,)), [-3, 1], "nothing is left of axis 0"),
    ],
)
def test_a_request_without_a_meaning_is_refused(name, inputs, y, params, cause):
    with pytest.raises(ValueError, match=cause):
        kernels.tile(name, inputs, [y], params)


def test_the_extent_of_a_slice_ends_with_its_last_element():
    assert kernels.tile("copy", [(0, (100,))], [(0, (3,))], [20, -10]).extents == (84, 12)


def test_only_large_work_is_split():
    def blocks(size, cores):
        square = (0, (size, size))
        return kernels.tile("matmul", [square, square], [square], [0, 0], cores).block_dim

    assert blocks(16, 8) == blocks(512, 1) == 1
    assert blocks(512, 4) >= 8


def test_an_unknown_isa_is_refused():
    with pytest.raises(ValueError, match="portable"):
        kernels.select_isa("vax")
