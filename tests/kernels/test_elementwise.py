import itertools

import numpy as np
import pytest

from ge.dtypes import DataType, from_numpy
from ge_native.kernels import Activation, ElementOp
from tests.kernels.harness import activate, erf, launch, normal, run

pytestmark = pytest.mark.usefixtures("isa")

FLOAT, HALF, INT64 = DataType.FLOAT, DataType.FLOAT16, DataType.INT64
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-42, 0.5, 1.5, 2.5, -0.5, 88.7, 3e38, -3e38]
SWEEP = np.concatenate(
    [SPECIAL, np.linspace(-110, 110, 4001), np.linspace(-7, 7, 20001), np.logspace(-37, 38, 2001)]
).astype(np.float32)
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.int64]
NUMBERS = [np.float32, *INTEGERS]


def apply(op, inputs, dtype):
    program = [[ElementOp.INPUT, from_numpy(x.dtype), i, 0, 0] for i, x in enumerate(inputs)]
    program.append([op, from_numpy(np.dtype(dtype)), 0, 1, 2])
    shape = np.broadcast_shapes(*(x.shape for x in inputs))
    return run("elementwise", inputs, shape, [*itertools.chain(*program)], dtype)


def samples(dtype):
    if dtype == np.float32:
        return np.array([*SPECIAL, 2, -7, 3], dtype)
    if dtype == np.bool_:
        return np.array([0, 1, 2, 128], np.uint8).view(dtype)
    limits = np.iinfo(dtype)
    return np.array([0, 1, -1, 2, -7, 100, limits.min, limits.max]).astype(dtype)


@pytest.mark.parametrize(
    ("op", "function"),
    [
        (ElementOp.SQRT, np.sqrt),
        (ElementOp.RECIPROCAL, np.reciprocal),
        (ElementOp.EXP, np.exp),
        (ElementOp.LOG, np.log),
        (ElementOp.ERF, erf),
        (ElementOp.SIN, np.sin),
        (ElementOp.COS, np.cos),
        (ElementOp.ASIN, np.arcsin),
        (ElementOp.ACOS, np.arccos),
        (ElementOp.ATAN, np.arctan),
        (ElementOp.FLOOR, np.floor),
        (ElementOp.CEIL, np.ceil),
        (ElementOp.ROUND, np.round),
    ],
)
def test_functions_are_within_two_ulp(op, function):
    expected = function(SWEEP.astype(float)).astype(np.float32)
    np.testing.assert_allclose(apply(op, [SWEEP], np.float32), expected, rtol=2**-22, atol=3e-45)


@pytest.mark.parametrize("kind", Activation)
def test_activations(kind):
    program = [ElementOp.INPUT, FLOAT, 0, 0, 0]
    program += [ElementOp.CONST, FLOAT, 0.25, 0, 0, ElementOp.CONST, FLOAT, 0.5, 0, 0]
    program += [ElementOp.ACTIVATION, FLOAT, 0, 1, kind]
    y = run("elementwise", [SWEEP], SWEEP.shape, program)
    floor = 3e-7 if kind in (Activation.GELU, Activation.GELU_TANH) else 1e-36
    np.testing.assert_allclose(y, activate(SWEEP.astype(float), kind, 0.25, 0.5), 4e-7, floor)


@pytest.mark.parametrize(
    ("op", "function", "dtypes"),
    [
        (ElementOp.ADD, np.add, NUMBERS),
        (ElementOp.SUB, np.subtract, NUMBERS),
        (ElementOp.MUL, np.multiply, NUMBERS),
        (ElementOp.DIV, np.divide, [np.float32]),
        (ElementOp.MIN, np.minimum, NUMBERS),
        (ElementOp.MAX, np.maximum, NUMBERS),
        (ElementOp.NEG, np.negative, NUMBERS),
        (ElementOp.ABS, np.abs, NUMBERS),
        (ElementOp.EQUAL, np.equal, [*NUMBERS, np.bool_]),
        (ElementOp.LESS, np.less, NUMBERS),
        (ElementOp.LESS_EQUAL, np.less_equal, NUMBERS),
        (ElementOp.AND, np.logical_and, [np.bool_]),
        (ElementOp.OR, np.logical_or, [np.bool_]),
        (ElementOp.XOR, np.logical_xor, [np.bool_]),
        (ElementOp.NOT, np.logical_not, [np.bool_]),
        (ElementOp.AND, np.bitwise_and, INTEGERS),
        (ElementOp.OR, np.bitwise_or, INTEGERS),
        (ElementOp.XOR, np.bitwise_xor, INTEGERS),
        (ElementOp.NOT, np.invert, INTEGERS),
        (ElementOp.SIGN, np.sign, NUMBERS),
        (ElementOp.IS_NAN, np.isnan, [np.float32]),
    ],
)
def test_exact_ops(op, function, dtypes):
    for dtype in dtypes:
        inputs = [samples(dtype), samples(dtype)[:, None]][: function.nin]
        expected = function(*inputs)
        np.testing.assert_array_equal(apply(op, inputs, expected.dtype), expected)


@pytest.mark.parametrize("exponents", [[2], [3], [0.5], [[2], [-1.5]]])
def test_pow(exponents):
    x, power = samples(np.float32), np.array(exponents, np.float32)
    expected = np.float_power(x, np.broadcast_to(power, (2, len(x))).copy()).astype(np.float32)
    y = apply(ElementOp.POW, [np.stack([x, x]), power], np.float32)
    np.testing.assert_allclose(y, expected, rtol=2**-22)


def test_pow_is_within_an_ulp_everywhere():
    x = np.append(SWEEP[::7], np.float32([*SPECIAL, 1, -1, 1 + 2**-23, 1 - 2**-24]))
    whole = [1, -1, 2, 3, 4, -3, 2**20 - 1, 2**24, -1e9]
    powers = np.float32([*SPECIAL, *whole, 0.3, -0.75, 17.1])[:, None]
    y, expected = apply(ElementOp.POW, [x, powers], np.float32), np.float_power(x, powers)
    np.testing.assert_allclose(y, expected.astype(np.float32), rtol=2**-23, atol=2e-45)
    numbers = ~np.isnan(y)
    np.testing.assert_array_equal(np.signbit(y[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("exponent", [2, 3])
def test_a_power_does_not_depend_on_the_shapes(exponent):
    x = np.random.default_rng(0).standard_normal(4000, np.float32)
    wanted = apply(ElementOp.POW, [x, np.array(exponent, np.float32)], np.float32)
    for rows in 2, 1000, 4000:
        operands = [x.reshape(rows, -1), np.full((rows, 1), exponent, np.float32)]
        np.testing.assert_array_equal(apply(ElementOp.POW, operands, np.float32).ravel(), wanted)


def test_pow_is_exact_where_the_result_is_a_float():
    x, powers = np.float32([1, -2, 3, 10, -0.5]), np.arange(11, dtype=np.float32)[:, None]
    np.testing.assert_array_equal(
        apply(ElementOp.POW, [x, powers], np.float32), np.float_power(x, powers)
    )


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_division_truncates_and_never_traps(dtype):
    lowest = np.iinfo(dtype).min
    a, b = np.array([[7, -7, 7, 5, lowest, 9], [2, 2, -2, 0, -1, -1]], dtype)
    assert apply(ElementOp.DIV, [a, b], dtype).tolist() == [3, -3, -3, 0, lowest, -9]


@pytest.mark.parametrize("dtype", INTEGERS[:4])
def test_narrow_integer_division_is_exact(rng, dtype):
    a = np.append(samples(dtype), rng.integers(1 << 16, size=999).astype(dtype))
    b = a[:40, None]
    quotients = np.where(b == 0, 0, a / b).astype(int)
    np.testing.assert_array_equal(apply(ElementOp.DIV, [a, b], dtype), quotients.astype(dtype))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_shifts_by_any_count(dtype):
    a, counts = samples(dtype)[:, None], np.append(samples(dtype), np.arange(70, dtype=dtype))
    np.testing.assert_array_equal(apply(ElementOp.SHIFT_LEFT, [a, counts], dtype), a << counts)
    np.testing.assert_array_equal(apply(ElementOp.SHIFT_RIGHT, [a, counts], dtype), a >> counts)


def test_the_remainder_of_floats_is_exact(rng):
    divisors = normal(rng, 2000)
    multiples = divisors * np.float32(np.rint(np.logspace(0, 8.4, 2000)))
    for a, b in [(multiples, divisors), (SWEEP[::9], samples(np.float32)[:, None])]:
        y, expected = apply(ElementOp.MOD, [a, b], np.float32), np.fmod(a, b)
        np.testing.assert_array_equal(y, expected)
        assert (np.signbit(y) == np.signbit(expected))[~np.isnan(y)].all()


@pytest.mark.parametrize("target", [*NUMBERS, np.bool_])
def test_cast_and_select(rng, target):
    floats = np.array([0, -0.9, 2.7, -2.7, 1e9], np.float32)
    for x in [floats, *map(samples, [*INTEGERS, np.bool_])]:
        wraps = x is floats and target in INTEGERS
        expected = (x.astype(int) if wraps else x).astype(target)
        np.testing.assert_array_equal(apply(ElementOp.CAST, [x], target), expected)
    inputs = [
        rng.random((9, 70)) < 0.5,
        rng.integers(3, size=70).astype(target),
        np.ones(1, target),
    ]
    np.testing.assert_array_equal(apply(ElementOp.SELECT, inputs, target), np.where(*inputs))


def test_casts_between_float32_and_float16_are_exact():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)[:-3]
    floats = apply(ElementOp.CAST, [halves], np.float32)
    np.testing.assert_array_equal(floats, halves.astype(np.float32))
    ties = np.append((floats[:-1] + floats[1:]) / 2, np.float32(65520))
    x = np.concatenate(
        [floats, ties, np.nextafter(ties, 0 * ties), np.nextafter(ties, 2 * ties), SWEEP]
    )
    y, numbers = apply(ElementOp.CAST, [x], np.float16), ~np.isnan(x)
    np.testing.assert_array_equal(np.isnan(y), ~numbers)
    assert y[numbers].tobytes() == x[numbers].astype(np.float16).tobytes()


@pytest.mark.parametrize("count", [5, 77, 1300])
def test_a_chain_rounds_through_float16(rng, count):
    """The first product is read twice, and so is stored. The second stays in registers."""
    x = (normal(rng, count) * 20).astype(np.float16)
    steps = [("INPUT", HALF, 0, 0), ("CAST", FLOAT, 0, 0), ("MUL", FLOAT, 1, 1)]
    steps += [("CAST", HALF, 2, 0), ("CAST", FLOAT, 3, 0), ("CAST", FLOAT, 3, 0)]
    steps += [("MUL", FLOAT, 5, 1), ("CAST", HALF, 6, 0), ("CAST", FLOAT, 7, 0)]
    steps += [("FLOOR", FLOAT, 8, 0), ("SUB", FLOAT, 9, 4), ("CAST", HALF, 10, 0)]
    program = [n for name, *rest in steps for n in (ElementOp[name], *rest, 0)]
    y = run("elementwise", [x], x.shape, program, np.float16)
    np.testing.assert_array_equal(y, np.floor(x * x * x) - x * x)


def test_float16_is_copied_bit_for_bit():
    bits = np.arange(0x7BF0, 0x7C31, dtype=np.uint16)
    y = apply(ElementOp.CAST, [bits.view(np.float16)], np.float16)
    np.testing.assert_array_equal(y.view(np.uint16), bits)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
@pytest.mark.parametrize("row", [3, 255, 511, 512, 2049])
def test_narrow_integers_broadcast_over_long_chunks(rng, dtype, row):
    x = rng.integers(999, size=(2, 6000 // row, row)).astype(dtype)
    for other in x[0, 0], x[:, :1], x[..., :1], x[:1, :1, :1]:
        np.testing.assert_array_equal(apply(ElementOp.SUB, [x, other.copy()], dtype), x - other)


def test_a_cast_to_uint8_truncates_and_wraps():
    x = np.float32([0, 0.9, 1, 254.9, 255, 256, 300.5, -0.9, -1, np.nan] * 5)
    assert (
        apply(ElementOp.CAST, [x], np.uint8).tolist() == [0, 0, 1, 254, 255, 0, 44, 0, 255, 0] * 5
    )


def test_broadcasting(rng):
    for _ in range(200):
        shape = rng.choice([0, 1, 1, 2, 2, 3, 3, 5, 17], rng.integers(5)).tolist()
        shape.insert(rng.integers(len(shape) + 1), rng.choice([1, 130, 700]))
        if np.prod(shape) > 200_000:
            continue
        shapes = [np.where(rng.random(len(shape)) < 0.4, 1, shape) for _ in range(2)]
        a, b = normal(rng, *shapes[0]), normal(rng, *shapes[1][rng.integers(len(shape) + 1) :])
        np.testing.assert_array_equal(apply(ElementOp.SUB, [a, b], np.float32), a - b)


@pytest.mark.parametrize("width", [2, 3, 8, 9, 17, 100])
def test_one_value_for_each_short_row_keeps_its_bits(rng, width):
    """As floats, these integers would be signalling NaNs and a negative zero."""
    column = np.int32([0x7F800001, -(2**31), -1, *range(200)])[:, None]
    x = rng.integers(2, size=(len(column), width), dtype=np.int32)
    np.testing.assert_array_equal(apply(ElementOp.ADD, [x, column], np.int32), x + column)


def test_program_without_inputs():
    program = [ElementOp.INDEX, INT64, 0, 0, 0, ElementOp.CONST, INT64, -3, 0, 0]
    assert (run("elementwise", [], (40, 900), program, np.int64) == -3).all()
    y = run("elementwise", [], (40, 900), [*program, ElementOp.MUL, INT64, 0, 1, 0], np.int64)
    np.testing.assert_array_equal(y.ravel(), -3 * np.arange(36000))


def test_in_place(rng):
    x = normal(rng, 1237)
    expected = x * x - x
    program = [ElementOp.INPUT, FLOAT, 0, 0, 0, ElementOp.MUL, FLOAT, 0, 0, 0]
    launch("elementwise", [x], x, [*program, ElementOp.SUB, FLOAT, 1, 0, 0]).run()
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("row", [127, 128, 700, 1537])
def test_a_value_for_each_long_row(rng, row):
    x, scale = normal(rng, 3, 23, row), normal(rng, 23, 1)
    np.testing.assert_array_equal(apply(ElementOp.MUL, [x, scale], np.float32), x * scale)


@pytest.mark.parametrize(("pixels", "channels"), [(300, 3), (57, 9), (5, 130), (4, 512), (4, 513)])
def test_values_for_each_channel_of_each_image(rng, pixels, channels):
    x = normal(rng, 2, 3, pixels, channels)
    others = [normal(rng, *shape, 1, channels) for shape in [(2, 3), (2, 1), ()]]
    program = [n for i in range(4) for n in (ElementOp.INPUT, FLOAT, i, 0, 0)]
    program += [n for a, b in [(0, 1), (4, 2), (5, 3)] for n in (ElementOp.SUB, FLOAT, a, b, 0)]
    y = run("elementwise", [x, *others], x.shape, program)
    np.testing.assert_array_equal(y, x - others[0] - others[1] - others[2])


@pytest.mark.parametrize("shape", [(3, 7), (5, 200), (2, 1100)])
def test_chains_round_after_every_step(rng, shape):
    """Operands are arrays, rows, columns or constants, on either side, and may be read again."""
    binary = {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply, "DIV": np.divide}
    binary |= {"MIN": np.minimum, "MAX": np.maximum}
    unary = {"NEG": np.negative, "ABS": np.abs, "ROUND": np.rint, "FLOOR": np.floor}
    inputs = [normal(rng, *x) for x in (shape, shape, shape[1:], (shape[0], 1), ())]
    for _ in range(25):
        program = [[ElementOp.INPUT, FLOAT, i, 0, 0] for i in range(len(inputs))]
        program.append([ElementOp.CONST, FLOAT, 1.7, 0, 0])
        values = [*inputs, np.float32(1.7)]
        for name in rng.choice([*binary, *binary, *unary], rng.integers(1, 12)):
            other = rng.integers(len(values) if rng.integers(3) == 0 else len(inputs) + 1)
            args = rng.permutation([len(values) - 1, other])
            program.append([ElementOp[name], FLOAT, *args, 0])
            a, b = (values[i] for i in args)
            with np.errstate(all="ignore"):
                values.append(binary[name](a, b) if name in binary else unary[name](a))
        y = run("elementwise", inputs, shape, [*itertools.chain(*program)])
        np.testing.assert_array_equal(y, np.broadcast_to(values[-1], shape))
