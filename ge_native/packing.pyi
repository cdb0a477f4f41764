from collections.abc import Sequence

from ge_native.ordering import Order

def dead_before(order: Order, deaths: tuple[int, ...], births: tuple[int, ...]) -> bool: ...
def find_conflicts(
    order: Order, births: list[tuple[int, ...]], deaths: list[tuple[int, ...]], limit: int
) -> list[list[int]] | None: ...
def place(
    sizes: Sequence[int], conflicts: Sequence[Sequence[int]], enough: int = 0
) -> list[int]: ...
