from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

VERSION: int

class Activation(IntEnum):
    NONE = 0
    CLIP = 1
    LEAKY_RELU = 2
    GELU = 3
    GELU_TANH = 4
    SIGMOID = 5
    TANH = 6
    SWISH = 7
    HARD_SIGMOID = 8
    HARD_SWISH = 9
    ROUND_CLIP = 10

class Reduction(IntEnum):
    SUM = 0
    MEAN = 1
    MAX = 2
    MIN = 3
    PROD = 4

class ElementOp(IntEnum):
    INPUT = 0
    CONST = 1
    INDEX = 2
    CAST = 3
    ADD = 4
    SUB = 5
    MUL = 6
    DIV = 7
    POW = 8
    MIN = 9
    MAX = 10
    NEG = 11
    ABS = 12
    SQRT = 13
    RECIPROCAL = 14
    EXP = 15
    LOG = 16
    ERF = 17
    SIN = 18
    COS = 19
    FLOOR = 20
    CEIL = 21
    ROUND = 22
    EQUAL = 23
    LESS = 24
    LESS_EQUAL = 25
    AND = 26
    OR = 27
    XOR = 28
    NOT = 29
    IS_NAN = 30
    SELECT = 31
    ACTIVATION = 32
    ATAN = 33
    ASIN = 34
    ACOS = 35
    MOD = 36
    SHIFT_LEFT = 37
    SHIFT_RIGHT = 38
    SIGN = 39

class Tiling:
    @property
    def block_dim(self) -> int: ...
    @property
    def extents(self) -> tuple[int, ...]: ...
    @property
    def flowtable(self) -> bytes: ...

class Launch:
    def __init__(
        self,
        name: str,
        inputs: Sequence[tuple[int, NDArray[Any]]],
        outputs: Sequence[tuple[int, NDArray[Any]]],
        params: Sequence[int],
        cores: int = 1,
    ) -> None: ...
    @property
    def tiling(self) -> Tiling: ...
    def run(self, repeat: int = 1) -> None: ...

def find(name: str) -> int: ...
def table() -> tuple[int, int]: ...
def isa() -> str: ...
def available_isas() -> list[str]: ...
def select_isa(name: str) -> None: ...
def tile(
    name: str,
    inputs: Sequence[tuple[int, Sequence[int]]],
    outputs: Sequence[tuple[int, Sequence[int]]],
    params: Sequence[int],
    cores: int = 1,
) -> Tiling: ...
def winograd_filter(w: NDArray[Any]) -> NDArray[np.float32]: ...
