"""The loader's hot paths. Its byte work is timed against the same work in plain Python."""

import struct
import timeit

import numpy as np
import pytest

from ge.loader import DavinciModel, PreparedModel
from ge.loader.testing import ModelBuilder
from ge.model import om
from ge.model.descs import OpDesc
from ge.model.ge_model import GeModel
from ge.rt import open_driver
from ge_native.crc32c import crc32c
from ge_native.loader.args import relocate_sm_desc
from ge_native.loader.layout import FEATURE_MAP, WEIGHTS

REQUIRED_SPEEDUP = 10
LOGICAL_BASE, LOGICAL_WEIGHT_BASE = 0x10000000, 0x80000000


def copies(tasks, length=8):
    """A chain of native copies. A length that is text is a symbol."""
    builder = ModelBuilder()
    shape = [builder.symbol(length) if isinstance(length, str) else length]
    buffers = [builder.tensor(shape), builder.tensor(shape)]
    value = builder.input("x", shape)
    for index in range(tasks):
        result = buffers[index % 2] if index < tasks - 1 else builder.tensor(shape)
        builder.native("copy", [value], [result], [0, 1])
        value = result
    builder.output("y", value)
    return builder.build()


def load(ge_model):
    return DavinciModel.load(PreparedModel(ge_model, open_driver()), threads=1)


def compare(benchmark, native, plain):
    """Benchmark `native`, and hold it to its lead over `plain`, timed in alternating turns."""
    benchmark(native)
    turns = [[timeit.timeit(call, number=10) for call in (native, plain)] for _ in range(15)]
    speedup = float(np.median([slow / fast for fast, slow in turns]))
    benchmark.extra_info["speedup over plain Python"] = round(speedup, 1)
    print(f"\n{benchmark.name}: {speedup:.1f} times plain Python")
    assert speedup >= REQUIRED_SPEEDUP


def plain_args(op, base, size):
    """A TE task's addresses: each operand measured, checked against its region and placed."""
    addresses = []
    for desc, offset in zip(
        op.input_descs + op.output_descs, op.input_offsets + op.output_offsets, strict=True
    ):
        count = 4
        for dim in desc.shape:
            count *= dim
        if offset < 0 or offset % 4 or offset + count > size:
            raise ValueError(op.name)
        addresses.append(base + offset)
    return struct.pack(f"<{len(addresses)}Q", *addresses)


def test_args_construction(benchmark):
    with load(copies(1000)) as model:
        _, base, size = model.layout.get_region(FEATURE_MAP)
        ops = [task.op for task in model.tasks]
        assert bytes(model.tasks[500].args)[:16] == plain_args(ops[500], base, size)
        compare(
            benchmark,
            lambda: model.binder.bind(True),
            lambda: [plain_args(op, base, size) for op in ops],
        )


def plain_flowtable(flowtable, offsets, regions):
    patched = bytearray(flowtable)
    for offset in offsets:
        (address,) = struct.unpack_from("<Q", flowtable, offset)
        for logical_base, base, size in regions:
            if logical_base <= address < logical_base + size:
                struct.pack_into("<Q", patched, offset, base + address - logical_base)
                break
        else:
            raise ValueError(address)
    return patched


def test_flowtable_patching(benchmark):
    builder = ModelBuilder(
        task_gen_base_addr=LOGICAL_BASE, task_gen_weight_addr=LOGICAL_WEIGHT_BASE
    )
    builder.tensor([4096])
    builder.const(np.zeros(4096, np.float32))
    addresses = [(LOGICAL_BASE, LOGICAL_WEIGHT_BASE)[i % 2] + 16 * i for i in range(1000)]
    flowtable, offsets = struct.pack("<1000Q", *addresses), range(0, 8000, 8)
    with load(builder.build()) as model:
        table = model.pool.store(flowtable)
        model.binder.add_logical_addresses(OpDesc("", ""), table, struct.pack("<1000H", *offsets))
        model.binder.bind(True)
        regions = [model.layout.get_region(region) for region in (FEATURE_MAP, WEIGHTS)]
        assert bytes(table) == plain_flowtable(flowtable, offsets, regions)
        compare(
            benchmark,
            lambda: model.binder.bind(True),
            lambda: plain_flowtable(flowtable, offsets, regions),
        )


def plain_sm_desc(sm_desc, logical_base, base, dumped):
    if len(sm_desc) < 272:
        raise ValueError(len(sm_desc))
    desc = bytearray(sm_desc[:272])
    for entry in range(0, 192, 24):
        (mirror,) = struct.unpack_from("<Q", desc, entry)
        if mirror:
            struct.pack_into("<Q", desc, entry, (mirror + base - logical_base) % (1 << 64))
            desc[entry + 17] = dumped or desc[entry + 17] == 1
    return bytes(desc)


def test_sm_desc_relocation(benchmark):
    entries = (struct.pack("<Q9xB6x", LOGICAL_BASE + 512 * i, i % 2) for i in range(8))
    args = b"".join(entries) + bytes(80), LOGICAL_BASE, 0x7F0000000000, False
    assert relocate_sm_desc(*args) == plain_sm_desc(*args)
    compare(
        benchmark,
        lambda: [relocate_sm_desc(*args) for _ in range(100)],
        lambda: [plain_sm_desc(*args) for _ in range(100)],
    )


def test_a_whole_call_on_three_tasks(benchmark):
    inputs = {"x": np.arange(8, dtype=np.float32)}
    with load(copies(3)) as model:
        result = benchmark.pedantic(model.run, (inputs,), rounds=200, iterations=1000)
    assert np.array_equal(result["y"], inputs["x"])


def test_a_new_shape_for_1000_tasks(benchmark):
    feeds = [{"x": np.ones(length, np.float32)} for length in (8, 9)]
    with load(copies(1000, "n")) as model:
        results = benchmark(lambda: [model.run(inputs) for inputs in feeds])
    assert [result["y"].sum() for result in results] == [8, 9]


@pytest.fixture(scope="module")
def long_model():
    return copies(100_000)


def test_loading_100000_tasks(benchmark, long_model):
    with benchmark.pedantic(load, (long_model,), rounds=2) as model:
        assert len(model.tasks) == 100_000


def test_saving_100000_ops(benchmark, long_model, tmp_path):
    benchmark.pedantic(om.save, (long_model, tmp_path / "long.om"), rounds=1)
    assert (tmp_path / "long.om").stat().st_size > 100_000


def test_reading_100000_ops(benchmark, long_model, tmp_path):
    om.save(long_model, tmp_path / "long.om")
    assert benchmark.pedantic(om.load, (tmp_path / "long.om",), rounds=1).tasks == long_model.tasks


@pytest.mark.parametrize("verify", [True, False])
def test_reading_256_mib_of_weights(benchmark, tmp_path, verify):
    weights = np.full(256 << 20, 7, np.uint8)
    om.save(GeModel(weights=weights), tmp_path / "heavy.om")
    model = benchmark(om.load, tmp_path / "heavy.om", verify=verify)
    assert crc32c(model.weights.data) == crc32c(weights.data)
