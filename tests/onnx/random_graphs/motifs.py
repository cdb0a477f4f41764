"""The pieces of random graphs: mostly the patterns that passes rewrite, and near misses of them."""

import math

import numpy as np
from onnx import TensorProto

from tests.onnx.random_graphs.growing import Unsuitable
from tests.onnx.support import Input

MOTIFS = []
END = 2**63 - 1


def motif(weight):
    def register(function):
        MOTIFS.extend([function] * weight)
        return function

    return register


def is_static(dim):
    return isinstance(dim, int)


def smallest(dim):
    return dim if is_static(dim) else min(dim)


def is_image(x):
    return 3 <= x.rank <= 5 and is_static(x.shape[1]) and 0 < x.shape[1] <= 64


def has_rows(x):
    return x.rank >= 1 and is_static(x.shape[-1]) and 0 < x.shape[-1] <= 256


def some_axis(g, x):
    return g.between(-x.rank, x.rank - 1)


def nearly(g, number):
    """A constant of a formula, which is sometimes wrong enough to make it another formula."""
    return float(number * g.choose(1.01, 0.5, -1) if g.chance(0.06) else number)


def either_way(g, op_type, x, y):
    return g.op(op_type, *((x, y) if g.chance(0.5) else (y, x)))


def product(g, *factors):
    factors = g.random.sample(factors, len(factors))
    while len(factors) > 1:
        factors.insert(g.between(0, len(factors) - 2), g.op("Mul", factors.pop(), factors.pop()))
    return factors[0]


def divided(g, x, number):
    number = nearly(g, number)
    return g.op("Div", x, number) if g.chance(0.5) else either_way(g, "Mul", x, 1 / number)


def reduced(g, op_type, x, axes, keepdims=1):
    if g.opset >= 18 or op_type == "ReduceSum":
        return g.op(op_type, x, axes, keepdims=keepdims)
    return g.op(op_type, x, axes=axes, keepdims=keepdims)


def dim_of(g, x, axis):
    """A dim as an exporter gives it: a number, or one element of the shape."""
    if is_static(x.shape[axis]) and g.chance(0.8):
        return x.shape[axis]
    return g.op("Gather", g.op("Shape", x), [axis])


def shape_from(g, dims):
    if all(map(is_static, dims)):
        return np.array(dims, np.int64)
    return g.op("Concat", *([dim] if is_static(dim) else dim for dim in dims), axis=0)


def reshaped(g, x, dims):
    return g.op("Reshape", x, shape_from(g, dims), allowzero=1)


def broadcast_constant(g, x):
    shape = [dim if is_static(dim) and g.chance(0.4) else 1 for dim in x.shape]
    if g.chance(0.5) and x.rank > 1:
        axis = g.choose(1, x.rank - 1)
        shape = [d if i == axis and is_static(d) else 1 for i, d in enumerate(x.shape)]
    shape = [1, *shape] if g.chance(0.05) else shape[g.choose(0, 0, 1, x.rank) :]
    values = g.weights(*shape)
    return np.full_like(values, g.choose(0, 1, -1)) if g.chance(0.08) else np.asarray(values)


def window(g, x, pooling=False):
    rank = x.rank - 2
    size = [3] * rank if g.chance(0.4) else [g.between(1, 4) for _ in range(rank)]
    attrs = {"kernel_shape": size}
    if g.chance(0.4):
        attrs["strides"] = [g.between(1, min(n, 3) if pooling else 3) for n in size]
    if g.chance(0.15):
        attrs["auto_pad"] = g.choose("SAME_UPPER", "SAME_LOWER")
        return attrs
    dilations = [g.between(1, 2) if g.chance(0.15) and not pooling else 1 for _ in size]
    pads = [n // 2 if g.chance(0.7) else g.between(0, n - 1) for n in size * 2]
    for axis, dim in enumerate(x.shape[2:]):  # the peer rounds a window that does not fit to one
        if smallest(dim) + sum(pads[axis::rank]) <= (size[axis] - 1) * dilations[axis]:
            raise Unsuitable
    return attrs | {"pads": pads} | ({} if pooling else {"dilations": dilations})


def activated(g, x):
    match g.between(0, 5):
        case 0:
            return g.op("Clip", x, g.choose(None, 0.0, -0.5), g.choose(None, 6.0, 0.3))
        case 1:
            return g.op(g.choose("LeakyRelu", "HardSigmoid", "Elu"), x, alpha=g.choose(0.1, 1.5))
        case 2:
            return g.op(g.choose("Sigmoid", "Tanh", "HardSwish", "Softplus", "Softsign"), x)
    return g.op("Relu", x)


def normalized(g, x, channels):
    variance = np.abs(g.weights(channels)) + 0.3
    return g.op("BatchNormalization", x, *(g.weights(channels) for _ in range(3)), variance)


def epilogue(g, y, shape, residual=None):
    for _ in range(g.between(0, 3)):
        match g.between(0, 3):
            case 0:
                y = activated(g, y)
            case 1:
                y = either_way(g, g.choose("Add", "Mul", "Sub"), y, g.weights(*shape))
            case 2 if residual:
                y = either_way(g, "Add", y, residual)
            case 3 if len(shape) > 1:
                y = normalized(g, y, shape[0])


@motif(10)
def convolution(g):
    x = source = g.pick(is_image)
    attrs, inputs = window(g, x), x.shape[1]
    groups = g.choose(1, 1, inputs, *(n for n in (2, 3) if inputs % n == 0))
    outputs = g.choose(inputs, groups * g.between(1, 3), max(16 // groups, 1) * groups + groups)
    fan_in = (inputs // groups, *attrs["kernel_shape"])
    filters = g.weights(outputs, *fan_in, scale=math.prod(fan_in) ** -0.5)
    same = outputs == inputs and attrs.keys() <= {"kernel_shape", "auto_pad"}
    if g.chance(0.2):
        pads = [n for _ in range(2) for n in (0, 0, *(g.between(0, 2) for _ in range(x.rank - 2)))]
        mode = g.choose("constant", "constant", "edge")
        x, same = g.op("Pad", x, pads, g.choose(None, 0.0, 1.0), mode=mode), False
    y = g.op("Conv", x, filters, g.choose(None, g.weights(outputs)), group=groups, **attrs)
    epilogue(g, y, (outputs, *[1] * (source.rank - 2)), source if same else None)


@motif(2)
def transposed_convolution(g):
    x = g.pick(is_image)
    attrs, outputs = window(g, x, pooling=True), g.between(1, 5)
    filters = g.weights(x.shape[1], outputs, *attrs["kernel_shape"], scale=0.3)
    y = g.op("ConvTranspose", x, filters, g.choose(None, g.weights(outputs)), **attrs)
    epilogue(g, y, (outputs, *[1] * (x.rank - 2)))


@motif(4)
def pooling(g):
    x = g.pick(is_image)
    if g.chance(0.25):
        g.op(g.choose("GlobalAveragePool", "GlobalMaxPool"), x)
        return
    attrs = window(g, x, pooling=True) | {"ceil_mode": g.between(0, 1)}
    if g.chance(0.5):
        g.op("MaxPool", x, **attrs)
    else:
        g.op("AveragePool", x, count_include_pad=g.between(0, 1), **attrs)


@motif(2)
def image_layer(g):
    x = g.pick(is_image)
    channels = x.shape[1]
    match g.between(0, 4):
        case 0:
            normalized(g, x, channels)
        case 1:
            g.op("InstanceNormalization", x, g.weights(channels), g.weights(channels), epsilon=0.1)
        case 2:
            g.op("DepthToSpace", x, blocksize=2, mode=g.choose("DCR", "CRD"))
        case _:
            scales = [1.0, 1.0, *(g.choose(1, 2, 2, 3) for _ in range(x.rank - 2))]
            how = g.choose("half_pixel", "asymmetric", "align_corners")
            mode = g.choose("nearest", "linear")
            g.op("Resize", x, None, scales, mode=mode, coordinate_transformation_mode=how)


@motif(6)
def dense(g):
    x = g.pick(has_rows)
    inputs = x.shape[-1]
    outputs = g.choose(inputs, g.between(1, 40))
    matrix = g.weights(inputs, outputs, scale=inputs**-0.5)
    if x.rank == 2 and g.chance(0.6):
        flip, factors = g.between(0, 1), {name: g.choose(1.0, 0.5) for name in ("alpha", "beta")}
        bias = g.weights(*g.choose([outputs], [1, outputs], [1]))
        y = g.op("Gemm", x, matrix.T if flip else matrix, bias, transB=flip, **factors)
    elif g.chance(0.15):
        y = g.op("MatMul", x, g.op("Transpose", matrix.T))
    else:
        y = g.op("MatMul", x, matrix[None] if g.chance(0.1) else matrix)
    epilogue(g, y, (outputs,), x if outputs == inputs else None)


@motif(2)
def matrix_product(g):
    x = g.pick(lambda x: x.rank >= 2)
    y = g.pick(lambda y: y.shape[-2:] == x.shape[-2:])
    flipped = g.op("Transpose", y, perm=[*range(y.rank - 2), y.rank - 1, y.rank - 2])
    divided(g, either_way(g, "MatMul", x, flipped), 4)


@motif(3)
def gelu(g):
    x = g.pick()
    if g.chance(0.5):
        curve = g.op("Erf", divided(g, x, math.sqrt(2)))
    else:
        cube = g.op("Pow", x, 3.0) if g.chance(0.5) else product(g, x, x, x)
        inner = either_way(g, "Add", x, product(g, cube, nearly(g, 0.044715)))
        curve = g.op("Tanh", product(g, inner, nearly(g, math.sqrt(2 / math.pi))))
    product(g, x, either_way(g, "Add", curve, nearly(g, 1)), nearly(g, 0.5))


@motif(3)
def gated(g):
    x = g.pick()
    other = g.pick(lambda y: y.shape == x.shape) if g.chance(0.2) else x
    match g.between(0, 2):
        case 0:
            product(g, x, g.op("Sigmoid", product(g, other, 1.702) if g.chance(0.3) else other))
        case 1:
            product(g, x, g.op("HardSigmoid", other, alpha=nearly(g, 1 / 6)))
        case 2:
            gate = g.op("Clip", g.op("Add", other, nearly(g, 3)), 0.0, nearly(g, 6))
            divided(g, product(g, x, gate), 6)


@motif(4)
def layer_norm(g):
    # The mean of nothing is undefined, and the peer's is not ours.
    x = g.pick(lambda x: has_rows(x) and all(map(smallest, x.shape)))
    axes = [-2, -1] if g.chance(0.15) else [some_axis(g, x) if g.chance(0.15) else -1]
    epsilon = g.choose(1e-5, 0.1)
    if g.chance(0.2):
        y = g.op("LayerNormalization", x, g.weights(x.shape[-1]), epsilon=epsilon)
    else:
        d = g.op("Sub", x, reduced(g, "ReduceMean", x, axes)) if g.chance(0.7) else x
        square = g.op("Pow", d, 2.0) if g.chance(0.5) else g.op("Mul", d, d)
        variance = reduced(g, "ReduceMean", square, [0] if g.chance(0.05) else axes)
        root = g.op("Sqrt", either_way(g, "Add", variance, epsilon))
        d = x if g.chance(0.05) else d
        y = g.op("Div", d, root) if g.chance(0.5) else product(g, d, g.op("Reciprocal", root))
    for op_type in g.choose((), ("Mul",), ("Mul", "Add"), ("Mul", "Add"), ("Add", "Mul")):
        row = broadcast_constant(g, x) if g.chance(0.2) else g.weights(x.shape[-1])
        y = either_way(g, op_type, y, row)


@motif(4)
def attention(g):
    x = g.pick(lambda x: x.rank == 3 and has_rows(x))
    memory = g.pick(lambda y: y.rank == 3 and y.shape[::2] == x.shape[::2])
    width, heads, size = x.shape[2], g.between(1, 3), g.choose(1, 4, 8, 19)

    def project(source, count=1):
        return g.op("MatMul", source, g.weights(width, count * heads * size, scale=width**-0.5))

    if g.chance(0.3):
        memory = x
        parts = g.op("Split", project(x, 3), [heads * size] * 3, axis=2, outputs=3)
    else:
        parts = project(x), project(memory), project(memory)
    flat = heads == 1 and g.chance(0.5)
    if flat:
        q, k, v = parts[0], g.op("Transpose", parts[1], perm=[0, 2, 1]), parts[2]
    else:
        q, k, v = (
            reshaped(g, part, [dim_of(g, source, 0), dim_of(g, source, 1), heads, size])
            for part, source in zip(parts, (x, memory, memory), strict=True)
        )
        q, v = (g.op("Transpose", y, perm=[0, 2, 1, 3]) for y in (q, v))
        k = g.op("Transpose", k, perm=[0, 2, 3, 1])
    q, k = (divided(g, y, 1.5) if g.chance(0.3) else y for y in (q, k))
    scores = g.op("MatMul", q, k)
    scores = divided(g, scores, math.sqrt(size)) if g.chance(0.7) else scores
    if g.chance(0.3):
        square = shape_from(g, [dim_of(g, x, 1), dim_of(g, memory, 1)])
        scores = either_way(g, "Add", scores, g.op("Trilu", g.op("Expand", -30.0, square), 1))
    elif g.chance(0.4):
        by_key = reduced(g, "ReduceMax", memory, [2], keepdims=0)
        scores = either_way(g, "Add", scores, g.op("Unsqueeze", by_key, [1] if flat else [1, 2]))
    weights = g.op("Softmax", scores, axis=-2 if g.chance(0.05) else -1)
    if g.chance(0.2):
        weights = g.op("Where", g.op("IsNaN", weights), 0.0, weights)
    y = g.op("MatMul", weights, v)
    if not flat and g.chance(0.8):
        y = g.op("Transpose", y, perm=[0, 2, 1, 3])
        reshaped(g, y, [dim_of(g, x, 0), dim_of(g, x, 1), heads * size])


@motif(6)
def arithmetic(g):
    x = g.pick()
    other = broadcast_constant(g, x) if g.chance(0.4) else g.random.choice(g.pool)
    if g.chance(0.5):
        other = g.pick(lambda y: y.shape == x.shape and y is not x)
    either_way(g, g.choose("Add", "Add", "Sub", "Mul", "Div", "Max", "Min"), x, other)


@motif(4)
def function(g):
    x = g.pick()
    match g.between(0, 4):
        case 0:
            g.op(g.choose("Neg", "Abs", "Exp", "Sin", "Cos", "Identity", "Sign", "Floor"), x)
        case 1:
            g.op("Pow", x, g.choose(1.0, 2.0, 3.0))
        case 2:
            test = g.op(g.choose("Less", "GreaterOrEqual"), x, broadcast_constant(g, x))
            g.op("Where", test, *g.random.sample([x, broadcast_constant(g, x)], 2))
        case 3:
            to = g.choose(TensorProto.INT32, TensorProto.BOOL, TensorProto.DOUBLE)
            g.op("Cast", g.op("Cast", x, to=to), to=TensorProto.FLOAT)
        case _:
            activated(g, x)


@motif(6)
def transpose(g):
    x = g.pick(lambda x: x.rank >= 2)
    middle, last = range(1, x.rank - 1), x.rank - 1
    usual = [0, last, *middle], [0, *range(2, x.rank), 1], [*range(last - 1), last, last - 1]
    g.op("Transpose", x, perm=g.choose(g.random.sample(range(x.rank), x.rank), *usual))


@motif(6)
def reshape(g):
    x = g.pick(lambda x: x.rank >= 1)
    axis, kind = g.between(0, x.rank - 1), g.between(0, 4)
    size = x.shape[axis]
    if kind == 0:
        g.op("Flatten", x, axis=axis)
    elif kind == 1:
        g.op("Squeeze" if size == 1 else "Unsqueeze", x, [axis])
    else:
        dims = [dim_of(g, x, i) for i in range(x.rank)]
        if kind == 2 and is_static(size) and size:
            factor = g.choose(*(n for n in range(1, size + 1) if size % n == 0))
            dims[axis : axis + 1] = factor, size // factor
        elif kind == 3 and all(map(smallest, x.shape)):
            dims[axis : axis + 2] = [-1]
        else:
            g.random.shuffle(dims)
        reshaped(g, x, dims)


@motif(5)
def selection(g):
    x = g.pick(lambda x: x.rank >= 1)
    axis = some_axis(g, x)
    size = smallest(x.shape[axis])
    match g.between(0, 3):
        case 0 | 1:
            step = g.choose(1, 1, 1, 2, -1, -2)
            start, end = g.choose(0, 1, -2, -size), g.choose(END, -1, size, size // 2 + 1)
            if step < 0:
                start, end = g.choose(-1, size), g.choose(-END, 0)
            g.op("Slice", x, [start], [end], [axis], [step])
        case 2 if is_static(x.shape[axis]):
            first = g.between(0, size)
            g.op("Split", x, [first, size - first], axis=axis, outputs=2)
        case _ if size:
            g.op("Gather", x, g.rng.integers(-size, size, g.choose((), (3,), (2, 2))), axis=axis)
        case _:
            raise Unsuitable


@motif(5)
def extension(g):
    x = g.pick(lambda x: x.rank >= 1 and all(map(smallest, x.shape)))
    axis = g.between(0, x.rank - 1)

    def others(y):
        return y.rank, y.shape[:axis], y.shape[axis + 1 :]

    match g.between(0, 4):
        case 0:
            mode = g.choose("constant", "constant", "edge", "reflect")
            most = [min(2, smallest(d) - 1) if mode == "reflect" else 2 for d in x.shape * 2]
            pads = [g.between(0, n) if g.chance(0.3) else 0 for n in most]
            g.op("Pad", x, pads, g.choose(None, 0.5), mode=mode)
        case 1:
            g.op("Tile", x, [2 if i == axis else 1 for i in range(x.rank)])
        case 2:
            g.op("Expand", x, g.op("Shape", g.pick()))
        case _:
            more = [g.pick(lambda y: others(y) == others(x)) for _ in range(g.between(1, 2))]
            g.op("Concat", *g.random.sample([x, *more], len(more) + 1), axis=axis)


@motif(5)
def reduction(g):
    x = g.pick(lambda x: x.rank >= 1 and all(map(smallest, x.shape)))
    axes = g.random.sample(range(x.rank), g.between(1, x.rank))
    match g.between(0, 7):
        case 0 | 1:
            g.op(g.choose("Softmax", "LogSoftmax"), x, axis=some_axis(g, x))
        case 2:
            g.op("CumSum", x, axes[0], exclusive=g.between(0, 1), reverse=g.between(0, 1))
        case 3:
            best = g.op(g.choose("ArgMax", "ArgMin"), x, axis=axes[0])
            g.op("GatherElements", x, best, axis=axes[0])
        case 4:
            shifted = g.op("Sub", x, reduced(g, "ReduceMax", x, axes))
            terms = g.op("Exp", shifted)
            total = reduced(g, "ReduceSum", terms, axes[:1] if g.chance(0.2) else axes)
            g.op(*g.choose(("Div", terms, total), ("Sub", shifted, g.op("Log", total))))
        case _:
            op_type = "Reduce" + g.choose("Sum", "Mean", "Mean", "Max", "Min", "L2", "LogSumExp")
            reduced(g, op_type, x, axes, g.between(0, 1))


@motif(2)
def control_flow(g):
    x = g.pick(lambda x: x.rank >= 1 and all(map(smallest, x.shape)))
    y = g.pick(lambda y: y.shape == x.shape)

    def mixed(z):
        return activated(g, either_way(g, g.choose("Add", "Sub", "Mul"), z, y))

    if g.chance(0.5):
        test = g.op("Less", reduced(g, "ReduceSum", x, [*range(x.rank)], keepdims=0), 0.0)
        then, otherwise = (g.subgraph([], lambda: [mixed(x), g.choose(x, y)]) for _ in range(2))
        g.op("If", test, then_branch=then, else_branch=otherwise, outputs=2)
    else:
        state = [Input(dtype=np.int64), Input(dtype=bool), *[Input(*[None] * x.rank)] * 2]
        body = g.subgraph(state, lambda _, going, a, b: [going, b, mixed(a), a])
        turns = g.between(1, 3) if g.chance(0.3) else g.op("Gather", g.op("Shape", x), 0)
        g.op("Loop", turns, True, x, y, body=body, outputs=3)
