"""A private instance of a model, which a tool can watch. The model's own instances never notice."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ge.loader import DavinciModel, PreparedModel
from ge.loader.dump import Dump
from ge.loader.host_program import Action, Array, read_host_program
from ge.loader.segmented import SegmentedModel
from ge.model.descs import OpDesc
from ge.model.ge_model import GeModel
from ge.model.shapes import Reg, Size
from ge.session.model import Model, parts_of

Arrays = dict[str, Array]
Run = Callable[[Mapping[str, Any]], Arrays]


def task_lists(model: GeModel) -> list[GeModel]:
    """The parts of a model that a device runs."""
    return model.segments if model.is_host_program else [model]


def on_host(model: Model, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
    """With copies of the inputs that are on a card, for a tool that reads tensors."""
    prepared = parts_of(model)[0]
    if not prepared.driver.is_cuda:
        return inputs
    from ge_native.cuda.borrowing import borrow

    arrays = dict(prepared.ports.as_dict(inputs))
    for port in prepared.ports.inputs:
        if (array := borrow(arrays.get(port.name), port, prepared.driver.device_id)) is not None:
            arrays[port.name] = array.numpy()
    return arrays


class Probe:
    """What a tool does at each point of a run. By default, nothing."""

    def dump(self, part: int) -> Dump | None:
        return None

    def loaded(self, instance: ProbedModel) -> None:
        return

    def ran(self, instance: ProbedModel, inputs: Mapping[str, Any], outputs: Arrays) -> None:
        return

    def wrap(self, op: OpDesc, action: Action) -> Action:
        """Stands in for a step of a host program."""
        return action


class ProbedModel(DavinciModel):
    probe: Probe
    part: int  # its index among the task lists

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, Array] | None = None) -> Arrays:
        outputs = super().run(inputs, out)
        self.probe.ran(self, inputs, outputs)
        return outputs

    def size(self, size: Size) -> int:
        """In the latest run."""
        return self.layout.sizes.value(size) if isinstance(size, Reg) else size


@contextmanager
def probed(model: Model, probe: Probe) -> Iterator[Run]:
    """The same tasks and memory plan as the model's, on the same weights."""
    prepared, threads = parts_of(model)
    parts = [prepared] if isinstance(prepared, PreparedModel) else prepared.segments

    def load(part: PreparedModel, threads: int | None) -> ProbedModel:
        instance = ProbedModel(part.driver, threads=threads)
        instance.probe, instance.part = probe, parts.index(part)
        instance.assign(part)
        instance.init(dump=probe.dump(instance.part))
        probe.loaded(instance)
        return instance

    instance: ProbedModel | SegmentedModel
    if isinstance(prepared, PreparedModel):
        instance = load(prepared, threads)
    else:
        program = read_host_program(prepared.ge_model, probe.wrap)
        instance = SegmentedModel(prepared, threads, load, program)
    try:
        yield instance.run
    finally:
        instance.release()
