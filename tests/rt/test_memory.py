"""What becomes of the simulator's memory once it is freed."""

import pytest

from ge import rt
from tests.rt.support import fails_with, run_python

SIZES = [8, 600, 100_000, 300_000, 5 << 20]


@pytest.mark.parametrize("size", SIZES)
def test_queued_work_still_finds_its_bytes(sim, size):
    stream, freed, cell = sim.stream(), sim.driver.malloc(size), sim.cells(0)
    sim.write(freed, 4)
    release = sim.hold(stream)
    sim.launch("append", stream, cell, freed, 2)
    sim.driver.free(freed)
    sim.write(sim.memory(size), 5)
    release()
    sim.driver.stream_synchronize(stream)
    assert sim.read(cell) == [42]
    assert freed % (2 << 20 if size >= 2 << 20 else 512) == 0


def test_memory_comes_back_although_the_streams_are_never_all_empty(sim):
    streams, addresses = [sim.stream(), sim.stream()], set()
    release = sim.hold(streams[0])
    for turn in range(1, 30):
        addresses.add(address := sim.driver.malloc(7 << 20))
        sim.driver.free(address)
        previous, release = release, sim.hold(streams[turn % 2])
        previous()
        sim.driver.stream_synchronize(streams[1 - turn % 2])
    release()
    assert len(addresses) <= 4


@pytest.mark.parametrize("size", SIZES)
def test_a_kernel_that_follows_a_stale_address_does_not_harm_the_host(sim, size):
    model, freed = sim.model(), sim.driver.malloc(size)
    sim.launch("add", model.streams[0], freed, -1, blocks=size // 8)
    sim.driver.free(freed)
    model.load().run()
    again = sim.memory(size)
    sim.write(again, 7)
    assert sim.read(again) == [7]


@pytest.mark.parametrize("size", SIZES)
def test_freed_memory_does_not_pass_for_the_hosts(sim, size):
    device, stream, freed = sim.cells(0), sim.stream(), sim.ask("rtMallocHost", ..., size)
    sim.call("rtFreeHost", freed)
    with fails_with("PARAM_INVALID", "freed"):
        sim.driver.memcpy(freed, 8, device, 8, rt.RT_MEMCPY_DEVICE_TO_HOST)
    with fails_with("PARAM_INVALID", "freed"):
        sim.driver.kernel_launch(sim.stubs["empty"], 1, freed, 8, stream)


def test_freed_memory_is_neither_resident_nor_in_the_way_of_an_address_limit():
    script = """
import resource
from ge import rt
def used(field):
    return int(open("/proc/self/statm").read().split()[field]) * resource.getpagesize()
driver = rt.open_driver()
resident, limit = used(1), used(0) + (200 << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for megabytes in (40, 64, 80, 96, 128):
    address = driver.malloc(megabytes << 20)
    driver.memset(address, 1, 32 << 20)
    driver.free(address)
print(used(1) - resident < 8 << 20)
"""
    assert run_python("-c", script) == "True\n"
