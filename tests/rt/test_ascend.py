"""What a vendor's library receives from the forwarding driver."""

import pytest

from ge import rt
from ge.errors import ArgumentError
from ge.rt import address_of, config, ffi, tables
from tests.rt.support import Rig, build_program, fails_with, needs_libpython, run


def calls_for(vendor, function):
    vendor.take_calls()
    function()
    return [call for call in vendor.take_calls() if " " in call]


def test_older_library_gets_the_values_unchanged(vendors, kernel_library):
    vendor = vendors["r1.5"]
    with Rig(vendor.driver, kernel_library) as rig:
        assert calls_for(vendor, lambda: rig.model(0, 1)) == ["rtModelBindStream flag=0xffffffff"]
        with fails_with("FEATURE_NOT_SUPPORT"):
            rig.driver.live_counts()
    assert not vendor.driver.zero_copy


def test_newer_library_gets_its_own_constants_and_module_ids(vendors, kernel_library):
    vendor = vendors["2025"]
    with Rig(vendor.driver, kernel_library) as rig:

        def work():
            rig.model(1, 1)
            rig.driver.event_destroy(rig.driver.event_create(rt.RT_EVENT_WITH_FLAG))
            kind = rt.RT_MEMORY_TS | rt.RT_MEMORY_POLICY_HUGE_PAGE_FIRST
            rig.driver.free(rig.driver.malloc(8, kind))
            rig.driver.free_managed(rig.driver.malloc_managed(8))
            rig.call("rtFreeHost", rig.ask("rtMallocHost", ..., 8))

        assert calls_for(vendor, work) == [
            "rtModelBindStream flag=0",
            "rtModelBindStream flag=0x7fffffff",
            "rtEventCreateWithFlag flags=0x1",
            "rtMalloc type=0x440 module=0",
            "rtMemAllocManaged type=0x8 module=0",
            "rtMallocHost module=0",
        ]


def test_newer_library_is_told_where_args_are(vendors, kernel_library):
    vendor, buffer = vendors["2025"], ffi.new("char[24]")
    with Rig(vendor.driver, kernel_library) as rig:
        model, device, host = rig.model(), rig.memory(24), address_of(buffer)
        (stream,) = model.streams

        def work():
            rig.driver.kernel_launch(rig.stubs["empty"], 1, device, 24, stream)
            rig.driver.model_unbind_stream(model.handle, stream)
            rig.driver.kernel_launch(rig.stubs["empty"], 1, host, 16, stream)
            rig.driver.kernel_launch(rig.stubs["empty"], 1, device, 8, stream)

        assert calls_for(vendor, work) == [
            "rtKernelLaunchWithFlag size=24 on_device=1 plain=1",
            "rtKernelLaunchWithFlag size=16 on_device=0 plain=1",
            "rtKernelLaunchWithFlag size=8 on_device=1 plain=1",
        ]
        for symbol in (b"empty", b"empty_", b"empty_1x", b"empty_" + b"9" * 20):
            with fails_with("PARAM_INVALID"):
                rig.call("rtKernelLaunchWithHandle", rig.image, symbol, 1, 0, 0, 0, stream, 0)


def test_what_is_not_a_vendors_runtime_is_refused(monkeypatch, kernel_library, tmp_path):
    for path, cause in [
        (config.library_path(), "does not forward to itself"),
        (kernel_library, "has no rtSetDevice"),
        (tmp_path / "absent.so", "absent.so"),
    ]:
        monkeypatch.setenv("GE_ASCEND_LIBRARY", str(path))
        with fails_with("NO_DEVICE", cause):
            tables.ascend_table()


def test_a_stated_generation_must_exist(monkeypatch, vendors):
    monkeypatch.setenv("GE_ASCEND_LIBRARY", str(vendors["r1.5"].path))
    monkeypatch.setenv("GE_ASCEND_ABI", "2030")
    with pytest.raises(ArgumentError, match="2030"):
        tables.ascend_table()


PROGRAM = r"""
#include <dlfcn.h>
#include <stdio.h>
#include <runtime/rt.h>

int main(int count, char **words) {
    void *stream, *memory;
    int failed = rtStreamCreate(&stream, 0) || rtMalloc(&memory, 8, RT_MEMORY_HBM);
    const char *(*take_calls)(void) = dlsym(dlopen(words[1], RTLD_NOW), "take_calls");
    fputs(take_calls(), stdout);
    return failed;
}
"""


@needs_libpython
def test_a_c_program_reaches_the_library_whose_own_calls_stay_inside_it(vendors, tmp_path):
    (tmp_path / "main.c").write_text(PROGRAM)
    program = build_program(tmp_path / "main.c", tmp_path / "main", "-ldl")
    for generation, malloc in [("r1.5", "rtMalloc"), ("2025", "rtMalloc type=0x2 module=0")]:
        path = vendors[generation].path
        folders = f"{config.library_path().parent}:{path.parent}"
        output = run(program, path, env={"GE_DEVICE": "ascend", "LD_LIBRARY_PATH": folders})
        assert output.splitlines() == ["rtStreamCreate", "rtStreamCreateWithFlags", malloc]
