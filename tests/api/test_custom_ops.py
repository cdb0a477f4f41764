"""ge.register_op."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import ge
from ge.model import om
from ge.rt import config
from tests.api.models import parse
from tests.api.test_model import run_python

EXAMPLES = Path(__file__).parents[2] / "examples"
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def using(node, outputs="float[n, 3] y"):
    return parse(f"g (float[n, 3] x) => ({outputs}) {{ {node} }}")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("custom") / "libscale_shift.so"
    compiler = sysconfig.get_config_var("CC").split()
    flags = ["-std=c99", "-Wall", "-Werror", "-shared", "-fPIC", *config.compiler_flags()]
    subprocess.run([*compiler, *flags, EXAMPLES / "custom_op.c", "-o", path], check=True)
    return path


def test_the_example_runs(library):
    command = [
        sys.executable,
        "-c",
        f"exec(open({str(EXAMPLES / 'custom_op.py')!r}).read())",
        library,
    ]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output.split() == ["[[", "9.", "7.]", "[19.", "13.]]"]


def test_a_python_op_with_several_outputs_and_computed_shapes():
    ge.register_op(
        "example::Twice",
        lambda x, *, gains: (np.concatenate([x * gain for gain in gains]), x > 2),
        infer=lambda x, *, gains: [(x.dtype, (len(gains) * x.shape[0], 3)), ("bool", x.shape)],
        attributes={"gains": list[float]},
    )
    node = "y, big = example.Twice <gains = [1.0, -1.0]> (x)"
    found = ge.compile(using(node, "float[?, 3] y, bool[n, 3] big")).run({"x": X})
    np.testing.assert_array_equal(found["y"], np.concatenate([X, -X]))
    np.testing.assert_array_equal(found["big"], X > 2)


@pytest.mark.parametrize("key", ["b", "x", "N", "filter_format"])
def test_an_attribute_may_have_a_name_that_built_in_ops_use(key):
    ge.register_op("Times", lambda x, /, **attrs: x * attrs[key], attributes={key: 2})
    graph = ge.Graph({"y": ge.op.Times(ge.op.Data(shape=X.shape, name="x"), **{key: 3})})
    for source in (graph, using(f"y = example.Times <{key} = 3> (x)")):
        np.testing.assert_array_equal(ge.compile(source).run({"x": X})["y"], X * 3)


def test_a_users_op_may_have_the_name_of_a_built_in_one():
    ge.register_op("example::Relu", lambda x: x + 1)
    model = ge.compile(using("z = example.Relu(x) y = Relu(z)"))
    np.testing.assert_array_equal(model.run({"x": X - 3})["y"], np.maximum(X - 2, 0))


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda x: 1 / 0, "division by zero"),
        (lambda x: x[0], "shape|float32"),
        (lambda x: x.astype(np.float64), "float64"),
    ],
)
def test_a_failing_op_is_named(compute, message):
    ge.register_op("Faulty", compute)
    with pytest.raises(ge.GeError, match=rf"(?s)Faulty.*({message})"):
        ge.compile(using("y = example.Faulty(x)")).run({"x": X})


@pytest.mark.parametrize("infer", [lambda x: None, lambda x: ("U3", (1,)), lambda x: ("f4", (-1,))])
def test_a_bad_type_from_infer_is_refused(infer):
    ge.register_op("Misshapen", lambda x: x, infer=infer)
    with pytest.raises(ge.ShapeError, match="Misshapen"):
        ge.compile(using("y = example.Misshapen(x)"))


def test_a_dynamic_dim_takes_numpy_integers_but_no_fractions():
    def scaled(factor):
        ge.register_op(
            "Halved",
            lambda x: x[: len(x) // 2],
            infer=lambda x: (x.dtype, (x.shape[0] * factor // np.int64(4), 3)),
        )
        return ge.compile(using("y = example.Halved(x)", "float[?, 3] y"))

    np.testing.assert_array_equal(scaled(np.int64(2)).run({"x": X})["y"], X[:1])
    with pytest.raises(ge.ShapeError, match="integer"):
        scaled(2.5)


def test_a_model_keeps_the_op_that_it_was_made_with():
    def overlap(x):
        return model.run({"x": x - 1})["y"] if x.min() == X.min() else x

    ge.register_op("Kept", overlap)
    model = ge.compile(using("y = example.Kept(x)"))
    ge.register_op("Kept", np.negative)
    np.testing.assert_array_equal(model.run({"x": X})["y"], X - 1)


def test_attributes_are_checked():
    ge.register_op("Scaled", lambda x, *, by: x * by, attributes={"by": float})
    for node, message in (
        ("y = example.Scaled(x)", "needs"),
        ("y = example.Scaled<by=1.0, z=1>(x)", "z"),
    ):
        with pytest.raises(ge.GeError, match=message):
            ge.compile(using(node))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either"),
        ({"compute": 3}, "functions"),
        ({"compute": abs, "library": "a.so", "kernel": "k"}, "either"),
        ({"compute": abs, "attributes": {"a": dict}}, "declared as"),
        ({"compute": abs, "attributes": {"a": dict[int, int]}}, "declared as"),
        ({"compute": abs, "attributes": {"a": ["text"]}}, "declared as"),
        ({"compute": abs, "attributes": {"is_loop_active": True}}, "name of an attribute"),
        ({"compute": abs, "attributes": {"a b": 1}}, "name of an attribute"),
        ({"library": "absent.so", "kernel": "k"}, "No such file"),
        ({"library": __file__, "kernel": "k"}, "cannot load"),
    ],
)
def test_bad_registrations_are_refused(arguments, message):
    with pytest.raises(ge.GeError, match=message):
        ge.register_op("Bad", **arguments)


LOAD = """
    import sys, numpy as np, ge
    for allow_code in (False, True):
        try:
            model = ge.load(sys.argv[1], allow_code=allow_code)
            print(model.run({"x": np.ones((20000, 3), "float32")})["y"].mean())
        except ge.GeError as error:
            print(error.remedy)
"""


def test_a_c_op_runs_on_a_python_without_memfd_create(library, tmp_path, monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)
    (unseen := tmp_path / "unseen.so").write_bytes(library.read_bytes() + b"\0")
    attributes = {"scale": 2.0, "shift": 0.5}
    ge.register_op("ScaleShift", library=unseen, kernel="scale_shift", attributes=attributes)
    model = ge.compile(using("y = example.ScaleShift(x)"))
    assert model.run({"x": np.ones((1, 3), np.float32)})["y"].tolist() == [[2.5] * 3]


def test_a_saved_python_op_needs_its_registration(tmp_path):
    ge.register_op("Negated", np.negative)
    ge.compile(using("y = example.Negated(x)")).save(path := tmp_path / "python.om")
    np.testing.assert_array_equal(ge.load(path).run({"x": X})["y"], -X)
    assert run_python(LOAD, path).count("ge.register_op") == 2


@pytest.mark.parametrize("kernel_version", [None, 0])
def test_a_saved_c_op_travels_with_the_file_and_runs_only_if_allowed(
    library, tmp_path, kernel_version
):
    attributes = {"scale": 1.0, "shift": 0.5}
    ge.register_op("ScaleShift", library=library, kernel="scale_shift", attributes=attributes)
    ge.compile(using("y = example.ScaleShift <scale = 3.0> (x)")).save(path := tmp_path / "c.om")
    if kernel_version is not None:
        stored = om.load(path)
        stored.attrs["_kernel_version"] = kernel_version
        om.save(stored, path)
    refusal, result = run_python(LOAD, path).splitlines()
    assert "allow_code=True" in refusal
    assert result == "3.5"
