"""Runs the verifier on every model that the test suite compiles, and lets Ctrl-C work."""

import signal
import sys

import pytest

import ge.compiler
from ge.verifier import Limits, verify

# Tests compile models that no device could hold, to see the loader refuse them.
_NO_LIMITS = Limits(*[2**64] * len(Limits._fields))


class _VerifyingCompiler:
    def __init__(self, compile_graph):
        self.compile_graph = compile_graph
        self.enabled = True

    def __call__(self, *args, **kwargs):
        model = self.compile_graph(*args, **kwargs)
        if self.enabled:
            report = verify(model, limits=_NO_LIMITS)
            guards_admit_no_shape = not report.checked and report.findings[0].kind == "unproven"
            if report.findings and not guards_admit_no_shape:
                found = "\n".join(f"{finding} {finding.dims or ''}" for finding in report.findings)
                pytest.fail(f"the verifier rejects a compiled model:\n{found}")
        return model


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell's background job ignores SIGINT, and the tests that send it would never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def verifying_compiler():
    """Stands in for `compile_graph`, also in the modules that have imported it by name."""
    compiler = _VerifyingCompiler(ge.compiler.compile_graph)
    with pytest.MonkeyPatch.context() as patch:
        for module in list(sys.modules.values()):
            if getattr(module, "__dict__", {}).get("compile_graph") is compiler.compile_graph:
                patch.setattr(module, "compile_graph", compiler)
        yield compiler


@pytest.fixture(autouse=True)
def verify_unless_marked(request, verifying_compiler):
    verifying_compiler.enabled = not request.node.get_closest_marker("unverified")
    yield
    verifying_compiler.enabled = True
