from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

SHORTCUTS: Mapping[str, type[Shortcut]]  # by op type

class Shortcut:
    def __init__(
        self, reference: Callable[[Any, list[Any]], list[Any]], number: int = 0
    ) -> None: ...
    def __call__(self, segments: Any, arrays: list[Any]) -> list[Any]: ...

def run_steps(
    steps: list[Any], slots: list[Any], segments: Any, before: Callable[[Any], None] | None
) -> None: ...
def scalar(value: int) -> NDArray[Any]: ...
def by_position(
    run: Callable[[dict[str, Any]], dict[str, Any]], names: list[str]
) -> Callable[[list[Any]], list[Any]]: ...
