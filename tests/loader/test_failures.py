"""Whatever fails in a load, a run or a release, nothing is lost and the next load works."""

import ctypes
import itertools
from contextlib import suppress
from pathlib import Path

import pytest

from ge import rt
from ge.errors import GeError
from ge.loader import DavinciModel
from ge.model.tasks import KernelType, TaskType
from ge.rt.tables import function_names
from tests.loader import test_tasks
from tests.loader.support import Bench, Builder, ints, private_driver, sm_desc, status_of
from tests.rt.support import build_library, run_python

INPUTS = {"x": [1] * 9, "key": 0}
RELEASING = ("Free", "Destroy", "Unregister", "UnRegister", "Unbind")


def everything(length):
    """A model that makes the loader use every kind of resource."""
    builder = Builder(_enable_l1_fusion=True, variable_size=64, task_gen_variable_addr=1 << 40)
    builder.x = builder.input("x", [builder.symbol("n") if length is None else length], "int32")
    builder.add(builder.const(ints([1])), 1, stream=1, _fusion_group_key=1)
    builder.add(builder.ints(1), 1, stream=1, _fusion_group_key=1)
    builder.task(TaskType.EVENT_RECORD, 1)
    builder.task(TaskType.EVENT_WAIT, 0)
    builder.python("Neg", [builder.ints(1)], [builder.ints(1)])
    op = builder.op("Op", [builder.ints(1)], name="nothing", workspaces=[64])
    op.attrs["workspace_reuse_flag"] = [False]
    builder.kernel(op, KernelType.TE, sm_desc=sm_desc(8))
    test_tasks.branches(builder)
    return builder.build()


class Saboteur:
    """Replaces a table's functions, so that calls from Python and from Cython alike can fail."""

    def __init__(self, table):
        self.countdown, self.failed = -1, None
        self.originals, self.callbacks = [], []
        for record, kind in ((table, "geDriverTable"), (table.ext, "geDriverExtensions")):
            record = rt.ffi.cast(f"{kind} *", record)
            for name in function_names(kind):
                if not name.startswith("geGetL"):  # these describe failures, and count the leaks
                    self.replace(record, name)

    def replace(self, record, name):
        original = getattr(record, name)

        def call(*args):
            self.countdown -= 1
            if self.countdown != 0:
                return original(*args)
            self.failed = name
            if any(word in name for word in RELEASING):
                original(*args)  # so that only what the loader skips afterwards is a leak
            return rt.ACL_ERROR_RT_INTERNAL_ERROR

        self.originals.append((record, name, original))
        self.callbacks.append(rt.ffi.callback(rt.ffi.typeof(original), call))
        setattr(record, name, self.callbacks[-1])

    def restore(self):
        for original in self.originals:
            setattr(*original)


def live_once(driver, ge_model, has_failed):
    """Load, run and release. A run after the failure must work, on the same instance."""
    with suppress(GeError), DavinciModel(driver, threads=2) as model:
        model.assign(ge_model, allow_code=True)
        model.init()
        status_of(model.run, INPUTS)
        if has_failed():
            assert status_of(model.run, INPUTS) == 0
            assert model.run(INPUTS)["y"].tolist() == [21] * 9


@pytest.mark.parametrize("zero_copy", [True, False])
@pytest.mark.parametrize("length", [9, None])
def test_failing_each_call_in_turn_leaks_nothing(zero_copy, length):
    driver, ge_model, failed = private_driver(zero_copy), everything(length), set()
    with Bench(driver) as bench:
        bench.register("nothing")
        saboteur = Saboteur(driver.table)
        bench.callback(saboteur.restore)
        before = driver.live_counts()
        for position in itertools.count(1):
            saboteur.countdown, saboteur.failed = position, None
            live_once(driver, ge_model, lambda: saboteur.failed)
            saboteur.countdown = -1
            assert driver.live_counts() == before, saboteur.failed
            if saboteur.failed is None:
                break
            failed.add(saboteur.failed)
        assert bench.load(ge_model).run(INPUTS)["y"].tolist() == [21] * 9
    assert {"rtMalloc", "rtMemAllocManaged", "rtLabelListCpy", "rtModelExecute"} <= failed
    assert {"rtFree", "rtModelDestroy", "rtModelUnbindStream", "rtCtxGetCurrent"} <= failed
    assert ("geHostRegister" in failed) == zero_copy
    assert ("geSetBlockDim" in failed) == (length is None)


def starve_each_allocation():
    """The body of a process that has scarce.c preloaded."""
    countdown, driver = ctypes.c_long.in_dll(ctypes.CDLL(None), "countdown"), rt.open_driver()
    with Bench(driver) as bench:
        bench.register("nothing")
        ge_model, before = everything(None), driver.live_counts()
        for position in itertools.count(1):
            countdown.value = position
            live_once(driver, ge_model, lambda: countdown.value == 0)
            unused, countdown.value = countdown.value, 0
            assert driver.live_counts() == before, position
            if unused:
                break
        assert bench.load(ge_model).run(INPUTS)["y"].tolist() == [21] * 9
    print(position)


def test_failing_each_host_allocation_in_turn_leaks_nothing(tmp_path):
    library = build_library(Path(__file__).with_name("scarce.c"), tmp_path / "scarce.so", "-ldl")
    script = f"import {__name__} as test; test.starve_each_allocation()"
    assert int(run_python("-c", script, LD_PRELOAD=str(library))) > 5
