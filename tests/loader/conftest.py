import pytest

from ge.rt import open_driver
from tests.cuda.card import find_card
from tests.loader.support import Bench, private_driver

_STAGED = "a host kernel's args hold the addresses of its staged copies"
_NOT_ON_CUDA = {
    "test_a_native_kernel_gets_nothing_from_the_file": _STAGED,
    "test_aicpu_args": _STAGED,
    "test_cce_flowtable": "a flowtable without a tiling function is refused",
    "test_super_kernels_group_launches": "a graph takes the place of super kernels",
    "test_the_kernel_sees_its_relocated_sm_desc": "no host kernel can follow an L2 mirror",
    "test_mirrors_follow_a_known_node": "no host kernel can follow an L2 mirror",
}


def _bench(driver):
    before = driver.live_counts()
    with Bench(driver) as bench:
        yield bench
    assert driver.live_counts() == before


@pytest.fixture
def bench():
    """The simulator. A test that leaves anything on it fails."""
    yield from _bench(open_driver())


@pytest.fixture(params=["zero copy", "copying", "cuda"])
def any_bench(request):
    """Also devices that cannot use host memory in place."""
    if request.param == "cuda":
        if reason := _NOT_ON_CUDA.get(request.node.originalname):
            request.applymarker(pytest.mark.xfail(reason=reason))
        with find_card().guarded():
            yield from _bench(open_driver("cuda"))
    else:
        yield from _bench(open_driver() if request.param == "zero copy" else private_driver(False))
