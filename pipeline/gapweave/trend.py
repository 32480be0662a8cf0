"""Series that only ever move one way, as meters, uptime and a battery's charge do."""

import numpy as np
from numpy.typing import ArrayLike

from gapweave.panel import Ints


def way_of(rises: ArrayLike, falls: ArrayLike, fewest: int, resets: float) -> Ints:
    """1 for rising, -1 for falling, else 0. It takes `fewest` moves, at most the share `resets` against."""
    moves = np.add(rises, falls)
    one_way = (moves >= fewest) & (np.minimum(rises, falls) <= resets * moves)
    way: Ints = one_way * np.sign(np.subtract(rises, falls))
    return way
