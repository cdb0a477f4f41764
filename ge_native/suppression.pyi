from typing import Any

import numpy as np
from numpy.typing import NDArray

def suppress(
    boxes: NDArray[Any],
    scores: NDArray[Any],
    eligible: NDArray[np.bool_],
    most: int,
    threshold: float,
    centered: bool = False,
) -> NDArray[np.int64]: ...
