"""Options, shape ranges and gears."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ge
from ge import op
from ge.errors import Status
from tests.session.support import Gated, X, failing, scaling


@pytest.mark.parametrize(
    "options",
    [
        {"ge.graphRunMode": "train"},
        {"ge.runFlag": 2},
        {"ge.streamMaxParallelNum": "AIcoreEngine:0"},
        {"ge.streamMaxParallelNum": "AIcoreEngine:1,AIcoreEngine:2"},
        {"ge.streamNum": "0"},
        {"ge.perfLevel": "1"},
        {"ge.fpCeilingMode": "3"},
        {"ge.exec.variable_acc": "maybe"},
        {"ge.disabledPasses": "no_such_pass"},
        {"ge.runFlag": None},
        ["ge.runFlag"],
    ],
)
def test_a_bad_option_is_refused_at_every_level(session, options):
    for call in (ge.initialize, ge.Session, lambda given: session.add_graph(0, scaling(), given)):
        with failing(Status.GE_GRAPH_OPTIONS_INVALID):
            call(options)


def test_graph_options_override_session_options_which_override_global_ones():
    def loads(session_options, graph_options):
        with ge.Session(session_options, executor=(executor := Gated())) as session:
            session.add_graph(0, scaling(), graph_options)
            session.build_graph(0)
            loaded = bool(executor.events)
            assert_array_equal(session.run_graph(0, [X]), [2 * X])
        return loaded

    on, off = {"ge.runFlag": True}, {"ge.runFlag": "0", "ge.socVersion": "Ascend910"}
    ge.initialize(off)
    try:
        assert [loads({}, {}), loads(on, {}), loads(on, off)] == [False, True, False]
    finally:
        ge.initialize()


def test_an_ignored_option_is_reported_once(session, caplog):
    for graph_id in range(2):
        session.add_graph(graph_id, scaling(), {"ge.runFlags": 0, "ge.inputShape": "x:2,3"})
    assert caplog.messages == ['GE ignores these options: "ge.runFlags"']


def test_pass_options_reach_the_compiler(session, tmp_path):
    session.add_graph(0, scaling(), {"ge.dumpGraphPath": tmp_path, "ge.graphRunMode": 1})
    session.build_graph(0)
    assert "Constant" in min(path for path in tmp_path.rglob("*") if path.is_file()).read_text()


def pair():
    x, y = op.Data(name="x", shape=(2, 3)), op.Data(name="y")
    return ge.Graph([op.Neg(x), op.Neg(y)])


def ranged(text):
    return {
        "ge.exec.dataInputsShapeRange": text,
        "ge.exec.dynamicGraphExecuteMode": "dynamic_execute",
    }


def geared(shapes, gears, key="ge.dynamicDims"):
    return {"ge.inputShape": shapes, key: gears}


def run(session, *shapes):
    arrays = [np.ones(shape, np.float32) for shape in shapes]
    for found, array in zip(session.run_graph(0, arrays), arrays, strict=True):
        assert_array_equal(found, -array, strict=True)


def test_ranges_admit_their_sizes_with_one_compile(session):
    session.add_graph(0, pair(), ranged("[1~20, 3], [-1, 2~-1]"))
    run(session, (1, 3), (0, 2))
    run(session, (20, 3), (50, 90))
    for shapes, message in (
        (((21, 3), (1, 2)), "dim 0 must be from 1 to 20"),
        (((0, 3), (1, 2)), "dim 0 must be from 1 to 20"),
        (((1, 3), (1, 1)), "dim 1 must be from 2"),
        (((1, 4), (1, 2)), '"x"'),
    ):
        with failing(Status.PARAM_INVALID, message):
            run(session, *shapes)


def test_gears_admit_only_their_combinations(session):
    session.add_graph(0, pair(), geared("x:-1,3;y:-1", "1,16;2,16;4,32"))
    for rows, length in ((4, 32), (1, 16), (2, 16)):
        run(session, (rows, 3), (length,))
    for rows, length in ((3, 16), (1, 32)):
        with failing(Status.PARAM_INVALID, r"gears \(1, 16\), \(2, 16\), \(4, 32\)"):
            run(session, (rows, 3), (length,))


def test_a_hundred_batch_sizes(session):
    sizes = ",".join(str(2 * n) for n in range(1, 101))
    session.add_graph(0, scaling(-1), geared("x:-1,3", sizes, "ge.dynamicBatchSize"))
    run(session, (200, 3))
    with pytest.raises(ge.GeError, match="gears 2, 4, 6"):
        run(session, (199, 3))


def test_image_sizes_serve_every_pair_of_open_dims(session):
    session.add_graph(0, pair(), geared("x:-1,-1;y:1,-1,-1", "2,3;4,5", "ge.dynamicImageSize"))
    run(session, (4, 5), (1, 4, 5))
    with pytest.raises(ge.GeError, match="gears"):
        run(session, (4, 5), (1, 2, 3))


@pytest.mark.parametrize(
    "options",
    [
        *map(ranged, ("[1~20,3", "[2,3]", "[2],[]", "[3~9,3],[]", "[2~1,3],[]", "[a,3],[]")),
        {"ge.exec.dataInputsShapeRange": "[2,3],[]"},
        {"ge.exec.dynamicGraphExecuteMode": "dynamic_execute"},
        ranged("[2,3],[]") | geared("x:-1,3", "1;2"),
        geared("x:2,3;y:1", "1;2"),
        geared("x:-1,3;y:-1", "1;2"),
        geared("x:-1,3;y:1", "1;zero"),
        geared("x:-1,3;z:1", "1;2"),
        geared("x=-1,3", "1;2"),
    ],
)
def test_bad_ranges_and_gears_fail_when_the_graph_is_built(session, options):
    session.add_graph(0, pair(), options)
    with failing(Status.PARAM_INVALID):
        session.build_graph(0, [X, X])
