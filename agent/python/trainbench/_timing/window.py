"""What one rank did between two waits for the device, and what all ranks make of it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from trainbench._rank.events import Message


class Scores:
    def __init__(self) -> None:
        # Each name has a sum, and the number of targets that were summed.
        self.totals: Message = {}

    @staticmethod
    def merged(parts: Iterable[Message]) -> Scores:
        scores = Scores()
        for totals in parts:
            for name, (total, count) in totals.items():
                scores.add(name, total, count)
        return scores

    def add(self, name: str, total: float, count: float) -> None:
        before = self.totals.get(name, (0, 0))
        self.totals[name] = before[0] + total, before[1] + count

    def mean(self, name: str) -> float | None:
        total, count = self.totals.get(name, (0, 0))
        return total / count if count else None

    @property
    def finite(self) -> bool:
        return all(math.isfinite(total) for total, _ in self.totals.values())


@dataclass
class Window:
    steps: int = 0
    samples: int = 0
    tokens: int = 0
    seconds: float = 0
    apart_s: float = 0
    input_wait_s: float | None = None
    # A note has a name, a value that is still on its device, a factor for it, and its targets.
    notes: list[tuple[str, Any, float, float]] = field(default_factory=list)
    # Each step adds the window's seconds so far.
    ends: list[float] = field(default_factory=list)
    # These two are of all ranks, and known once the window has ended.
    slowest_s: float = 0
    scores: Scores = field(default_factory=Scores)

    def read_notes(self) -> Message:
        own = Scores()
        for name, value, scale, targets in self.notes:
            own.add(name, float(value) * scale, targets)
        self.notes = []
        return own.totals


def without_waiting(seconds: list[float], apart_s: list[float]) -> list[float]:
    """Returns the ranks' seconds, less what they waited for the rank with the most time apart,
    such as one that wrote a checkpoint."""
    most_s = max(apart_s)
    theirs = seconds[apart_s.index(most_s)]
    return [max(own - (most_s - apart), min(own, theirs)) for own, apart in zip(seconds, apart_s)]


def latest(windows: list[Window], seconds: float) -> list[Window]:
    """Returns the last windows that together take no longer."""
    totals = itertools.accumulate(window.slowest_s for window in reversed(windows))
    return windows[len(windows) - sum(total <= seconds for total in totals) :]
