"""Plans made of CUDA's copies alone, so that the driver is tested without compiling a kernel."""

from math import prod

import numpy as np

from ge.errors import GeError
from ge.loader.testing import ModelBuilder
from ge_native.cuda.pieces import statistics


class Plans:
    """Stands in for `ge.cuda.plan`, and counts its calls. Every tensor is of int64."""

    def __init__(self, cuda):
        self.cuda = cuda
        self.planned, self.enqueued = [], []
        self.before_enqueue = lambda stream: None

    def __call__(self, device, op, operands, params):
        assert self.cuda.ask("cuCtxGetCurrent") == self.cuda.ask("cuDevicePrimaryCtxRetain", device)
        self.planned.append((op.name, operands, params))
        if any(param < 0 for param in params):
            raise GeError("a parameter is negative")
        return Plan(self, op, 8 * prod(operands[0][1]), params)


class Plan:
    def __init__(self, plans, op, size, params):
        self.plans, self.op, self.size, self.params = plans, op, size, params

    def enqueue(self, stream, addresses, scratch, fault, tag):
        plans, size, (*sources, target) = self.plans, self.size, addresses
        plans.enqueued.append(self.op.name)
        plans.tag = tag
        plans.before_enqueue(stream)

        def copy(to, source, count=size):
            if count:
                plans.cuda.call("cuMemcpyAsync", to, source, count, stream)

        match self.op.type:
            case "roll":
                shift = 8 * self.params[0] % (size or 1)
                copy(target + shift, sources[0], size - shift)
                copy(target, sources[0] + size - shift, shift)
            case "join":
                for index, source in enumerate(sources):
                    copy(target + index * size, source)
            case "delay":
                copy(target, scratch)
                copy(scratch, sources[0])
            case "complain":  # its input is the fault record
                copy(fault, sources[0], 16)

    def explain(self, value):
        return f"{value} is bad data"


class Builder(ModelBuilder):
    def __init__(self):
        super().__init__(_engine="cuda")

    def longs(self, name, *shape):
        dims = [self.symbol(dim) if isinstance(dim, str) else dim for dim in shape]
        return self.input(name, dims, "int64")

    def apply(self, kernel, *inputs, params=(), shape=None, **attrs):
        result = self.tensor(shape or inputs[0].desc.shape, "int64")
        self.native(kernel, inputs, [result], params, **attrs)
        return result


def rolls(*shape, count=3):
    """y is x, rolled by one place at each of `count` nodes."""
    builder = Builder()
    value = builder.longs("x", *shape)
    for index in range(count):
        value = builder.apply("roll", value, params=[1], name=f"roll{index}")
    builder.output("y", value)
    return builder


def longs(values):
    return np.array(values, np.int64)


class Counts:
    """How pieces have run since this was made."""

    def __init__(self):
        self.start = statistics()

    def expect(self, eager=0, captured=0, replayed=0, failed_captures=0):
        now = statistics()
        seen = {key: now[key] - self.start[key] for key in now if key != "cause"}
        wanted = {"eager": eager, "captured": captured, "replayed": replayed}
        assert seen == wanted | {"failed_captures": failed_captures}, now["cause"]
        self.start = now
