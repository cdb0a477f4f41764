from collections.abc import Mapping, Sequence

class Order:
    def __init__(
        self, streams: Sequence[int], after: Sequence[Sequence[int]], starters: Mapping[int, int]
    ) -> None: ...
    @property
    def events(self) -> list[tuple[int, int]]: ...
    def before(self, first: int, second: int) -> bool: ...

def spread(
    costs: Sequence[float],
    wide: Sequence[bool],
    after: Sequence[Sequence[int]],
    lane_count: int,
    event_cost: float,
    hand_off: float,
) -> tuple[list[int], float]: ...
