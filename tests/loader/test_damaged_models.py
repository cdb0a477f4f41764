"""Whatever its records hold, a model loads and runs or gives a GeError, and leaks nothing."""

import copy
import dataclasses
import random
from contextlib import suppress

import numpy as np
import pytest

from ge.errors import GeError
from ge.loader.testing import ModelBuilder
from ge.model import tasks
from ge.model.shapes import Reg
from ge.model.tasks import TaskType
from tests.loader.support import Bench

ROUNDS = 200
NUMBERS = [0, 1, 2, 3, 5, 7, 13, 22, 64, 511, 512, 4096, -1, -2, 1 << 31, 1 << 40, (1 << 63) - 1]
ANYTHING = [
    *NUMBERS,
    Reg(0),
    Reg(3),
    Reg(999),
    "",
    "copy",
    "a\0",
    b"x",
    0.5,
    None,
    [],
    [0],
    ["a"],
    {},
]
ATTRIBUTES = """_kernel_params _kernelname _kernel_library _input_memory_type _output_memory_type
    _inner_offset _fusion_group_key _session_graph_id imply_type tvm_magic index value variable_size
    _memory_size_calc_type _enable_l1_fusion zero_copy_memory_size huge_stream_list label_num
    task_gen_base_addr session_id workspace_reuse_flag _AllShape _is_blocking_op""".split()  # noqa: SIM905


def sound_model(dynamic):
    """Only built-in kernels: what the application registers is the application's to make safe."""
    builder = ModelBuilder()
    rows = builder.symbol("rows") if dynamic else 3
    x, indexes = builder.input("x", [rows, 4]), builder.const([2, 0], "int64")
    product, picked, soft, negated, y = (builder.tensor([rows, n]) for n in (4, 2, 2, 2, 2))
    builder.native("matmul", [x, builder.const(np.eye(4), "float32")], [product], [0, 0])
    builder.native("gather", [product, indexes], [picked], [1, 1])
    builder.native("softmax", [picked], [soft], [1, 2, 0])
    builder.python("Neg", [soft], [negated])
    op = builder.op("MemcpyAsync", [negated], [y])
    builder.task(TaskType.MEMCPY_ADDR_ASYNC, memcpy_async=tasks.MemcpyAsyncDef(op_index=op.id))
    builder.output("y", y)
    return builder.build()


def places(value):
    """Every container in a record, with each of its keys."""
    if isinstance(value, dict):
        items = list(value.items())
        yield value, None
    elif isinstance(value, list):
        items = list(enumerate(value))
    elif dataclasses.is_dataclass(value) and not isinstance(value, Reg):
        items = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    else:
        return
    for key, item in items:
        yield value, key
        yield from places(item)


def damage(model, rng):
    """Change one value, in a way that a file can express."""
    holder, key = rng.choice(list(places(model)))
    if isinstance(holder, dict):
        holder[key or rng.choice(ATTRIBUTES)] = rng.choice(ANYTHING)
        return
    old = holder[key] if isinstance(holder, list) else getattr(holder, key)
    size = rng.choice([*NUMBERS, Reg(0), Reg(5)])
    if isinstance(old, int | Reg):
        new = size if isinstance(holder, list) else rng.choice(NUMBERS)
    elif key == "shape":
        new = rng.choice([old[1:], (*old, size), (size, *old[1:]), (*old[:-1], size)])
    elif hasattr(old, "opcode"):
        new = old._replace(**{rng.choice(["a", "b"]): rng.choice(NUMBERS)})
    elif isinstance(old, list | bytes | str | np.ndarray):
        new = old[: rng.randrange(len(old) + 1)]
    else:
        return
    if isinstance(holder, list):
        holder[key] = new
    else:
        setattr(holder, key, new)


@pytest.mark.parametrize("dynamic", [False, True])
def test_damaged_records(bench, dynamic):
    driver, rng, sound = bench.driver, random.Random(0), sound_model(dynamic)
    for option, limit in [("max_memory", 1 << 26), ("max_streams", 64), ("max_events", 64)]:
        bench.callback(driver.set_option, option, driver.get_option(option))
        driver.set_option(option, limit)
    bench.callback(driver.set_option, "deadlock_ms", driver.get_option("deadlock_ms"))
    driver.set_option("deadlock_ms", 1)
    inputs = {"x": np.zeros((3, 4), np.float32)}
    assert bench.load(sound).run(inputs)["y"].tolist() == [[-0.5, -0.5]] * 3
    completed = 0
    for _ in range(ROUNDS):
        model = copy.deepcopy(sound)
        for _ in range(rng.randint(1, 3)):
            damage(model, rng)
        with Bench(driver) as trial, suppress(GeError):
            trial.load(model).run(inputs)
            completed += 1
    assert 0 < completed < ROUNDS
