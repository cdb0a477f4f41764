"""Jobs of several ranks on this machine."""

import os
import shutil
import subprocess
import sys
import sysconfig
from contextlib import suppress
from importlib.util import find_spec

import numpy as np
import pytest

from tests.cuda.card import find_card
from tests.rt.support import ROOT

MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
pytestmark = pytest.mark.skipif(
    not (MPIEXEC and find_spec("mpi4py")), reason='needs the "mpi" extra'
)


def job(ranks, *arguments, **variables):
    launcher = [MPIEXEC, "-n", str(ranks)] if ranks > 1 else []
    env = {**os.environ, "PYTHONPATH": str(ROOT), **variables}
    with subprocess.Popen(
        [*launcher, sys.executable, *arguments],
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=120)
        finally:
            process.terminate()  # which lets mpiexec end its ranks
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
    return process.returncode, output


def program(ranks, *arguments, **variables):
    return job(ranks, "-m", "tests.collectives.ranks", *arguments, **variables)


def succeeds(ranks, *arguments, **variables):
    status, output = program(ranks, *arguments, **variables)
    assert (status, output.count("finished")) == (0, ranks), output


@pytest.mark.parametrize("ranks", [2, 3])
def test_collectives_match_numpy_and_disagreements_are_errors(ranks, tmp_path):
    succeeds(ranks, "everything", tmp_path)


def test_an_exit_handler_may_finalize_mpi():
    text = """if True:
        import atexit, sys, ge
        atexit.register(lambda: sys.modules["mpi4py.MPI"].Finalize())
        ge.collectives.rank()
    """
    assert job(2, "-c", text) == (0, "")


def test_a_card_stages_through_the_host(tmp_path):
    find_card()
    succeeds(2, "results", tmp_path, "cuda")


def test_the_program_may_use_mpi_itself_even_in_strict_mode():
    succeeds(2, "beside_mpi4py", GE_STRICT="1")


def test_data_parallel_training_matches_one_process(tmp_path):
    weights = []
    for ranks in 1, 2, 3:
        status, output = job(ranks, ROOT / "examples/data_parallel.py", tmp_path / f"{ranks}.npz")
        assert status == 0, output
        first, *_, last = (float(line.split()[-1]) for line in output.splitlines())
        assert last < first / 10
        weights.append(dict(np.load(tmp_path / f"{ranks}.npz")))
    for together in weights[1:]:
        for name in "inner", "outer":
            np.testing.assert_allclose(together[name], weights[0][name], rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("how", "said"),
    [
        ("raises", "rank 1 is exiting"),
        ("is_killed", ""),  # mpiexec ends the others, in its own words
        ("is_stuck", "rank 0 got no answer within 0.5 s"),
        ("never_arrives", "MPI did not start within 5 s"),
        ("never_exits", "rank 0 ends the job"),
    ],
)
def test_a_deserter_ends_the_job(how, said):
    status, output = program(2, "desert", how)
    assert status != 0
    assert said in output
    assert output.count("finished") == (how == "never_exits")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a pipe that can grow")
def test_an_aborting_rank_loses_no_output():
    status, output = program(2, "abort_while_launcher_lags")
    output = output.replace(".", "")
    assert status != 0
    assert "finished" in output
    assert "rank 0 ends the job" in output


@pytest.mark.parametrize("how", ["closed", "blocked"])
def test_a_rank_aborts_whatever_has_become_of_its_streams(how):
    status, output = program(2, "abort_with_bad_streams", how)
    assert status != 0
    assert "rank 0 ends the job" in output
