from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from ge_native.loader.binder import Binder
from ge_native.loader.recycler import Recycler

class Courier: ...

class Executor:
    _in_flight: bool
    _is_segment: bool
    _kept_on_card_from: int
    _recycler: Recycler
    def _attach(
        self, binder: Binder, ports: object, model: int, stream: int, courier: Courier | None = None
    ) -> None: ...
    def _detach(self) -> None: ...
    def _acquire(self) -> None: ...
    def _let_go(self) -> None: ...
    def _set_shapes(self, shapes: Sequence[Sequence[int]]) -> None: ...
    def run(
        self, inputs: Mapping[str, Any], out: Mapping[str, NDArray[Any]] | None = None
    ) -> dict[str, NDArray[Any]]: ...
