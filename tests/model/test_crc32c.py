import numpy as np
import pytest

from ge_native.crc32c import crc32c


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize(
    ("data", "expected"),
    [(b"", 0), (b"123456789", 0xE3069283), (bytes(32), 0x8A9136AA), (b"\xff" * 32, 0x62A8AB43)],
)
def test_standard_vectors(data, expected, portable):
    assert crc32c(data, portable=portable) == expected


@pytest.mark.parametrize("size", [1, 7, 8, 9, 98303, 98304, 98305, 300_001])
def test_lanes_agree_with_the_table_at_any_split(size):
    data = memoryview(np.random.default_rng(size).bytes(size + 1))[1:]
    expected = crc32c(data, portable=True)
    assert crc32c(data) == expected
    assert crc32c(data[size // 3 :], crc32c(data[: size // 3])) == expected
