"""A model of several segments on a CUDA card. Its arrays stay there until the host reads them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ge.loader.ports import Port, Ports
from ge.loader.segmented import HostArrays
from ge_native.cuda.arrays import DeviceArray, empty_pool, overlap, upload
from ge_native.cuda.borrowing import borrow, check_target


class CardArrays(HostArrays):
    # Smaller results are mostly sizes and conditions. They come back within their segment's run,
    # where a later copy would make the host wait again.
    kept_on_card_from = 4096

    def __init__(self, ports: Ports, card: int) -> None:
        super().__init__(ports)
        self._card = card

    def release(self) -> None:
        empty_pool()

    def take(self, port: Port, value: object) -> Any:
        array = borrow(value, port, self._card)
        return super().take(port, value) if array is None else array

    def target(self, index: int, value: object, shape: tuple[int, ...]) -> Any:
        port = self.ports.outputs[index]
        if (array := borrow(value, port, self._card)) is None:
            return super().target(index, value, shape)
        check_target(array, port, shape)
        return array

    def overlap(self, first: Any, second: Any) -> bool:
        if isinstance(first, DeviceArray) and isinstance(second, DeviceArray):
            return overlap(first, second)
        return not _on_card(first, second) and super().overlap(first, second)

    def write(self, target: Any, array: Any) -> None:
        if _on_card(target):
            upload(array, self._card, target)
        else:
            super().write(target, array)

    def output(self, array: Any, is_shared: bool, inputs: Sequence[Any]) -> Any:
        if _on_card(*inputs):
            return array if _on_card(array) and not is_shared else upload(array, self._card)
        return array.numpy() if _on_card(array) else super().output(array, is_shared, inputs)


def _on_card(*arrays: object) -> bool:
    return any(isinstance(array, DeviceArray) for array in arrays)
