"""Compiles graphs, and checks every way of running them against the NumPy references."""

from collections import Counter
from contextlib import contextmanager

from ge.compiler import compile_graph
from ge.compiler.options import CompileOptions
from ge.engines.cpu import ENGINE
from ge.frontend.stored import restore_graph
from ge.model.tasks import KernelType, TaskType
from ge.rt import open_driver
from tests.support.graphs import assert_same, interpret, load_model


def build(graph, **options):
    return compile_graph(graph, ENGINE, CompileOptions(**options))


def task_counts(model):
    return Counter(TaskType(task.type).name for task in model.tasks)


def kernels(model):
    """The name of each launch, in order."""
    launches = (task.kernel for task in model.tasks if task.kernel)
    return [k.stub_func if k.context.kernel_type == KernelType.TE else "AI_CPU" for k in launches]


def arena_size(model):
    return model.attrs["memory_size"] - model.attrs["zero_copy_memory_size"]


@contextmanager
def device_option(name, value):
    driver = open_driver("cpu")
    before = driver.get_option(name)
    driver.set_option(name, value)
    try:
        yield
    finally:
        driver.set_option(name, before)


def check_runs(model, feeds, wanted, orders=8, **options):
    """Run a model, and the one that its stored graph lowers to, in many stream orders."""
    for each in (model, build(restore_graph(model), **options)):
        with load_model(each) as loaded:
            for seed in range(orders if each.attrs["stream_num"] > 1 else 1):
                with device_option("order_seed", seed):
                    for inputs, outputs in zip(feeds, wanted, strict=True):
                        assert_same(loaded.run(inputs), outputs)


def compile_and_check(graph, *feeds, **options):
    wanted = [interpret(graph, inputs) for inputs in feeds]
    model = build(graph, **options)
    check_runs(model, feeds, wanted, **options)
    return model
