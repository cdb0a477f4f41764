"""The mistakes that AscendCL itself reports under GE_STRICT=1."""

import re
import subprocess

import pytest

from tests.rt.support import ROOT, build_program, needs_libpython

pytestmark = needs_libpython


@pytest.fixture(scope="module")
def commit(tmp_path_factory, fixed_om):
    program = build_program(ROOT / "tests/compat/faults.c", tmp_path_factory.mktemp("c") / "faults")

    def commit(mistake, strict="1"):
        command, env = [program, fixed_om, mistake], {"GE_STRICT": strict}
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
        return done.stdout.split(), done.stderr

    return commit


def test_a_correct_program_raises_no_report(commit):
    assert commit("none") == (["0", "0"], "")


def test_a_buffer_too_small_for_the_model(commit):
    codes, report = commit("small")
    assert codes == ["145000", "0"]
    assert re.search('aclmdlExecute.*"y" is too small: aclCreateDataBuffer.* 12 .* 24', report)


def test_leaks_at_finalize(commit):
    codes, report = commit("leaks")
    assert codes == ["0", "500001"]
    assert re.search("aclFinalize.* 3 leaks", report)
    for maker in "24 bytes at .* from aclrtMalloc", "aclrtCreateStream", "aclmdlLoadFromFile":
        assert re.search(maker, report)
    assert commit("leaks", strict="0") == (["0", "0"], "")
