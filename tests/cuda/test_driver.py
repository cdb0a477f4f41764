"""What the CUDA driver does beyond the conformance suite, through the rt* calls."""

import ctypes
import os
import textwrap
from pathlib import Path

import pytest

from ge import rt
from ge.errors import ArgumentError, DeviceError, UnsupportedError
from ge.rt import address_of, ffi
from tests.cuda.plans import Builder, Counts, rolls
from tests.loader.support import Bench, chain
from tests.rt.conftest import checked_rig, kernel_library  # noqa: F401
from tests.rt.support import (
    ROOT,
    Rig,
    build_library,
    build_program,
    fails_with,
    needs_libpython,
    run,
    run_python,
)

D2D = rt.RT_MEMCPY_DEVICE_TO_DEVICE


@pytest.fixture
def rig(cuda, kernel_library):  # noqa: F811
    with cuda.guarded():
        yield from checked_rig(cuda.driver, kernel_library)


@pytest.fixture
def filler(rig, cuda):
    """The stub of a kernel that enqueues a fill of `blocks` bytes, and the values it was given."""
    seen = []

    @ffi.callback("geKernelFn")
    def fill(context):
        target, value = ffi.cast("uint64_t *", context.args)[0:2]
        seen.append(value)
        cuda.call("cuMemsetD8Async", target, value, context.block_dim, address_of(context.stream))
        return 0

    name, size = ffi.new("char[]", b"fill"), ffi.sizeof("geKernelDef")
    kernel = ffi.new("geKernelDef *", [size, rt.GE_KERNEL_ENQUEUES, name, fill])
    image = rig.driver.binary_register(rt.GE_DEV_BINARY_MAGIC_HOST, address_of(kernel), size)
    rig.driver.function_register(image, image, "test_fill", "fill")
    yield image, seen
    rig.driver.binary_unregister(image)


def managed(rig, *words):
    address = rig.driver.malloc_managed(8 * len(words))
    rig.callback(rig.driver.free_managed, address)
    rig.write(address, *words)
    return address


@pytest.mark.parametrize("place", [managed, Rig.cells])
def test_a_kernel_that_enqueues_follows_its_args(rig, filler, place):
    (stub, seen), model, cell = filler, rig.model(), rig.cells(0)
    args = place(rig, cell, 1)
    rig.driver.kernel_launch(stub, 2, args, 16, model.streams[0])
    model.load().run(4)
    assert rig.read(cell) == [0x0101]
    rig.write(args + 8, 2)
    rig.driver.set_block_dim(model.streams[0], 0, 3)
    model.run()
    assert rig.read(cell) == [0x020202]
    assert seen == ([1, 1, 2] if place is managed else [1, 1, 1, 1, 2])


def test_a_kernel_that_enqueues_on_a_plain_stream(rig, filler):
    stream, cell = rig.stream(), rig.cells(0)
    args = ffi.new("uint64_t[]", [cell, 7])
    rig.driver.kernel_launch(filler[0], 1, address_of(args), 16, stream)
    rig.append(stream, cell, 1)
    rig.driver.stream_synchronize(stream)
    assert rig.read(cell) == [71]


def test_a_custom_op_that_enqueues_gets_a_graph_for_each_shape(card, cuda, tmp_path):
    source = Path(__file__).with_name("enqueuing.c")
    image = build_library(source, tmp_path / "op.so").read_bytes()
    builder = Builder()
    builder.model.libraries["test"] = image
    x = builder.longs("x", "n")
    copy = ctypes.cast(cuda.library.cuMemcpyAsync, ctypes.c_void_p).value
    builder.output("y", builder.apply("duplicate", x, params=[copy], _kernel_library="test"))
    model, counts = card.load(builder), Counts()
    for round_, length in enumerate((9, 2, 2, 2, 9, 9)):
        values = [round_ + i for i in range(length)]
        assert model.run({"x": values})["y"].tolist() == values
    counts.expect(eager=2, captured=2, replayed=4)
    with Bench(rt.open_driver()) as bench, pytest.raises(UnsupportedError, match="a card"):
        bench.load(builder.model)


def test_copies_and_fills_are_captured(rig):
    model, cells, counts = rig.model(), rig.cells(0, 0), Counts()
    (stream,) = model.streams
    rig.driver.memcpy_async(cells + 8, 8, cells, 8, D2D, stream)
    rig.call("rtMemsetAsync", cells, 8, 1, 1, stream)
    model.load()
    for value in (0x200, 0x300, 0x400):
        rig.write(cells, value)
        model.run()
        assert rig.read(cells, 2) == [value + 1, value]
    counts.expect(eager=1, captured=1, replayed=2)


def test_copies_may_overlap(rig):
    model, cells = rig.model(), rig.cells(1, 2, 3, 4)
    rig.driver.memcpy_async(cells + 8, 24, cells, 24, D2D, model.streams[0])
    model.load().run(2)
    assert rig.read(cells, 4) == [1, 1, 1, 2]


def test_a_host_kernel_follows_tables_of_addresses(rig):
    @ffi.callback("geKernelFn")
    def follow(context):
        table = ffi.cast("int64_t ***", context.args)[0]
        table[0][1] += 1
        table[1] = table[0] + 1
        return 0

    name = ffi.new("char[]", b"follow")
    kernel = ffi.new("geKernelDef *", [ffi.sizeof("geKernelDef"), 0, name, follow])
    rig.driver.cpu_kernel_register("test", address_of(kernel))
    rig.callback(rig.driver.cpu_kernel_unregister, "test", "follow")
    stream, data = rig.stream(), rig.cells(1, 2)
    table = rig.cells(data, 0)
    rig.driver.aicpu_kernel_launch("test", "follow", "op", rig.cells(table), 8, stream)
    rig.driver.stream_synchronize(stream)
    assert (rig.read(data, 2), rig.read(table, 2)) == ([1, 3], [data, data + 8])


def test_the_simulator_refuses_what_needs_a_card(rig, filler):
    cpu, cell = rt.open_driver(), rig.cells(0)
    stream = cpu.stream_create()
    rig.callback(cpu.stream_destroy, stream)
    with fails_with("PARAM_INVALID", "on a card"):
        cpu.memcpy_async(cell, 4, cell + 4, 4, D2D, stream)
    with fails_with("PARAM_INVALID", "on a card"):
        rig.driver.memcpy(cell, 4, cell + 4, 4, rt.RT_MEMCPY_HOST_TO_DEVICE)
    cpu.kernel_launch(filler[0], 1, 0, 0, stream)
    with fails_with("FEATURE_NOT_SUPPORT", "needs a CUDA device"):
        cpu.stream_synchronize(stream)


def test_a_model_refuses_another_devices_memory(card):
    with Bench(rt.open_driver()) as cpu:
        for bench, other in ((card, cpu), (cpu, card)):
            with pytest.raises(ArgumentError, match="memory of another device"):
                bench.load(chain(), feature_map=other.buffer(1 << 16))


def test_no_memory_says_how_much_there_is(rig):
    with fails_with("MEMORY_ALLOCATION", r"asked for, but card 0 has \d+ free"):
        rig.memory(rig.driver.memory_info()[1] + 1)
    assert rig.read(rig.cells(5)) == [5]


def test_the_threads_cuda_context_is_left_alone(card, cuda, plans):
    before = cuda.ask("cuCtxGetCurrent")
    card.load(rolls(2)).run({"x": [1, 2]})
    assert cuda.ask("cuCtxGetCurrent") == before


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_an_error(card, plans):
    model = card.load(rolls(2))
    if (child := os.fork()) == 0:
        try:
            with pytest.raises(DeviceError, match="forked child"):
                model.run({"x": [1, 2]})
            model.release()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert model.run({"x": [1, 2]})["y"].tolist() == [2, 1]


@pytest.mark.parametrize(
    ("variables", "text"),
    [
        ({"GE_CUDA_LIBRARY": "/absent/libcuda.so.1"}, "install NVIDIA's driver"),
        ({"GE_CUDA_LIBRARY": "libm.so.6"}, "it has no cuInit"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "CUDA_ERROR_NO_DEVICE"),
    ],
)
def test_no_driver_or_no_card_is_a_clear_error(cuda, variables, text):
    script = """
        import ge
        try:
            ge.rt.open_driver("cuda")
        except ge.DeviceError as error:
            print(error)
    """
    output = run_python("-c", textwrap.dedent(script), **variables)
    assert "ACL_ERROR_RT_NO_DEVICE" in output
    assert text in output


def test_a_card_that_is_not_there(cuda):
    with fails_with("INVALID_DEVICEID", "no CUDA card 64"):
        rt.open_driver("cuda:64")


@needs_libpython
def test_the_c_example_runs_on_the_card(cuda, tmp_path):
    program = build_program(ROOT / "examples" / "two_streams.c", tmp_path / "two_streams")
    outputs = [run(program, env={**os.environ, "GE_DEVICE": name}) for name in ("cpu", "cuda")]
    assert outputs[0] == outputs[1] != ""
