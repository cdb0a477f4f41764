"""rtDatadumpInfoLoad, with plans that are encoded here by hand."""

import random
import struct
from contextlib import suppress

import pytest

from ge import rt
from ge.errors import DeviceError
from tests.rt.support import fails_with


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def message(*fields):
    return b"".join(
        varint(number << 3) + varint(value)
        if isinstance(value, int)
        else varint(number << 3 | 2) + varint(len(value)) + value
        for number, value in fields
    )


class Dumped:
    """A model that appends a digit to a cell, and a plan for that launch."""

    def __init__(self, sim):
        self.sim, self.model, cell = sim, sim.model(), sim.cells(1)
        stream = self.model.streams[0]
        sim.launch("empty", stream)
        self.args = sim.launch("append", stream, cell, cell, 2, flags=rt.RT_KERNEL_DUMPFLAG)
        self.task_id, self.stream_id = sim.driver.last_task()
        self.model.load()

    def plan(self, folder, steps=b"", flag=1, size=8):
        task = message(
            (1, self.task_id),
            (2, self.stream_id),
            (3, message((1, b"a/b"), (2, b"Append"))),
            (4, message((4, self.args), (9, size))),
            (6, message((4, self.args + 8), (5, size))),
        )
        return message((1, bytes(folder)), (3, 77), (7, flag), (8, task), (9, steps))

    def load(self, plan):
        address = self.sim.memory(len(plan))
        self.sim.driver.write(address, plan)
        self.sim.call("rtDatadumpInfoLoad", address, len(plan))


@pytest.fixture
def dumped(sim):
    return Dumped(sim)


def test_chosen_steps_are_written_until_the_plan_is_unloaded(dumped, tmp_path):
    dumped.load(dumped.plan(tmp_path / "new", steps=b"0|2-9"))
    dumped.model.run(3)
    dumped.load(dumped.plan(tmp_path, flag=0))
    dumped.model.run()
    files = {
        str(path.relative_to(tmp_path)): struct.unpack("q", path.read_bytes())[0]
        for path in tmp_path.rglob("*.bin")
    }
    name = f"{dumped.stream_id}.1.a_b"
    assert files == {
        f"new/0/{name}.input.0.bin": 1,
        f"new/0/{name}.output.0.bin": 12,
        f"new/2/{name}.input.0.bin": 122,
        f"new/2/{name}.output.0.bin": 1222,
    }


def test_a_dump_that_cannot_be_made_fails_the_run(dumped, tmp_path):
    (tmp_path / "file").touch()
    for plan, cause in [
        (dumped.plan(tmp_path / "file"), "cannot write"),
        (dumped.plan(tmp_path, size=9), "past the end"),
        (dumped.plan(b""), "empty"),
    ]:
        dumped.load(plan)
        with fails_with("AICPU_DATADUMP_RSP_ERR", cause):
            dumped.model.run()


def test_a_plan_must_name_captured_tasks(dumped, tmp_path):
    dumped.task_id = 2
    with fails_with("PARAM_INVALID", "task 2"):
        dumped.load(dumped.plan(tmp_path))


def test_damaged_plans_are_read_safely(dumped, tmp_path):
    whole, dice = dumped.plan(tmp_path), random.Random(0)
    for _ in range(500):
        plan = bytearray(whole[: dice.randint(1, len(whole) + 50)])
        plan[dice.randrange(len(plan))] = dice.randrange(256)
        with suppress(DeviceError):
            dumped.load(bytes(plan))
    dumped.sim.driver.model_unbind_stream(dumped.model.handle, dumped.model.streams[0])
    with fails_with("PARAM_INVALID"):
        dumped.load(whole)
