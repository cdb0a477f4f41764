import pytest

import ge.cuda
from ge.cuda import cublas, cudnn
from tests.cuda.kernels.bench import Bench
from tests.cuda.kernels.emulation import emulate
from tests.cuda.kernels.stand_ins import CublasLt, Cudnn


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


@pytest.fixture
def libraries(kernels, monkeypatch):
    """NVIDIA's on a card. The mock gets their stand-ins, which are returned."""
    stand_ins = [CublasLt(kernels), Cudnn(kernels)] if kernels.is_mock else []
    for module, stand_in in zip((cublas, cudnn), stand_ins, strict=False):
        monkeypatch.setattr(module, "library", lambda stand_in=stand_in: stand_in.library)
    ge.cuda._plan.cache_clear()
    yield stand_ins
    ge.cuda._plan.cache_clear()
