"""After how many steps the work repeats: by hints, and by the steps' own times. It reads no clock.

A loop that fetches many batches and then computes them all, or a loader that delivers in bursts,
has a long step at equal distances. Such a step is found as a rise over the one before it, which
neither a slow start nor a slow spell of the machine disturbs."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable
from typing import NamedTuple

from trainbench._timing.steady import FIRST_STEPS

LONGEST_FOUND, LONGEST_COMBINED = 64, 256
# A rise below this may be the scheduler's doing, and must recur more often to be believed.
BEYOND_SCHEDULER_S = 0.1
# Starting a pass is worth a thought from this cost on.
LEAST_RESTART_S = 0.005


class Hints(NamedTuple):
    cycle: int = 1
    store: int = 0
    epoch_steps: int = 0
    restart_s: float = 0.0

    def pass_is_cycle(self, step_s: float) -> bool:
        """Whether starting a pass costs enough, and a pass is short enough to time several."""
        pass_s = self.epoch_steps * step_s
        share = 0.01 if pass_s <= 5 else 0.03
        return 0 < pass_s <= 30 and self.restart_s > max(share * pass_s, LEAST_RESTART_S)

    def overweighs(self, take_s: float, step_s: float) -> bool:
        """Whether a start of a pass would weigh clearly more in a take than in the whole job."""
        pass_s = self.epoch_steps * step_s
        if self.restart_s <= LEAST_RESTART_S or pass_s < 2 * take_s:
            return False
        return self.restart_s / take_s - self.restart_s / pass_s > 0.02


def combine(cycles: Iterable[int]) -> int:
    """Returns a multiple of all, leaving out the shorter ones that would make it too long."""
    longest, *others = sorted(cycles, reverse=True)
    for other in others:
        if math.lcm(longest, other) <= LONGEST_COMBINED:
            longest = math.lcm(longest, other)
    return longest


class StepTimes:
    """The latest steps of one rank."""

    MOST = 1024

    def __init__(self) -> None:
        self._seconds: list[float] = []
        self._rises: list[float] = []
        self._dropped = 0

    def clear(self) -> None:
        self._drop(len(self._seconds))

    def _drop(self, count: int) -> None:
        self._dropped += count
        del self._seconds[:count], self._rises[:count]

    def extend(self, ends: list[float]) -> None:
        """`ends` are the times at which a window's steps ended, from its start."""
        ends = [0.0, *ends[-self.MOST - 1 :]][-self.MOST - 1 :]
        # The jitter of steps that do next to nothing is no rise.
        seconds = [max(b - a, 0) + 2e-4 for a, b in zip(ends, ends[1:])]
        self._rises += [
            b / a for a, b in zip((self._seconds[-1:] or seconds[:1]) + seconds, seconds)
        ]
        self._seconds += seconds
        self._drop(max(0, len(self._seconds) - self.MOST))

    def _above(self, least: float, first: int = 0) -> list[int]:
        return [i for i, rise in enumerate(self._rises) if rise >= least and i >= first]

    def cycle(self) -> int:
        """Returns the distance of the latest long steps if it is beyond chance, or else 1."""
        third = min(heapq.nlargest(3, self._rises), default=0)
        if third < 1.5:
            return 1
        longs = self._above(max(1.5, math.sqrt(third)))
        if len(longs) < 3:
            return 1
        distance = longs[-1] - longs[-2]
        if distance > LONGEST_FOUND or len(self._rises) - longs[-1] > distance:
            return 1
        extra_s = min(self._seconds[i] - self._seconds[i - 1] for i in longs[-3:])
        if extra_s < BEYOND_SCHEDULER_S:
            needed = 12
        elif min(self._rises[i] for i in longs[-3:]) < 3:
            needed = 6
        else:  # Among many long steps, a few are regular by chance.
            needed = min(6, max(3, len(longs) - 1))
        latest = longs[-needed:]
        regular = len(latest) == needed and {b - a for a, b in zip(latest, latest[1:])} == {
            distance
        }
        return distance if regular else 1

    def suspicion(self, known: int) -> float:
        """If the latest long step may be of a cycle that is not `known`, returns its time over that
        of the steps since. Otherwise it returns 0."""
        first = max(0, FIRST_STEPS - self._dropped)
        highest = max(self._rises[first:], default=0)
        if highest < 3:
            return 0
        longs = self._above(max(3, math.sqrt(highest)), first)
        distances = {b - a for a, b in zip(longs, longs[1:])}
        distance = min(distances, default=LONGEST_FOUND)
        overdue = len(self._rises) - longs[-1] > min(distance, LONGEST_FOUND)
        if overdue or len(distances) > 1 or (distances and known % distance == 0):
            return 0
        return self._seconds[longs[-1]] / (sum(self._seconds[longs[-1] + 1 :]) + 1e-9)
