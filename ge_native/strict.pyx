"""Strict mode: a driver table that checks each call before the simulator gets it."""

from libc.stdint cimport int64_t, uintptr_t

from ge_native.driver cimport geDriverTable, rtError_t
from ge_native.sim cimport codes
from ge_native.sim.core cimport fail, sim

cdef extern from "strict_src/strict.h" nogil:
    ctypedef struct geStrictHooks:
        pass

    const geStrictHooks strict_hooks
    int64_t reserve_views()
    void *map_device_pages(size_t size) noexcept
    void install(
        geDriverTable *table,
        const geDriverTable *simulator,
        rtError_t (*fail)(const char *) noexcept nogil,
    )


cdef rtError_t fail_with(const char *text) noexcept nogil:
    return fail(codes.PARAM_INVALID, "%s", text)


def interpose(uintptr_t table, uintptr_t simulator):
    """Put the checks into a copy of the simulator's table, and return the address offset.

    It is called once, before the simulator has allocated or run anything.
    """
    sim.address_offset = reserve_views()
    if not sim.address_offset:
        raise MemoryError("strict mode cannot reserve address space")
    sim.map_pages = map_device_pages
    install(<geDriverTable *>table, <const geDriverTable *>simulator, fail_with)
    return sim.address_offset


def hooks():
    """The address of the geStrictHooks, for a library above the driver."""
    return <uintptr_t>&strict_hooks
