"""What every driver does alike, through rt* calls alone: devices, memory and plain streams."""

import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

from ge import rt
from ge.rt import address_of, ffi
from tests.rt.support import fails_with


def in_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_device_facts(rig):
    assert rig.ask("rtGetDeviceCount", ...) >= 1
    assert rig.ask("rtGetDevice", ...) == rig.ask("rtCtxGetDevice", ...) == 0
    cores = rig.ask("rtGetDeviceInfo", 0, rt.RT_MODULE_TYPE_AICORE, 3, ...)
    assert cores == rig.driver.core_count() >= 1
    assert rig.ask("rtGetDeviceCapability", 0, 1, 1, ...) in (3, 4)
    assert rig.ask("rtGetRtCapability", rt.FEATURE_TYPE_MEMORY, 0, ...) in (0, 1)
    assert rig.ask("rtGetAicpuDeploy", ...) != rt.AICPU_DEPLOY_CROSS_THREAD
    assert rig.ask("rtGetRunMode", ...) == rt.RT_RUN_MODE_ONLINE
    assert rig.ask("rtGetRuntimeVersion", ...) >= 1000
    with fails_with("INVALID_DEVICEID"):
        rig.call("rtSetDevice", rig.ask("rtGetDeviceCount", ...))


def test_chip_name_can_be_set(rig):
    old, new = ffi.new("char[64]"), ffi.new("char[64]")
    rig.call("rtGetSocVersion", old, 64)
    rig.callback(rig.call, "rtSetSocVersion", old)
    rig.call("rtSetSocVersion", b"Ascend310")
    rig.call("rtGetSocVersion", new, 10)
    assert ffi.string(new) == b"Ascend310"
    with fails_with("PARAM_INVALID"):
        rig.call("rtGetSocVersion", new, 9)


def test_sets_are_counted_and_the_last_reset_frees(rig):
    table, last = rig.driver.table, rig.ask("rtGetDeviceCount", ...) - 1

    def work():
        handle, device = ffi.new("void *[2]"), ffi.new("int32_t *")
        assert table.rtStreamCreate(handle, 0) == rt.ACL_ERROR_RT_CONTEXT_NULL
        assert table.rtSetDevice(last) == table.rtSetDevice(last) == 0
        assert table.rtStreamCreate(handle, 0) == table.rtMalloc(handle + 1, 64, 0) == 0
        assert table.rtMemsetAsync(handle[1], 64, 0, 64, ffi.NULL) == 0
        assert in_new_thread(lambda: table.rtGetDevice(device)) == rt.ACL_ERROR_RT_CONTEXT_NULL
        assert table.rtDeviceReset(last) == table.rtStreamQuery(handle[0]) == 0
        assert (table.rtGetDevice(device), device[0]) == (0, last)
        assert table.rtDeviceReset(last) == 0
        assert table.rtStreamQuery(handle[0]) == rt.ACL_ERROR_RT_INVALID_HANDLE
        assert table.rtFree(handle[1]) != 0
        assert table.rtGetDevice(device) == rt.ACL_ERROR_RT_CONTEXT_NULL

    in_new_thread(work)


def test_a_driver_leaves_the_threads_own_context_current(rig):
    table, last = rig.driver.table, rig.ask("rtGetDeviceCount", ...) - 1

    def work():
        contexts = ffi.new("void *[2]")
        assert table.rtCtxCreateEx(contexts, rt.RT_CTX_GEN_MODE, last) == 0
        rig.memory(8)
        assert table.rtCtxGetCurrent(contexts + 1) == 0
        assert contexts[0] == contexts[1]
        assert table.rtSetCtxINFMode(True) == table.rtCtxDestroy(contexts[0]) == 0
        assert table.rtCtxSetCurrent(contexts[0]) == rt.ACL_ERROR_RT_INVALID_HANDLE

    in_new_thread(work)


@pytest.mark.parametrize("size", [1, 1000, 3 << 20])
def test_memory_holds_what_is_written(rig, size):
    data = np.random.default_rng(size).bytes(size)
    first, second = rig.memory(size), rig.memory(size)
    rig.driver.write(first, data)
    rig.driver.memcpy(second, size, first, size, rt.RT_MEMCPY_DEVICE_TO_DEVICE)
    rig.driver.memset(first, 0x1A7, size)
    assert rig.driver.read(second, size) == data
    assert rig.driver.read(first, size) == b"\xa7" * size
    assert first % 512 == 0


@pytest.mark.parametrize(
    ("allocate", "extra", "free", "kind"),
    [
        ("rtMalloc", [0], "rtFree", rt.RT_MEMORY_TYPE_DEVICE),
        ("rtMallocCached", [0], "rtFree", rt.RT_MEMORY_TYPE_DEVICE),
        ("rtMallocHost", [], "rtFreeHost", rt.RT_MEMORY_TYPE_HOST),
        ("rtMemAllocManaged", [0], "rtMemFreeManaged", rt.RT_MEMORY_TYPE_SVM),
    ],
)
def test_kinds_of_memory(rig, allocate, extra, free, kind):
    address = rig.ask(allocate, ..., 64, *extra)
    assert rig.ask("rtPointerGetAttributes", ..., address + 63).memoryType == kind
    rig.call("rtFlushCache", address, 64)
    with fails_with("PARAM_INVALID"):
        rig.call("rtInvalidCache", address, 65)
    with fails_with("INVALID_MEMORY_TYPE"):
        rig.call("rtFreeHost" if free == "rtFree" else "rtFree", address)
    with fails_with("MEMORY_FREE"):
        rig.call(free, address + 8)
    rig.call(free, address)
    with fails_with("MEMORY_FREE"):
        rig.call(free, address)
    with fails_with("PARAM_INVALID"):
        rig.ask(allocate, ..., 0, *extra)
    with fails_with("MEMORY_ALLOCATION"):
        rig.ask(allocate, ..., 2**64 - 1, *extra)


def test_free_memory_is_accounted(rig, request):
    if rig.generation == "cuda":
        request.applymarker(pytest.mark.xfail(reason="a card counts its memory in pages of 2 MiB"))
    free, total = rig.driver.memory_info()
    rig.memory(4096)
    assert rig.driver.memory_info() == (free - 4096, total)


def test_copies_outside_an_allocation_are_refused(rig):
    device, buffer = rig.memory(64), ffi.new("char[128]")
    host, stream = address_of(buffer), rig.stream()
    for target, capacity, source, size, kind in [
        (device, 128, host, 65, rt.RT_MEMCPY_HOST_TO_DEVICE),
        (device + 1, 64, host, 64, rt.RT_MEMCPY_HOST_TO_DEVICE),
        (device, 8, host, 9, rt.RT_MEMCPY_HOST_TO_DEVICE),
        (host, 64, device, 64, rt.RT_MEMCPY_HOST_TO_DEVICE),
        (device, 64, 0, 64, rt.RT_MEMCPY_HOST_TO_DEVICE),
        (device, 64, 8, 64, rt.RT_MEMCPY_HOST_TO_DEVICE_EX),
        (host, 128, device, 65, rt.RT_MEMCPY_DEVICE_TO_HOST),
        (device, 2**64 - 1, device, 2**64 - 1, rt.RT_MEMCPY_DEVICE_TO_DEVICE),
        (device, 64, host, 64, rt.RT_MEMCPY_RESERVED),
    ]:
        with fails_with("PARAM_INVALID"):
            rig.driver.memcpy(target, capacity, source, size, kind)
        with fails_with("PARAM_INVALID"):
            rig.driver.memcpy_async(target, capacity, source, size, kind, stream)
    with fails_with("PARAM_INVALID"):
        rig.driver.memset(device, 0, 65)


def test_queued_work_may_use_memory_that_is_freed_meanwhile(rig):
    stream, freed, cell = rig.stream(), rig.driver.malloc(16), rig.cells(-1, -1, 0)
    rig.write(freed, 4, -1)
    release = rig.hold(stream)
    rig.call("rtMemsetAsync", freed + 8, 8, 0, 8, stream)
    rig.append(stream, freed, 2)
    rig.driver.memcpy_async(cell, 16, freed, 16, rt.RT_MEMCPY_DEVICE_TO_DEVICE, stream)
    rig.launch("append", stream, cell + 16, freed, 1)
    rig.driver.free(freed)
    release()
    rig.driver.stream_synchronize(stream)
    assert rig.read(cell, 3) == [42, 0, 421]


def test_host_args_and_staged_copies_are_read_during_the_call(rig):
    stream, cells = rig.stream(), rig.cells(0, 0)
    release = rig.hold(stream)
    host = ffi.new("int64_t[]", [cells, 5])
    rig.driver.kernel_launch(rig.stubs["add"], 1, address_of(host), 16, stream)
    rig.call("rtMemcpyAsync", cells + 8, 8, host + 1, 8, rt.RT_MEMCPY_HOST_TO_DEVICE_EX, stream)
    host[1] = 6
    with fails_with("STREAM_NOT_COMPLETE"):
        rig.call("rtStreamQuery", stream)
    release()
    rig.driver.stream_synchronize(stream)
    rig.call("rtStreamQuery", stream)
    assert rig.read(cells, 2) == [5, 5]


@pytest.mark.parametrize("wait", ["rtDeviceSynchronize", "rtCtxSynchronize"])
def test_streams_run_at_the_same_time(rig, wait):
    arrived = rig.shared_cell()
    for stream in (0, rig.stream(), rig.stream()):
        rig.launch("meet", stream, arrived, 3)
    rig.call(wait)
    assert rig.read(arrived) == [3]


@pytest.mark.parametrize("reset", [False, True])
def test_a_reused_event_orders_each_round(rig, reset):
    first, second, there, back = rig.stream(), rig.stream(), rig.event(), rig.event()
    cell = rig.cells(0)
    for _ in range(8):
        for digit, stream, other, event in ((1, first, second, there), (2, second, first, back)):
            rig.append(stream, cell, digit)
            rig.driver.event_record(event, stream)
            rig.driver.stream_wait_event(other, event)
            if reset:
                rig.driver.event_reset(event, other)
    rig.driver.stream_synchronize(first)
    assert rig.read(cell) == [int("12" * 8)]


def test_a_wait_may_be_issued_before_its_record(rig):
    first, second, event, cell = rig.stream(), rig.stream(), rig.event(), rig.cells(0)
    for _ in range(4):
        rig.driver.stream_wait_event(second, event)
        rig.driver.event_reset(event, second)
        rig.append(second, cell, 2)
        rig.append(first, cell, 1)
        rig.driver.event_record(event, first)
        rig.driver.stream_synchronize(second)
    assert rig.read(cell) == [12121212]


def test_event_state_and_times(rig):
    stream, start, end = rig.stream(), rig.event(), rig.event()
    with fails_with("EVENT_TIMESTAMP_INVALID"):
        rig.ask("rtEventGetTimeStamp", ..., start)
    rig.driver.event_record(start, stream)
    release = rig.hold(stream)
    rig.driver.event_record(end, stream)
    with fails_with("EVENT_NOT_COMPLETE"):
        rig.call("rtEventQuery", end)
    release()
    rig.driver.event_synchronize(end)
    rig.call("rtEventQuery", end)
    first, second = (rig.ask("rtEventGetTimeStamp", ..., event) for event in (start, end))
    assert rig.ask("rtEventElapsedTime", ..., start, end) == pytest.approx((second - first) / 1e6)
    with fails_with("EVENT_TIMESTAMP_REVERSAL"):
        rig.ask("rtEventElapsedTime", ..., end, start)
    rig.driver.event_reset(end, stream)
    rig.driver.stream_synchronize(stream)
    with fails_with("EVENT_NOT_COMPLETE"):
        rig.call("rtEventQuery", end)
    assert rig.driver.event_id(start) != rig.driver.event_id(end)


def test_each_notify_signal_releases_one_wait(rig):
    first, second, notify, cell = rig.stream(), rig.stream(), rig.notify(), rig.cells(0)
    for _ in range(3):
        rig.call("rtNotifyWait", notify, second)
        rig.append(second, cell, 2)
        rig.append(first, cell, 1)
        rig.call("rtNotifyRecord", notify, first)
        rig.driver.stream_synchronize(second)
    assert rig.read(cell) == [121212]
    assert rig.ask("rtGetNotifyID", notify, ...) != rig.ask("rtGetNotifyID", rig.notify(), ...)


def test_a_failed_task_is_the_result_of_one_synchronize(rig):
    seen = []
    hook = ffi.callback(
        "rtTaskFailCallback", lambda i: seen.append((i.taskid, i.streamid, i.retcode))
    )
    rig.call("rtRegTaskFailCallbackByModule", b"test", hook)
    rig.callback(rig.call, "rtRegTaskFailCallbackByModule", b"test", 0)
    stream = rig.stream()
    rig.launch("empty", stream)
    rig.launch("fail", stream, rig.cells(2), blocks=4)
    assert rig.driver.last_task() == (1, rig.driver.stream_id(stream))
    with fails_with("AICORE_EXCEPTION"):
        rig.driver.stream_synchronize(stream)
    rig.driver.stream_synchronize(stream)
    assert seen == [(*rig.driver.last_task(), rt.ACL_ERROR_RT_AICORE_EXCEPTION)]


def test_function_registry(rig):
    driver = rig.driver
    assert driver.function_by_name("test_add") == rig.stubs["add"]
    assert driver.function_address(rig.stubs["add"]) % 4 == 0
    rig.call("rtQueryFunctionRegistered", b"test_add")
    driver.metadata_register(rig.image, "text")
    with fails_with("KERNEL_LOOKUP"):
        rig.call("rtQueryFunctionRegistered", b"absent")
    with fails_with("KERNEL_LOOKUP"):
        driver.function_register(rig.image, 1, "new", "absent")
    with fails_with("KERNEL_DUPLICATE"):
        driver.function_register(rig.image, 1, "test_add", "add")
    with fails_with("KERNEL_LOOKUP"):
        driver.kernel_launch(1, 1, 0, 0, rig.stream())
    with fails_with("PARAM_INVALID"):
        rig.launch("empty", rig.stream(), blocks=0)
    with fails_with("PARAM_INVALID"):
        driver.binary_register(123, rig.table, rig.table_size)


def test_launch_through_an_image(rig):
    symbol, stream, cells = ffi.new("char[]", b"tiled_42"), rig.stream(), rig.cells(0, 0)
    kernel = ffi.new("geKernelDef *", ffi.cast("geKernelDef *", rig.definitions["add"])[0])
    kernel.name = symbol
    binary = ffi.new("rtDevBinary_t *", [rt.GE_DEV_BINARY_MAGIC_HOST, 0, kernel, kernel.size])
    image = rig.ask("rtRegisterAllKernel", binary, ...)
    rig.callback(rig.driver.binary_unregister, image)
    rig.call("rtKernelLaunchWithHandle", image, symbol, 2, rig.cells(cells, 7), 16, 0, stream, 0)
    rig.driver.stream_synchronize(stream)
    assert rig.read(cells, 2) == [7, 7]


def test_launch_in_three_steps(rig):
    stream, cell = rig.stream(), rig.cells(0)
    rig.call("rtConfigureCall", 1, 0, stream)
    staged = rig.ask("rtKernelConfigTransArg", ffi.new("int64_t *", 4), 8, 0, ...)
    rig.call("rtSetupArgument", ffi.new("int64_t[]", [staged, 2]), 16, 8)
    rig.call("rtSetupArgument", ffi.new("int64_t *", cell), 8, 0)
    rig.call("rtLaunch", rig.stubs["append"])
    rig.driver.stream_synchronize(stream)
    assert rig.read(cell) == [42]
    with fails_with("PARAM_INVALID"):
        rig.call("rtLaunch", rig.stubs["append"])


def test_cpu_launches(rig):
    simulator, stream, cell = rt.open_driver(), rig.stream(), rig.cells(0)
    for library in ("lib.so", "", "fwk"):
        simulator.cpu_kernel_register(library, rig.definitions["add"])
        rig.callback(simulator.cpu_kernel_unregister, library, "add")
    args, texts = rig.cells(cell, 1), [ffi.new("char[]", t) for t in (b"lib.so", b"add", b"op")]
    rig.call("rtCpuKernelLaunch", 0, b"add", 1, args, 16, 0, stream)
    rig.call("rtCpuKernelLaunchWithFlag", b"lib.so", b"add", 1, args, 16, 0, stream, 0)
    rig.call(
        "rtAicpuKernelLaunch", ffi.new("rtKernelLaunchNames_t *", texts), 1, args, 16, 0, stream
    )
    rig.driver.aicpu_kernel_launch("lib.so", "add", "op", args, 16, stream)
    rig.driver.kernel_launch_fwk("add", args, 16, stream)
    rig.driver.stream_synchronize(stream)
    assert rig.read(cell) == [5]
    with fails_with("KERNEL_LOOKUP"):
        rig.driver.aicpu_kernel_launch("other.so", "add", "op", args, 16, stream)
    rig.call("rtKernelLaunchEx", args, 16, 0, stream)
    with fails_with("KERNEL_LOOKUP"):
        rig.driver.stream_synchronize(stream)


def test_callbacks_run_on_the_subscribed_thread_and_may_hold_the_stream(rig):
    stream, cell, me, seen = rig.stream(), rig.cells(0), threading.get_ident(), []

    @ffi.callback("rtCallback_t")
    def callback(data):
        seen.append((address_of(data), threading.get_ident(), *rig.read(cell)))

    with fails_with("STREAM_NO_CB_REG"):
        rig.call("rtCallbackLaunch", callback, 7, stream, True)
    with fails_with("THREAD_SUBSCRIBE"):
        rig.call("rtProcessReport", -1)
    rig.call("rtSubscribeReport", me, stream)
    with fails_with("REPORT_TIMEOUT"):
        rig.call("rtProcessReport", 1)
    rig.append(stream, cell, 1)
    rig.call("rtCallbackLaunch", callback, 7, stream, True)
    rig.append(stream, cell, 2)
    rig.call("rtProcessReport", -1)
    rig.call("rtCallbackLaunch", callback, 8, stream, False)
    rig.append(stream, cell, 3)
    rig.driver.stream_synchronize(stream)
    rig.call("rtProcessReport", 0)
    rig.call("rtUnSubscribeReport", me, stream)
    assert seen == [(7, me, 1), (8, me, 123)]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("FP32", np.float32),
        ("FP16", np.float16),
        ("BFP16", ml_dtypes.bfloat16),
        *[(name, name.lower()) for name in ("INT8", "INT16", "INT32", "UINT8", "UINT16", "UINT32")],
    ],
)
def test_reductions(rig, name, dtype):
    size, stream = 1 << 16, rig.stream()
    left, right = (np.frombuffer(np.random.default_rng(n).bytes(size), dtype) for n in (1, 2))
    target, source = rig.memory(size), rig.memory(size)
    rig.driver.write(source, right.tobytes())
    operations = {"ADD": np.add, "MAX": np.maximum, "MIN": np.minimum, "EQUAL": lambda _, b: b}
    for kind, operation in operations.items():
        rig.driver.write(target, left.tobytes())
        how = getattr(rt, f"RT_MEMCPY_SDMA_AUTOMATIC_{kind}"), getattr(rt, f"RT_DATA_TYPE_{name}")
        rig.call("rtReduceAsync", target, size, source, size, *how, stream)
        rig.driver.stream_synchronize(stream)
        result = np.frombuffer(rig.driver.read(target, size), dtype)
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(
                result.astype(float), operation(left, right).astype(float)
            )


def test_stale_and_foreign_handles_are_refused(rig):
    stream, event = rig.driver.stream_create(), rig.event()
    rig.driver.stream_destroy(stream)
    rig.stream()
    for handle in (stream, event, 1, 2**64 - 1):
        with fails_with("INVALID_HANDLE"):
            rig.driver.stream_synchronize(handle)
        with fails_with("INVALID_HANDLE"):
            rig.driver.stream_destroy(handle)
        with fails_with("INVALID_HANDLE"):
            rig.driver.model_execute(handle, 0)
