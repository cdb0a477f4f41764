"""A model that aclmdlLoad* has loaded."""

from __future__ import annotations

from contextlib import ExitStack, suppress
from typing import Any

from ge.compat.ascendcl import native
from ge.compat.ascendcl.native import address_of
from ge.compat.ascendcl.plans import Runner, new_runner
from ge.compat.ascendcl.segments import SegmentRunner
from ge.compat.ascendcl.shapes import ModelShapes
from ge.errors import ArgumentError, DeviceError, Status
from ge.loader import DataBuffer, PreparedModel
from ge.loader.memory import check_buffer
from ge.model.ge_model import GeModel
from ge.model.interface import require_tensor
from ge.rt import Driver
from ge.session.api import fit_to_device
from ge.session.model import prepare
from ge_native.acl_bridge import ffi

_SHAPES_KEPT = 16  # of a model with ranges


def open_model(source: Any, driver: Driver) -> GeModel:
    model = native.read_model(source)
    inputs = (desc for op in model.data_ops() for desc in op.output_descs[:1])
    for desc in (*inputs, *(desc for op in model.output_ops() for desc in op.input_descs)):
        require_tensor(desc.name, model.kind_of(desc))
    return fit_to_device(model, driver, None)


def _lent(driver: Driver, given: Any, size: int, purpose: str) -> DataBuffer | None:
    """The caller's memory, if any. The model needs `size` bytes of it."""
    if not given.data or not given.size:
        return None
    buffer = DataBuffer(address_of(given.data), given.size)
    try:
        check_buffer(driver, buffer, size, purpose, Status.ACL_ERROR_GE_PARAM_INVALID)
    except ArgumentError as error:
        error.remedy = "pass memory from aclrtMalloc, of the size that aclmdlQuerySize gives"
        raise native.ReportedError(
            native.bridge.mistake(error.status, str(error).encode())
        ) from None
    return buffer


class LoadedModel:
    """Its `record` is a geAclModel. Every gear is planned now, so that no run needs Python."""

    def __init__(self, source: Any, work: Any, weights: Any) -> None:
        driver = native.current_driver()
        self._aipp: dict[int, tuple[Any, Any]] = {}
        model = open_model(source, driver)
        with native.own_work(), ExitStack() as undo:  # queued runs may be using the work memory
            prepared = prepare(model, driver)
            undo.callback(prepared.release)
            self._shapes = shapes = ModelShapes(prepared.ge_model)
            lent = _lent(driver, work, shapes.work_size, "the work memory")
            _lent(driver, weights, shapes.weight_size, "the weight memory")
            self.record = ffi.new("geAclModel *")
            self.record.runner = runner = new_runner(prepared, shapes.is_dynamic)
            self._kept = runner, shapes.describe(self.record.interface)
            if isinstance(prepared, PreparedModel):
                self._runner = Runner(
                    prepared, runner, max(len(shapes.extents), _SHAPES_KEPT), lent
                )
                undo.callback(self._runner.release)
                if not shapes.is_dynamic:
                    self._runner.reserve(shapes.work_size)
                    for extent in shapes.extents:
                        self._runner.plan(extent.shapes[: len(prepared.inputs)])
                else:
                    with suppress(DeviceError):  # smaller shapes may still fit the device
                        self._runner.reserve(shapes.work_size)
            else:
                self.record.segmented = True
                self._segments = SegmentRunner(prepared, runner)
                undo.callback(self._segments.release)
            self.release = undo.pop_all().close

    def describe_aipp(self, index: int) -> Any:
        from ge.compat.ascendcl import aipp  # few programs ask, and it imports the front end

        shapes = self._shapes
        if index not in self._aipp:
            name, stated = shapes.ports.inputs[index].name, shapes.interface.inputs[index]
            self._aipp[index] = aipp.describe(name, stated, len(shapes.extents))
        return self._aipp[index][0]

    def _input_shapes(self, tensors: Any) -> list[native.Dims]:
        shapes = [native.dims_of(tensors[i]) for i in range(self.record.runner.input_count)]
        self._shapes.check_ranges(shapes)
        return shapes

    def plan(self, tensors: Any) -> Any:
        with native.own_work():
            return self._runner.plan(self._input_shapes(tensors))

    def run_segments(self, tensors: Any, buffers: Any) -> None:
        shapes = self._input_shapes(tensors)
        results = self._segments.run(shapes, buffers, self._shapes.stated_sizes(shapes))
        outputs = zip(self._shapes.ports.outputs, results, strict=True)
        for index, (port, shape) in enumerate(outputs, len(shapes)):
            tensors[index][0] = native.tensor(port.desc.dtype, shape)
