import pytest

from tests.cuda.kernels.bench import Bench
from tests.cuda.kernels.emulation import emulate


@pytest.fixture(scope="package")
def kernels(cuda, tmp_path_factory):
    """The card, able to run GE's kernels."""
    with pytest.MonkeyPatch.context() as patch, cuda.guarded():
        if cuda.is_mock:
            emulate(patch, tmp_path_factory.mktemp("emulation"))
        yield cuda


@pytest.fixture
def bench(kernels):
    with kernels.current():
        yield Bench(kernels)
