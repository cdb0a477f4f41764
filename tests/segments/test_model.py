"""A model of several segments, as a user and a file see it."""

import copy
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

import ge
from ge.loader import DavinciModel
from ge.model import om
from ge.model.descs import Edge
from ge.tools.cli import main
from tests.onnx.support import assert_close, parse, peer, weights
from tests.segments.models import ALL_FEEDS, everything, feeds

VERSION_1 = Path(__file__).with_name("version_1.om")


@pytest.fixture(scope="module")
def expected():
    return [*map(peer(everything()), ALL_FEEDS)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("segments") / "model.om"
    with ge.compile(everything()) as model:
        model.save(path)
    return path


def assert_right(path, expected):
    with ge.load(path) as model:
        for given, wanted in zip(ALL_FEEDS, expected, strict=True):
            assert_close(model.run(given), wanted)


def test_it_runs_from_a_file(saved, expected):
    assert_right(saved, expected)


def test_a_file_of_the_first_release_still_runs(expected):
    assert_right(VERSION_1, expected)


def test_equal_models_give_equal_files(saved, tmp_path):
    ge.compile(everything()).save(tmp_path / "compiled.om")
    ge.load(saved).save(tmp_path / "loaded.om")
    assert {path.read_bytes() for path in tmp_path.iterdir()} == {saved.read_bytes()}


def test_it_is_lowered_again_for_other_kernels(saved, expected, tmp_path):
    stored = om.load(saved)
    for segment in stored.segments:
        segment.attrs["_kernel_version"], segment.tasks = -1, []
    om.save(stored, tmp_path / "old.om")
    assert_right(tmp_path / "old.om", expected)
    ge.load(tmp_path / "old.om").save(tmp_path / "new.om")
    assert_right(tmp_path / "new.om", expected)


def test_a_weight_of_several_segments_is_stored_once(tmp_path):
    model = parse("""g (float[n, 256] x, bool[n] keep) => (y) {
        a = MatMul(x, w)  top = ReduceMax<keepdims = 0>(a)  count = Cast<to = 7>(top)
        zero = Sub(count, count)  rows = Range(zero, count, count)  b = Gather(a, rows)
        y = MatMul(b, w) }""")
    model.graph.initializer.append(numpy_helper.from_array(w := weights(256, 256), "w"))
    ge.compile(model).save(tmp_path / "model.om")
    stored = om.load(tmp_path / "model.om")
    assert len(stored.segments) == 2
    assert w.nbytes <= (tmp_path / "model.om").stat().st_size < 1.2 * w.nbytes


@pytest.mark.parametrize("shapes", [[], ["--input-shapes", "x:5,4"]])
def test_check(saved, capsys, shapes):
    assert main(["check", str(saved), *shapes]) == 0
    assert " segments\n" in capsys.readouterr().out


def test_check_finds_a_fault_in_a_segment(saved, tmp_path, capsys):
    stored = om.load(saved)
    stored.segments[0].tasks.pop()
    om.save(stored, tmp_path / "bad.om")
    assert main(["check", str(tmp_path / "bad.om")]) == 1
    assert "in segment 0, " in capsys.readouterr().out


def test_many_threads(saved, expected):
    with ge.load(saved) as model, ThreadPoolExecutor(4) as pool:
        for found, wanted in zip(pool.map(model.run, ALL_FEEDS * 20), expected * 20, strict=True):
            assert_close(found, wanted)
    with pytest.raises(ge.GeError, match="closed"):
        model.run(feeds())


def test_ports(saved):
    model = ge.load(saved)
    assert [x.shape for x in model.inputs] == [("n", 4), (2,), (1,), ()]
    assert [y.shape for y in model.outputs[:2]] == [(None, 4), (None, None)]
    for change, error, message in [
        ({"x": weights(5, 3)}, ge.ShapeError, r"expected shape \(n, 4\)"),
        ({"x": weights(5, 4, 1)}, ge.ShapeError, "rank 3"),
        ({"x": np.zeros((5, 4))}, ge.ArgumentError, "float64"),
        ({"other": 1}, ge.ArgumentError, 'no input "other"'),
    ]:
        with pytest.raises(error, match=message):
            model.run(feeds() | change)
    single = DavinciModel()
    single.assign(om.load(saved))
    with pytest.raises(ge.ModelError, match="host program"):
        single.init()


def test_out(saved, expected):
    model, given = ge.load(saved), feeds()
    out = {name: np.empty_like(expected[0][name]) for name in ("folded", "picked")}
    results = model.run(given, out)
    assert all(results[name] is array for name, array in out.items())
    assert_close(results, expected[0])
    with pytest.raises(ge.ShapeError, match=r"must have shape \(10, 2\)"):
        model.run(given, {"folded": weights(2, 10)})
    with pytest.raises(ge.ArgumentError, match="overlaps"):
        model.run(given, {"folded": given["x"].reshape(10, 2)})


def test_outputs_share_memory_with_nothing():
    model = parse("""g (float[n] x) => (a, b, same, fixed) <float[1] k = {3}> {
        a = NonZero(x)  b = Identity(a)  same = Identity(x)  fixed = Identity(k) }""")
    x = np.float32([1, 0, 2])
    arrays = [x, *ge.compile(model).run({"x": x}).values()]
    assert all(array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


def test_a_segment_checks_the_dims_that_it_computes(tmp_path):
    model = parse("""g (float[n] x) => (y) {
        both = Concat<axis = 0>(x, x)  places = NonZero(both)  y = Gather(both, places) }""")
    with DavinciModel() as last:
        last.assign(ge.compile(model)._open().ge_model.segments[-1])
        last.init()
        names = [port.name for port in last.prepared.ports.inputs]
        arrays = [weights(5), np.zeros((1, 1), np.int64), np.empty((0, 3), np.uint8)]
        with pytest.raises(ge.ShapeError, match="dim 0 is 5, but the other dims make it 6"):
            last.run(dict(zip(names, arrays, strict=True)))


def test_any_changed_byte_is_found(saved, tmp_path):
    data, rng = saved.read_bytes(), random.Random(0)
    for place in [156, *rng.sample(range(len(data)), 60)]:
        (tmp_path / "bad.om").write_bytes(
            data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]
        )
        with pytest.raises(ge.GeError):
            ge.load(tmp_path / "bad.om")


def test_a_malformed_host_program_raises_only_our_errors(saved, tmp_path):
    sound, rng, refused = om.load(saved), random.Random(0), 0
    for _ in range(60):
        stored = copy.copy(sound)
        stored.graphs = copy.deepcopy(sound.graphs)
        graph = rng.choice(stored.graphs[:1] * 3 + stored.graphs)
        op, other = rng.choice(graph.ops), rng.choice(graph.ops)
        match rng.randrange(6):
            case 0:
                op.type = other.type
            case 1:
                op.attrs = {key: rng.choice([-1, 1, 99, "x", [0]]) for key in op.attrs}
            case 2:
                op.inputs[-1:] = [Edge(other.id, rng.randrange(2))]
            case 3:
                op.output_descs = other.output_descs
            case 4:
                op.subgraph_names = [rng.choice(stored.graphs).name]
            case 5:
                stored.segments = rng.sample(sound.segments, len(sound.segments) - 1)
        refused += 1
        with suppress(ge.GeError):
            om.save(stored, tmp_path / "bad.om")
            with ge.load(tmp_path / "bad.om") as model:
                model.run(feeds())
            refused -= 1
    assert refused > 30
