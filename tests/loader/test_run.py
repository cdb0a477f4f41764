"""DavinciModel.run: what it accepts, what it refuses, and new shapes."""

import array
import threading
import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ge.ops
from ge.errors import ArgumentError, GeError, ModelError, ShapeError, Status
from ge.loader.testing import Tensor, tensor_desc
from ge.model.shapes import Instruction, Opcode, Reg
from ge.model.tasks import KernelType
from ge.rt import open_driver
from tests.loader.support import Bench, Builder, chain, ints

X = ints([[1, 2, 3], [4, 5, 6]])


class HasArray:
    def __array__(self, dtype=None, copy=None):
        return X


def unaligned(values):
    memory = np.zeros(values.nbytes + 1, np.uint8)
    view = memory[1:].view(values.dtype).reshape(values.shape)
    view[...] = values
    return view


def identity(dtype, shape=(1,)):
    builder = Builder()
    builder.output("y", builder.input("x", shape, dtype))
    return builder


@pytest.mark.parametrize(
    "value",
    [
        X,
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X[::-1].copy()[::-1],
        X.astype(">i4"),
        unaligned(X),
        np.frombuffer(X.tobytes(), np.int32).reshape(2, 3),
        X.view(np.recarray),
        X.tolist(),
        HasArray(),
        memoryview(array.array("i", X.ravel())).cast("B").cast("i", (2, 3)),
    ],
)
def test_forms_of_input(any_bench, value):
    model = any_bench.load(chain((2, 3)))
    result = model.run(types.MappingProxyType({"x": value}))["y"]
    assert (type(result), result.dtype) == (np.ndarray, np.int32)
    assert np.array_equal(result, X + 111)
    assert np.array_equal(np.asarray(value), [[1, 2, 3], [4, 5, 6]])


@pytest.mark.parametrize("value", [7, np.int32(7), ints(7), np.array(7, ">i4")])
def test_scalars(bench, value):
    result = bench.load(chain(())).run({"x": value})["y"]
    assert (result.shape, result) == ((), 118)


@pytest.mark.parametrize(
    ("dtype", "value", "accepted"),
    [
        ("float32", [1], True),
        ("float32", [float("inf")], True),
        ("float32", [1e300], False),
        ("float16", [70000], False),
        ("int64", [True], True),
        ("int64", [1.0], False),
        ("int64", [1 << 63], False),
        ("int64", [1 << 70], False),
        ("uint64", [1 << 63], True),
        ("uint8", [255], True),
        ("uint8", [-1], False),
        ("uint8", b"\7", True),
        ("bool", [1], False),
        ("float64", [1j], False),
        ("int32", ["1"], False),
        ("int32", [None], False),
    ],
)
def test_python_values_convert_only_without_loss(bench, dtype, value, accepted):
    model = bench.load(identity(dtype))
    if accepted:
        assert model.run({"x": value})["y"].tolist() == list(value)
    else:
        with pytest.raises(ArgumentError, match='input "x"'):
            model.run({"x": value})


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ([X], "must be a mapping"),
        (None, "must be a mapping"),
        ({}, 'input "x" is missing'),
        ({"z": X}, 'input "x" is missing; the model has no input "z"'),
        ({"x": X, 3: X}, 'no input "3"'),
        ({"x": X[0]}, r"expected shape \(n, 3\), but got \(3,\): rank 1, not 2"),
        ({"x": X.T}, r"expected shape \(n, 3\), but got \(3, 2\)"),
        ({"x": X.astype(np.int64)}, "expected dtype int32, but got int64"),
        ({"x": np.float64(1)}, "expected dtype int32, but got float64"),
        ({"x": None}, "but got NoneType"),
        ({"x": "text"}, "but got str"),
        ({"x": [[1], [2, 3]]}, "cannot be read as an array"),
    ],
)
def test_bad_inputs_are_named(bench, inputs, cause):
    model = bench.load(chain(("n", 3)))
    with pytest.raises(GeError, match=cause) as caught:
        model.run(inputs)
    assert caught.value.status == Status.PARAM_INVALID
    assert np.array_equal(model.run({"x": X})["y"], X + 111)


def test_results_are_fresh(any_bench):
    model = any_bench.load(chain((2, 3)))
    first, second = model.run({"x": X})["y"], model.run({"x": -X})["y"]
    model.release()
    assert np.array_equal(first, X + 111)
    assert np.array_equal(second, 111 - X)
    assert first.flags.owndata


def two_outputs():
    builder = Builder()
    first = builder.add(builder.input("x", (2, 3), "int32"), 1)
    builder.output("a", first)
    builder.output("b", builder.add(first, 10))
    return builder


def test_out(any_bench):
    model, b = any_bench.load(two_outputs()), np.zeros_like(X)
    result = model.run({"x": X}, out={"b": b})
    assert list(result) == ["a", "b"]
    assert result["b"] is b
    assert np.array_equal(result["a"], X + 1)
    assert np.array_equal(b, X + 11)


def test_bad_out(bench):
    model, x = bench.load(two_outputs()), X.copy()
    shared, read_only = np.zeros(9, np.int32), np.broadcast_to(X.copy(), X.shape)
    for out, cause in [
        ([x], "must be a mapping"),
        ({"c": x}, "no such output"),
        ({"a": x.tolist()}, "must hold a NumPy array"),
        ({"a": x.astype(">i4")}, "must have dtype int32"),
        ({"a": x.reshape(3, 2)}, r"must have shape \(2, 3\)"),
        ({"a": np.asfortranarray(x)}, "C-contiguous"),
        ({"a": read_only}, "writable"),
        ({"a": unaligned(x)}, "aligned"),
        ({"b": x}, 'overlaps that of input "x"'),
        ({"a": shared[:6].reshape(2, 3), "b": shared[3:].reshape(2, 3)}, 'of output "a"'),
    ]:
        with pytest.raises(GeError, match=cause):
            model.run({"x": x}, out=out)
    assert np.array_equal(x, X)


def test_aliased_outputs_are_copies(any_bench):
    builder = Builder()
    x = builder.input("x", (2, 3), "int32")
    y = builder.add(x, 1)
    outputs = [("in", x), ("y", y), ("again", y), ("const", builder.const(-X)), ("y", y)]
    for name, tensor in outputs:
        builder.output(name, tensor)
    result = any_bench.load(builder).run({"x": X})
    assert {name: value.tolist() for name, value in result.items()} == {
        "in": X.tolist(),
        "y": (X + 1).tolist(),
        "again": (X + 1).tolist(),
        "const": (-X).tolist(),
    }
    assert not np.shares_memory(result["in"], X)
    assert not np.shares_memory(result["y"], result["again"])


def test_slots_at_inner_offsets_need_no_tail(bench):
    builder = Builder(zero_copy_memory_size=1024)
    middle = builder.ints(2)
    x, y = builder.input("x", [4], "int32"), builder.ints(4)
    half = tensor_desc([2], "int32")
    builder.add(Tensor(half, x.offset + 8), 10, middle)
    builder.add(middle, 10, Tensor(half, y.offset))
    builder.add(Tensor(half, x.offset), 1, Tensor(half, y.offset + 8))
    builder.output("y", y)
    model = bench.load(builder)
    assert model.run({"x": [1, 2, 3, 4]})["y"].tolist() == [23, 24, 2, 3]
    assert model.layout.needed == 512


def test_an_operand_that_straddles_an_output_makes_it_a_copy(bench):
    builder = Builder()
    x, y = builder.input("x", [4], "int32"), builder.ints(2)
    builder.add(x, 1, Tensor(x.desc, y.offset))
    builder.output("y", y)
    guarded = np.zeros(4, np.int32)
    bench.load(builder).run({"x": [1, 2, 3, 4]}, out={"y": guarded[:2]})
    assert guarded.tolist() == [2, 3, 0, 0]


UNSOUND = {
    "writes to a model input": lambda b, x: b.add(b.ints(6), 1, Tensor(x.desc, x.offset + 20)),
    "not aligned": lambda b, x: b.add(Tensor(x.desc, 66), 1),
    "outside the 1024 bytes of the feature map": lambda b, x: b.add(Tensor(x.desc, 1004), 1),
    "offset -4": lambda b, x: b.add(Tensor(x.desc, -4), 1),
    "outside the 8 bytes of the weights": lambda b, x: b.add(
        Tensor(x.desc, b.const(ints([1, 2])).offset, True), 1
    ),
    "touches 28 bytes of operand 1": lambda b, x: b.add(x, 1, params=[1, 4]),
    "touches 24 bytes of operand 1": lambda b, x: b.add(x, 1, b.ints(5)),
    r"shape \(-1,\)": lambda b, x: b.add(Tensor(tensor_desc([-1], "int32"), 64), 1, b.ints(1)),
    "too large": lambda b, x: b.add(x, 1, Tensor(tensor_desc([1 << 40] * 2, "int32"), 64)),
    "nor a register": lambda b, x: b.add(Tensor(x.desc, Reg(5)), 1),
    "nor a register of": lambda b, x: b.add(x, "one"),
    "L1 memory": lambda b, x: b.add(x, 1, _input_memory_type=[0x10000]),
    "1 inputs, but 0 input offsets": lambda b, x: (b.add(x, 1), b.ops[-1].input_offsets.clear()),
    "13 is unlucky": lambda b, x: b.add(b.ints(13), 1),
}


@pytest.mark.parametrize("cause", UNSOUND)
def test_unsound_operands_fail_the_load(bench, cause):
    builder = Builder()
    UNSOUND[cause](builder, builder.input("x", [6], "int32"))
    with pytest.raises(GeError, match=cause) as caught:
        bench.load(builder)
    assert 'node "add_' in str(caught.value)
    assert caught.value.status == Status.PARAM_INVALID


def test_a_failing_kernel_is_named(any_bench):
    model = any_bench.load(chain())
    with pytest.raises(GeError, match="found 666 at 5") as caught:
        model.run({"x": ints([0, 0, 0, 0, 0, 665])})
    assert caught.value.where == 'node "plus10" (add)'
    assert model.run({"x": ints(range(6))})["y"].tolist() == list(range(111, 117))


def test_threads_take_turns(bench):
    model, wrong = bench.load(chain(["n"])), []

    def work(length):
        x = ints(range(length))
        wrong.extend(1 for _ in range(200) if not np.array_equal(model.run({"x": x})["y"], x + 111))

    threads = [threading.Thread(target=work, args=(length,)) for length in (3, 50, 400)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong


# New shapes


def test_shapes_change_freely(any_bench):
    model = any_bench.load(chain(("rows", "columns")))
    for shape in [(2, 3), (0, 5), (40, 41), (1, 1), (3, 2), (2, 3), (0, 0)]:
        x = np.full(shape, -7, np.int32)
        assert np.array_equal(model.run({"x": x})["y"], x + 111)


def test_shared_symbols_guards_and_failed_rebinds(bench):
    builder = Builder()
    n = builder.symbol("n")
    builder.guard(builder.compute(Opcode.ADD, n, -2), "n must be at least 2")
    builder.input("a", [1, n], "int32")
    builder.output("y", builder.add(builder.input("b", [n], "int32"), n))
    model = bench.load(builder)

    def run(a, b):
        return model.run({"a": np.zeros((1, a), np.int32), "b": np.zeros(b, np.int32)})["y"]

    for a, b, cause in [
        (3, 4, 'n is 4 here, but 3 in dim 1 of input "a"'),
        (1, 1, r"n must be at least 2 \(with n = 1\)"),
        (1, 1, "at least 2"),
        (13, 13, "13 is unlucky"),
    ]:
        with pytest.raises(ShapeError, match=cause):
            run(a, b)
    assert run(5, 5).tolist() == [5] * 5
    with pytest.raises(ShapeError):
        run(9, 5)
    assert run(5, 5).tolist() == [5] * 5


def test_the_feature_map_grows_and_is_given_back(bench):
    def held():
        return bench.driver.live_counts()["bytes"]

    model = bench.load(chain(["n"]))
    before = held()
    model.run({"x": np.zeros(3 << 20, np.int32)})
    assert held() - before >= 48 << 20
    model.run({"x": np.zeros(8, np.int32)})
    assert held() - before < 1 << 20


def test_out_of_memory_is_survived(bench):
    model = bench.load(chain(["n"]))
    model.run({"x": [1]})
    bench.callback(bench.driver.set_option, "max_memory", bench.driver.get_option("max_memory"))
    bench.driver.set_option("max_memory", bench.driver.live_counts()["bytes"] + (1 << 16))
    with pytest.raises(GeError, match=r"out of memory.*n = 100000") as caught:
        model.run({"x": np.zeros(100_000, np.int32)})
    assert caught.value.status == Status.ACL_ERROR_GE_MEMORY_ALLOCATION
    with pytest.raises(GeError, match="out of memory"):
        model.run({"x": np.broadcast_to(ints(0), 1 << 50)})
    assert model.run({"x": [1]})["y"].tolist() == [112]


ARITHMETIC = {
    Opcode.ADD: lambda a, b: a + b,
    Opcode.MUL: lambda a, b: a * b,
    Opcode.FLOOR_DIV: lambda a, b: a // b if b else 0,
    Opcode.MIN: min,
    Opcode.MAX: max,
}
numbers = st.integers(-9, 9) | st.sampled_from([-(1 << 63), (1 << 63) - 1, 1 << 32])


@settings(deadline=None, max_examples=200)
@given(st.sampled_from(list(ARITHMETIC)), numbers, numbers)
def test_the_shape_program_is_exact_or_says_so(opcode, a, b):
    builder = Builder()
    reg, expected = builder.compute(opcode, a, b), ARITHMETIC[opcode](a, b)
    with Bench(open_driver()) as bench:
        if -(1 << 63) <= expected < 1 << 63:
            assert bench.load(builder).layout.sizes.value(reg) == expected
        else:
            with pytest.raises(ShapeError, match="overflow"):
                bench.load(builder)


@pytest.mark.parametrize("instruction", [(2, 0, 99), (2, -1, 0), (7, 0, 0), (1, 1), (0, 1 << 63)])
def test_malformed_shape_programs(bench, instruction):
    builder = chain(["n"])
    builder.model.shapes.instructions.append(Instruction(*instruction))
    with pytest.raises(ModelError, match="shape program"):
        bench.load(builder)


# Python kernels


def python_model(bench, monkeypatch, function, kernel_type=KernelType.AI_CPU):
    def reference_kernel(op_type, attrs):
        return lambda inputs: function(inputs, **attrs)

    monkeypatch.setattr(ge.ops, "reference_kernel", reference_kernel)
    builder = Builder()
    n = builder.symbol("n")
    x, y = builder.input("x", [n], "int32"), builder.ints(n)
    kernel = builder.python("Mine", [x, builder.const(ints(2))], [y], name="mine", sizes=[n, 1])
    kernel.context.kernel_type = kernel_type
    builder.ops[-1].absent_inputs = [1]
    builder.output("y", y)
    return bench.load(builder)


def test_a_python_kernel_sees_ports_and_current_sizes(bench, monkeypatch):
    def scale(inputs, sizes):
        x, absent, factor = inputs
        assert absent is None
        assert not x.flags.writeable
        return [x * factor + sizes[0]]

    model = python_model(bench, monkeypatch, scale)
    assert [model.run({"x": ints(x)})["y"].tolist() for x in ([1, 2], [], [1])] == [[4, 6], [], [3]]


def test_a_custom_op_may_keep_its_inputs(bench, monkeypatch):
    kept = []

    def keep(inputs, sizes):
        kept.append(inputs[0])
        return inputs[:1]

    model, x = python_model(bench, monkeypatch, keep, KernelType.CUST_AI_CPU), ints([1, 2])
    model.run({"x": x})
    x[:] = 0
    assert kept[0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("function", "cause", "original"),
    [
        (lambda inputs, sizes: [inputs[0][9]], "IndexError: index 9", IndexError),
        (lambda inputs, sizes: [], "0 results for 1 outputs", ShapeError),
        (lambda inputs, sizes: [inputs[0] * 1.0], r"is float64 \(2,\), but", ShapeError),
        (lambda inputs, sizes: [inputs[2]], r"is int32 \(\), but", ShapeError),
    ],
)
def test_a_python_kernel_that_fails(bench, monkeypatch, function, cause, original):
    with pytest.raises(GeError, match=cause) as caught:
        python_model(bench, monkeypatch, function).run({"x": [1, 2]})
    assert caught.value.where == 'node "mine" (Mine)'
    assert type(caught.value.__cause__) is original


def test_an_interrupt_stays_an_interrupt(bench, monkeypatch):
    def interrupted(inputs, sizes):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        python_model(bench, monkeypatch, interrupted).run({"x": [1]})


def test_a_kernel_cannot_run_its_own_instance(bench, monkeypatch):
    model = python_model(bench, monkeypatch, lambda inputs, sizes: model.run({"x": [1]}))
    with pytest.raises(ArgumentError, match="within its own run"):
        model.run({"x": [1]})
