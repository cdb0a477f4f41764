from typing import Any, final

import numpy as np
from numpy.typing import DTypeLike, NDArray

@final
class DeviceArray:
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    def numpy(self) -> NDArray[Any]: ...
    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...

def upload(
    array: NDArray[Any] | DeviceArray, card: int, target: DeviceArray | None = None
) -> DeviceArray: ...
def empty_pool() -> None: ...
def overlap(first: DeviceArray, second: DeviceArray) -> bool: ...
