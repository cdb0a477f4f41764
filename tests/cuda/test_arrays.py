"""Arrays on a card, in and out by DLPack."""

import ctypes
import pickle
import sys

import numpy as np
import pytest

import ge
from ge.errors import ArgumentError, ShapeError, UnsupportedError
from ge_native.cuda.arrays import upload
from tests.cuda.plans import Builder, longs, rolls

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Record(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def record_in(capsule):
    return Record.from_address(_pointer_in(capsule, b"dltensor"))


def address_of(array):
    capsule = array.__dlpack__()
    return record_in(capsule).data


class Foreign:
    """Another library's array, which has nothing but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Altered(Foreign):
    """One from before DLPack had versions, whose record has these fields changed."""

    def __init__(self, array, **fields):
        self.array, self.fields = array, fields

    def __dlpack__(self, stream=None):
        capsule = self.array.__dlpack__()
        for name, value in self.fields.items():
            setattr(record_in(capsule), name, value)
        return capsule


def dims(*values):
    return (ctypes.c_int64 * len(values))(*values)


def on_card(values):
    return upload(longs(values), 0)


@pytest.fixture
def model(card, plans):
    return card.load(rolls("n", count=1))


@pytest.mark.parametrize("wrap", [lambda array: array, Foreign, Altered])
def test_device_inputs_give_device_outputs(model, wrap):
    results = [model.run({"x": wrap(on_card([run, 7, 8]))})["y"] for run in range(4)]
    model.release()
    assert [np.asarray(y).tolist() for y in results] == [[8, run, 7] for run in range(4)]
    y = results[0]
    assert (type(y), y.shape, y.dtype) == (ge.DeviceArray, (3,), np.int64)
    assert (y.__dlpack_device__(), repr(y)) == ((2, 0), "<ge.DeviceArray int64[3] on cuda:0>")


def test_one_device_input_is_enough(card, plans):
    builder = Builder()
    joined = builder.apply("join", builder.longs("a", 1), builder.longs("b", 1), shape=(2,))
    builder.output("y", joined)
    model = card.load(builder)
    assert model.run({"a": [1], "b": on_card([2])})["y"].numpy().tolist() == [1, 2]
    assert type(model.run({"a": [1], "b": [2]})["y"]) is np.ndarray


def test_out_may_be_on_either_side(model):
    device, host = on_card([0, 0]), longs([0, 0])
    wrapped = Foreign(device)
    assert model.run({"x": [1, 2]}, {"y": wrapped})["y"] is wrapped
    assert model.run({"x": device}, {"y": host})["y"] is host
    assert (device.numpy().tolist(), host.tolist()) == ([2, 1], [1, 2])


def test_offsets_and_empty_arrays(model):
    tail = Altered(on_card([1, 2, 3]), byte_offset=8, shape=dims(2), strides=None)
    assert model.run({"x": tail})["y"].numpy().tolist() == [3, 2]
    assert model.run({"x": Altered(on_card([]), data=0)})["y"].numpy().shape == (0,)


def test_wrong_arrays_are_refused(model):
    class Unwilling(Foreign):
        def __dlpack__(self, **options):
            raise BufferError("it requires a gradient")

    class Elsewhere(Foreign):
        def __dlpack_device__(self):
            return 2, 1

    x, floats = on_card([1, 2, 3, 4]), upload(np.zeros(4, np.float16), 0)
    for value, text in [
        (floats, "expected dtype int64, but got float16"),
        (Foreign(floats), "expected dtype int64, but got float16"),
        (Altered(x, shape=dims(2), strides=dims(2)), "C-contiguous"),
        (Altered(x, data=0), "no memory"),
        (Elsewhere(x), "on cuda:1, but the model is on cuda:0"),
        (Unwilling(x), "requires a gradient"),
    ]:
        with pytest.raises(ArgumentError, match=f'(?s)input "x".*{text}'):
            model.run({"x": value})
        with pytest.raises(ArgumentError, match=f'(?s)output "y".*{text}'):
            model.run({"x": x}, {"y": value})
    with pytest.raises(ShapeError, match=r"but got \(1, 1\)"):
        model.run({"x": Foreign(on_card([[1]]))})
    with pytest.raises(ShapeError, match=r"must have shape \(4,\)"):
        model.run({"x": x}, {"y": on_card([1])})
    with pytest.raises(ArgumentError, match="overlaps"):
        model.run({"x": x}, {"y": Foreign(x)})
    assert model.run({"x": x})["y"].numpy().tolist() == [4, 1, 2, 3]


def test_a_run_follows_the_work_queued_on_its_input(model, cuda):
    x = on_card([0, 0])
    address = address_of(x)  # which shares it with the default stream
    with cuda.current():
        cuda.call("cuMemsetD8Async", address, 0xFF, 8, 0)
    assert model.run({"x": x})["y"].numpy().tolist() == [0, -1]


def test_a_run_follows_the_stream_that_the_c_protocol_names(model, cuda):
    api, out = ctypes.pythonapi, ctypes.POINTER(ctypes.c_void_p)

    @ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, out)
    def export(value, result):
        capsule = value.array.__dlpack__(max_version=(1, 0))
        result[0] = _pointer_in(capsule, b"dltensor_versioned")
        return api.PyCapsule_SetName(ctypes.py_object(capsule), b"used")

    @ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int32, ctypes.c_int32, out)
    def current_stream(device_type, number, result):
        result[0] = stream
        return 0

    table = (ctypes.c_void_p * 7)(1)
    table[3], table[6] = (ctypes.cast(f, ctypes.c_void_p) for f in (export, current_stream))
    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
        ("PyCapsule_New", api)
    )

    class Quick:
        __dlpack_c_exchange_api__ = new_capsule(table, b"dlpack_exchange_api", None)
        array = on_card([0, 0])

    references = sys.getrefcount(Quick.array)
    with cuda.current():
        stream = cuda.ask("cuStreamCreate", 1)
        cuda.call("cuMemsetD8Async", address_of(Quick.array), 0xFF, 8, stream)
        y = model.run({"x": Quick()})["y"]
        cuda.call("cuStreamDestroy_v2", stream)
    left = sys.getrefcount(Quick.array)
    assert (y.numpy().tolist(), left) == ([0, -1], references)


@pytest.mark.parametrize("own_stream", [False, True])
def test_memory_is_reused_only_after_its_consumer(model, cuda, own_stream):
    x, kept = on_card([1, 2]), on_card([0, 0])
    y = model.run({"x": x})["y"]
    with cuda.current():
        stream = cuda.ask("cuStreamCreate", 1) if own_stream else 1
        capsule = y.__dlpack__(stream=stream)
        address = record_in(capsule).data
        cuda.call("cuMemcpyAsync", address_of(kept), address, 16, stream)
        del y, capsule
        later = model.run({"x": [5, 6]}, {"y": on_card([0, 0])})["y"]
        cuda.call("cuStreamSynchronize", stream)
    assert address_of(later) == address
    assert kept.numpy().tolist() == [2, 1]


def test_a_steady_loop_allocates_nothing(model, mock):
    x = on_card([1, 2])
    for run in range(10):
        if run == 3:
            before = mock.mockCalls(b"cuMemAlloc_v2")
        x = model.run({"x": Foreign(x)})["y"]
    assert (mock.mockCalls(b"cuMemAlloc_v2"), x.numpy().tolist()) == (before, [1, 2])


def test_ways_out_of_a_device_array(card):
    array = on_card([[1, 2], [3, 4]])
    capsule = array.__dlpack__(copy=True)
    record = record_in(capsule)
    assert (record.shape[:2], record.strides[:2], record.dtype) == ([2, 2], [2, 1], 0x1_40_00)
    assert record.data != address_of(array)
    assert np.from_dlpack(array, device="cpu").tolist() == [[1, 2], [3, 4]]
    assert np.asarray(array, np.float32).dtype == np.float32
    with pytest.raises(BufferError):
        array.__dlpack__(dl_device=(2, 1))
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(array, copy=False)
    with pytest.raises(UnsupportedError, match="pickle"):
        pickle.dumps(array)
    with pytest.raises(TypeError):
        ge.DeviceArray()


def test_host_arrays_pass_by_dlpack_on_any_device(model):
    x = ge.op.Data(shape=("n",), dtype="int64", name="x")
    with ge.compile(ge.Graph(outputs={"y": ge.op.Neg(x)})) as on_cpu:
        for runner, expected in ((model, [2, 1]), (on_cpu, [-1, -2])):
            y = Foreign(longs([0, 0]))
            assert runner.run({"x": Foreign(longs([1, 2]))}, {"y": y})["y"] is y
            assert y.array.tolist() == expected
        assert on_cpu.run({"x": on_card([3])})["y"].tolist() == [-3]
        with pytest.raises(ArgumentError, match="DLPack"):
            on_cpu.run({"x": [3]}, {"y": on_card([3])})


def test_pytorch_shares_the_card(model, cuda):
    if cuda.is_mock:
        pytest.skip("PyTorch cannot use the mock")
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            for run in range(4):
                x, out = torch.zeros(2, 5, dtype=torch.int64, device="cuda")
                torch.cuda._sleep(2_000_000)
                x += torch.arange(5, device="cuda") + run
                for given in (x, Foreign(x)):
                    y = torch.from_dlpack(model.run({"x": given})["y"])
                    assert y.tolist() == x.roll(1).tolist(), (stream, run, given)
                model.run({"x": x}, {"y": out})
                assert out.tolist() == y.tolist()
    with pytest.raises(ArgumentError, match="C-contiguous"):
        model.run({"x": x[::2]})
    assert model.run({"x": torch.tensor([1, 2])})["y"].tolist() == [2, 1]
