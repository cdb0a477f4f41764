"""ONNX's own backend tests: the node cases, and the light models."""

import pickle
import re
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest

import ge
from ge.files import write_atomically

# Each of these must be refused, with a message that holds the reason.
REFUSED = {
    r"the element type string is not supported": (
        r"equal_string|label_encoder|regex_full_match|string_(concat|split)|strnormalizer"
    ),
    r"image files are not decoded": r"image_decoder",
    r"text is not supported": r"tfidfvectorizer",
    r"the domain \S+ is not supported": r"ai_onnx_ml|adagrad|adam|momentum",
}
# These hold the draws of one generator. test_random.py checks the distributions.
RANDOM = r"bernoulli|training_dropout(_default)?(_mask)?$"


def as_array(value):
    if isinstance(value, bytes):
        value = onnx.load_tensor_from_string(value)
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def as_value(value, info):
    if isinstance(value, bytes) and info.type.HasField("sequence_type"):
        return onnx.numpy_helper.to_list(onnx.SequenceProto.FromString(value))
    if isinstance(value, bytes) and info.type.HasField("optional_type"):
        return onnx.numpy_helper.to_optional(onnx.OptionalProto.FromString(value))
    return as_array(value)


def generate_cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    models = (c.model or onnx.load(Path(c.model_dir, "model.onnx")) for c in cases)
    return {
        c.name: (model.SerializeToString(), c.data_sets or read_data(c.model_dir), c.rtol, c.atol)
        for c, model in zip(cases, models, strict=True)
    }


def read_data(folder):
    """Earlier releases of onnx ship their cases as files."""

    def read(paths):
        return [path.read_bytes() for path in sorted(paths, key=lambda p: (len(p.name), p.name))]

    data_sets = Path(folder).glob("test_data_set_*")
    return [(read(d.glob("input_*.pb")), read(d.glob("output_*.pb"))) for d in data_sets]


@cache
def node_cases(config):
    """Generating them takes seconds, so they are kept in pytest's cache."""
    if not hasattr(config, "cache"):
        return generate_cases()
    path = config.cache.mkdir("onnx") / f"cases-{onnx.__version__}-{np.__version__}.pickle"
    if not path.exists():
        write_atomically(path, [pickle.dumps(generate_cases())])
    return pickle.loads(path.read_bytes())


def pytest_generate_tests(metafunc):
    def parameter(name):
        for reason, names in REFUSED.items():
            if re.search(names, name):
                refusal = pytest.RaisesExc(ge.UnsupportedError, match=reason)
                return pytest.param(name, marks=pytest.mark.xfail(reason=reason, raises=refusal))
        if re.search(RANDOM, name):  # not strict, since a draw may match by chance
            mark = pytest.mark.xfail(reason="random", raises=AssertionError, strict=False)
            return pytest.param(name, marks=mark)
        return name

    if "name" in metafunc.fixturenames:
        metafunc.parametrize("name", [*map(parameter, node_cases(metafunc.config))])


def test_node(name, pytestconfig):
    check_node(node_cases(pytestconfig)[name], "CPU")


def check_node(case, device):
    model, data_sets, rtol, atol = case
    model = onnx.ModelProto.FromString(model)
    prepared = ge.onnx_backend.prepare(model, device)
    for inputs, outputs in data_sets:
        results = prepared.run([*map(as_value, inputs, model.graph.input)])
        check_value([*results], [*map(as_value, outputs, model.graph.output)], rtol, atol)


def check_value(found, wanted, rtol, atol):
    if wanted is None:
        assert found is None
    elif isinstance(wanted, list):
        assert isinstance(found, list)
        for pair in zip(found, wanted, strict=True):
            check_value(*pair, rtol, atol)
    else:
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.name == "bfloat16":  # with the tolerance of ONNX's own runner
            np.testing.assert_allclose(np.float32(found), np.float32(wanted), 2**-6, atol)
        elif wanted.dtype.itemsize == 1:
            np.testing.assert_array_equal(np.float32(found), np.float32(wanted))
        else:
            np.testing.assert_allclose(found, wanted, rtol, atol)


LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


@pytest.mark.parametrize("path", sorted(LIGHT.glob("*.onnx")), ids=lambda path: path.stem)
def test_light_model(path):
    wanted = as_array(onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb")))
    with ge.compile(path) as model:
        (x,) = model.inputs
        count = np.prod(x.shape)
        feed = (np.arange(count).reshape(x.shape) / count).astype(x.dtype)
        (found,) = model.run({x.name: feed}).values()
    np.testing.assert_allclose(found, wanted, 1e-3, 1e-7)
