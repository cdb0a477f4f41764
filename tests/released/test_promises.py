"""Programs and files made for an earlier release keep working."""

from pathlib import Path

import numpy as np
import pytest

import ge
from ge.tools.containers import spread
from ge_native import kernels
from tests.released.surface import surface
from tests.support.graphs import assert_same

HERE = Path(__file__).parent
FILES = (
    *("v1/vision", "v1/text", "v1/control"),
    *("v1_integers/integers", "v1_sampling/sampling", "v1_filters/filters", "v1_blocks/decoder"),
    *("v1_states/lstm", "v1_states/state", "v1_bilinear/warp", "v1_norms/norms", "v1_masks/filled"),
    *("v1_fourier/spectra", "v1_packed/packed", "v1_containers/lists"),
)
OF_CUDA = "v1_cuda/card", "v1_strided/card"  # in float16


def values_in(arrays, infos):
    def items(name):
        return [arrays[key] for key in arrays if key.startswith(f"{name}[")]

    return {x.name: items(x.name) if "sequence" in x.kind else arrays[x.name] for x in infos}


def test_no_public_or_stored_name_has_gone():
    promised = (HERE / "surface.txt").read_text().splitlines()
    assert sorted(set(promised) - set(surface())) == []


@pytest.mark.parametrize("lowered_again", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_a_released_file_gives_its_results(name, lowered_again, monkeypatch):
    if lowered_again:
        monkeypatch.setattr(kernels, "VERSION", -1)
    with ge.load(HERE / f"{name}.om") as model, np.load(HERE / f"{name}.npz") as arrays:
        found = model.run(values_in(arrays, model.inputs))
        assert_same(spread(found), spread(values_in(arrays, model.outputs)), 1e-4)


def check_file_of_cuda(name, device):
    with (
        ge.load(HERE / f"{name}.om", device=device) as model,
        np.load(HERE / f"{name}.npz") as arrays,
    ):
        assert_same(
            model.run(values_in(arrays, model.inputs)), values_in(arrays, model.outputs), 5e-3
        )


@pytest.mark.parametrize("name", OF_CUDA)
def test_a_released_file_of_cuda_runs_on_the_simulator(name):
    check_file_of_cuda(name, "cpu")
