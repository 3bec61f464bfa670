"""The fastest of the event-driven kernels, by a pilot. All give the same result."""

import numpy as np

from epijax.studies.sweeps.events import Population, one_by_one, side_by_side
from epijax.studies.sweeps.lanes import LANES

_PILOT = 4
# Below so many visits to a tie per person, drawing everyone's threshold is the larger cost.
_LAZY_BELOW = 0.2
# Above this part of the ties visited in a step, scenarios share enough visits.
_SHARED_ABOVE = 0.03


def count_adopters(
    people: Population, keys: np.ndarray, seeds: np.ndarray, kinds: int, way: str | None = None
) -> np.ndarray:
    """(kinds, scenarios), for whole blocks of `LANES`. `way` is "lazy", "eager" or "shared"."""
    size, adopters = len(people.kind), np.zeros((kinds, keys.shape[1]), np.int32)

    def in_turn(adopters: np.ndarray, is_lazy: bool) -> tuple[int, int]:
        slack, met_in = np.zeros(size, np.int32), np.full(size, -1, np.int32)
        scratch = slack, met_in, np.empty(size + 1, np.uint32)
        return one_by_one(people, keys, seeds, adopters, scratch, is_lazy)

    if way is None:
        visited, steps = in_turn(adopters[:, :_PILOT].copy(), False)
        way = "lazy" if visited < _LAZY_BELOW * size * _PILOT else "eager"
        way = "shared" if visited > _SHARED_ABOVE * (len(people.listener) + size) * steps else way
    if way == "shared":
        scratch = _aligned(size, LANES), np.zeros(size, np.uint32), np.zeros(size, bool)
        side_by_side(people, keys, seeds, adopters, scratch)
    else:
        in_turn(adopters, way == "lazy")
    return adopters


def _aligned(rows: int, width: int) -> np.ndarray:
    """An int32 array whose rows start on cache lines, so that no vector straddles two."""
    spare = np.empty(rows * width + 16, np.int32)
    skipped = -spare.ctypes.data % 64 // 4
    return spare[skipped : skipped + rows * width].reshape(rows, width)
