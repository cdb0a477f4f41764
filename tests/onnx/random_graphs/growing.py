"""Grows a graph one motif at a time, running each motif on ONNX Runtime.

A motif that the peer refuses is dropped, so motifs need no shape inference of their own. So is one
whose result is unstable: every tensor has a twin that is disturbed by a few rounding errors, and
the two must stay close. What remains can be compared with a tight tolerance.
"""

import itertools
import random
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as peer_errors

from tests.onnx.support import Input, as_constant, make_model, peer

RUNS = 3  # input shapes that one compile must serve
MAX_ELEMENTS, MAX_MAGNITUDE = 40_000, 1e3
NOISE, MAX_DRIFT = 1e-6, 2e-5  # as shares of a tensor's largest value

_PEER_ERRORS = (
    *(peer_errors.Fail, peer_errors.InvalidArgument, peer_errors.InvalidGraph),
    *(peer_errors.NotImplemented, peer_errors.RuntimeException),
)


class Unsuitable(Exception):
    """The motif does not fit the tensors that there are."""


@dataclass(eq=False)
class Tensor:
    name: str
    runs: list = field(default_factory=list)
    twins: list = field(default_factory=list)

    @property
    def rank(self):
        return self.runs[0].ndim

    @property
    def shape(self):
        """An int for a dim that is the same in all runs, and otherwise a tuple of its sizes."""
        columns = zip(*(run.shape for run in self.runs), strict=True)
        return [sizes[0] if len(set(sizes)) == 1 else sizes for sizes in columns]


class Grower:
    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.opset = self.random.choice([14, 17, 18, 20, 21])
        self.inputs, self.nodes, self.constants, self.pool = {}, [], [], []
        self._names = (f"v{i}" for i in itertools.count())
        self._made = []
        self._dynamic = self.chance(0.6)
        self._sizes = {
            "n": [self.between(0 if self.chance(0.1) else 1, 3) for _ in range(RUNS)],
            **{name: [self.between(1, 14) for _ in range(RUNS)] for name in "hw"},
        }

    def chance(self, probability):
        return self.random.random() < probability

    def choose(self, *options):
        return self.random.choice(options)

    def between(self, low, high):
        return self.random.randint(low, high)

    def add_input(self, *shape):
        fixed = {name: sizes[0] for name, sizes in self._sizes.items()}
        spec = Input(*(dim if self._dynamic else fixed.get(dim, dim) for dim in shape))
        x = Tensor(next(self._names))
        for run in range(RUNS):
            x.runs.append(spec.draw(self.rng, {k: v[run] for k, v in self._sizes.items()}))
        x.twins = [*map(self._disturbed, x.runs)]
        self.inputs[x] = spec
        self.pool.append(x)

    def pick(self, condition=lambda x: True):
        """A float tensor, most often a recent one."""
        fitting = [x for x in self.pool if x.runs[0].dtype == np.float32 and condition(x)]
        if not fitting:
            raise Unsuitable
        return fitting[-1] if self.chance(0.6) else self.random.choice(fitting[-12:])

    def weights(self, *shape, scale=1.0):
        return (self.rng.normal(size=shape) * scale).astype(np.float32)

    def op(self, op_type, *operands, outputs=None, **attrs):
        """Add a node. An operand that is not a Tensor or None is a constant."""
        results = [Tensor(next(self._names)) for _ in range(outputs or 1)]
        names = ["" if x is None else self._name_of(x) for x in operands]
        self.nodes.append(helper.make_node(op_type, names, [y.name for y in results], **attrs))
        self._made += results
        return results if outputs else results[0]

    def subgraph(self, parameters, body):
        """The graph of `body(*tensors)`, for parameters given as Inputs."""
        outer = self.nodes, self._made
        self.nodes, self._made = [], []
        try:
            tensors = [Tensor(next(self._names)) for _ in parameters]
            results = [self.op("Identity", y) for y in body(*tensors)]
            infos = [spec.info(x.name) for spec, x in zip(parameters, tensors, strict=True)]
            outputs = [onnx.ValueInfoProto(name=y.name) for y in results]
            return helper.make_graph(self.nodes, "body", infos, outputs)
        finally:
            self.nodes, self._made = outer

    def attempt(self, motif):
        node_count, constant_count, self._made = len(self.nodes), len(self.constants), []
        try:
            motif(self)
            self._evaluate(self.nodes[node_count:], self.constants[constant_count:])
        except (Unsuitable, *_PEER_ERRORS):
            del self.nodes[node_count:], self.constants[constant_count:]
            return False
        self.pool += self._made
        return True

    def finish(self):
        """The model, and for each run its feeds and the wanted outputs."""
        read = _names_read(self.nodes)
        made = [x for x in self.pool if x not in self.inputs]
        share = self.choose(0, 0, 0.05, 0.3)
        outputs = [x for x in made if x.name not in read or self.chance(share)] or self.pool[-1:]
        infos = [spec.info(x.name) for x, spec in self.inputs.items()]
        model = self._model(self.nodes, infos, outputs, self.constants)
        return model, [
            tuple({x.name: x.runs[run] for x in side} for side in (self.inputs, outputs))
            for run in range(RUNS)
        ]

    def _name_of(self, operand):
        if isinstance(operand, Tensor):
            return operand.name
        self.constants.append(numpy_helper.from_array(as_constant(operand), next(self._names)))
        return self.constants[-1].name

    def _model(self, nodes, infos, outputs, constants):
        results = [onnx.ValueInfoProto(name=y.name) for y in outputs]
        return make_model(helper.make_graph(nodes, "g", infos, results, constants), self.opset)

    def _evaluate(self, nodes, constants):
        read = _names_read(nodes)
        sources = [x for x in self.pool if x.name in read]
        infos = [Input(*[None] * x.rank, dtype=x.runs[0].dtype).info(x.name) for x in sources]
        run_motif = peer(self._model(nodes, infos, self._made, constants))
        for run in range(RUNS):
            found = run_motif({x.name: x.runs[run] for x in sources})
            twins = run_motif({x.name: x.twins[run] for x in sources})
            for y in self._made:
                if not _is_usable(found[y.name], twins[y.name]):
                    raise Unsuitable
                y.runs.append(found[y.name])
                y.twins.append(self._disturbed(twins[y.name]))

    def _disturbed(self, array):
        if array.dtype != np.float32:
            return array
        noise = self.rng.uniform(-NOISE, NOISE, array.shape) * np.abs(array).max(initial=0)
        return np.asarray(array + noise, np.float32)


def _names_read(nodes):
    inner = (_names_read(attr.g.node) for node in nodes for attr in node.attribute)
    return {name for node in nodes for name in node.input}.union(*inner)


def _is_usable(array, twin):
    if array.size > MAX_ELEMENTS or array.ndim > 6:
        return False
    if array.dtype != np.float32:
        return np.array_equal(array, twin)
    largest = np.abs(array).max(initial=1)
    return largest < MAX_MAGNITUDE and np.abs(array - twin).max(initial=0) <= MAX_DRIFT * largest
