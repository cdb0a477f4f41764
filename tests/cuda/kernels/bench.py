"""Runs one operator's kernel on arrays, and compares it with the operator's reference."""

from contextlib import ExitStack, contextmanager

import numpy as np

from ge.cuda import depthwise, products, tiles
from ge.cuda.card import open_card
from ge.cuda.plans import SCRATCH_SIZE, Call, Plan, Site, Tensor, find_planner
from ge.cuda.weights import is_depthwise, layout_name
from ge.engines.layouts import find_layout
from ge.errors import DeviceError
from ge.ir.types import TensorType
from ge.ops.base import run_reference
from ge.ops.products import WithEpilogue
from ge.ops.windows import FusedConv2D

GUARD, POISON = 256, 0xFF  # bytes around every operand. As floats they are NaN.
TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}  # of the largest result

_rng = np.random.default_rng(0)


def numbers(*shape, dtype=np.float32):
    if np.dtype(dtype).kind == "f":
        return _rng.standard_normal(shape).astype(dtype)
    return _rng.integers(0 if dtype is bool else -9, 2 if dtype is bool else 10, shape).astype(
        dtype
    )


def assert_matches(found, wanted, what=""):
    if wanted.dtype.kind != "f":
        np.testing.assert_array_equal(found, wanted, err_msg=what)
    else:
        scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
        tolerance = TOLERANCES[wanted.dtype.name] * scale
        np.testing.assert_allclose(found.astype(float), wanted, 0, tolerance, err_msg=what)


def as_stored(op, inputs):
    if not isinstance(op, WithEpilogue):
        return inputs
    x, weights, *addends = inputs
    layout = find_layout(layout_name(op, weights.shape))
    layout.pack(weights, stored := np.zeros(layout.stored_shape(weights.shape), weights.dtype))
    return x, stored, *addends


class Bench:
    def __init__(self, cuda):
        self.cuda, self.card = cuda, open_card(0)

    def check(self, op, *inputs, **options):
        assert_matches(self.result(op, *inputs, **options), *run_reference(op, inputs), repr(op))

    def check_every_way(self, op, *inputs, only=bool):
        """Of computing a product. Returns the families of those that ran."""
        (wanted,) = run_reference(op, inputs)
        tensors = [x if x is None else Tensor(x.dtype, x.shape) for x in (wanted, *inputs)]
        site, problem = Site(self.card, True, fixed=True), products.problem_of(op, *tensors)
        if isinstance(op, FusedConv2D) and is_depthwise(op, inputs[1].shape):
            ways = depthwise.ways(site, problem)
        else:
            ways = *products.ways_of(site, problem), *tiles.ways(site, problem)
        ran = set()
        for name, build in dict(way for way in ways if only(way.name)).items():
            try:
                launcher = build()
            except DeviceError:  # cuDNN withdraws some of its own suggestions
                assert name.startswith("cudnn")
                continue
            assert_matches(self.run(launcher, as_stored(op, inputs), wanted), wanted, name)
            ran.add(name.split()[0])
        return ran

    def result(self, op, *inputs, shift=0, fixed=False):
        """`shift` moves every operand that many elements off its alignment."""
        (wanted,) = run_reference(op, inputs)
        types = [x if x is None else TensorType(x.dtype, x.shape) for x in (wanted, *inputs)]
        planner = find_planner(op, types[0], types[1:])
        assert planner, f"{op} has no kernel"
        plan = Plan(planner, self.card, fixed, op, types[0], types[1:])

        def launch(call):
            plan.enqueue(call.stream, list(filter(None, call.addresses)), *call[2:])

        return self.run(launch, as_stored(op, inputs), wanted, shift)

    def run(self, launch, inputs, like, shift=0):
        """The result, if the launch has written nothing around it."""
        blank = np.full(like.nbytes, POISON, np.uint8).view(like.dtype)
        with ExitStack() as stack:
            stream = self.cuda.ask("cuStreamCreate", 1)
            stack.callback(self.cuda.call, "cuStreamDestroy_v2", stream)
            places = [
                0 if x is None else stack.enter_context(self._placed(x, shift))
                for x in (*inputs, blank)
            ]
            scratch = self.cuda.ask("cuMemAlloc_v2", SCRATCH_SIZE)
            stack.callback(self.cuda.call, "cuMemFree_v2", scratch)
            self.cuda.call("cuCtxSynchronize")
            launch(Call(stream, places, scratch, scratch, 1))
            self.cuda.call("cuStreamSynchronize", stream)
            data = np.empty(like.nbytes + 2 * GUARD, np.uint8)
            self.cuda.call("cuMemcpyDtoH_v2", data.ctypes.data, places[-1] - GUARD, data.size)
        assert (np.r_[data[:GUARD], data[-GUARD:]] == POISON).all(), "it writes beyond its result"
        return data[GUARD:-GUARD].view(like.dtype).reshape(like.shape)

    @contextmanager
    def _placed(self, array, shift):
        start = GUARD + shift * array.itemsize
        data = bytes([POISON]) * start + array.tobytes() + bytes([POISON]) * GUARD
        address = self.cuda.ask("cuMemAlloc_v2", len(data))
        try:
            self.cuda.call("cuMemcpyHtoD_v2", address, data, len(data))
            yield address + start
        finally:
            self.cuda.call("cuMemFree_v2", address)
