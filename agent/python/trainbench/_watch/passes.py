"""Passes over a script's loaders: those that `steps` marks, and those of PyTorch's DataLoader."""

from __future__ import annotations

import itertools
import statistics
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from trainbench._watch.samples import length_of, samples_in_a_pass

# All loaders that `steps` marks are one subject of the timeline.
MARKED = "marked"
_numbers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
_next_number = itertools.count()


class Pass:
    def __init__(self, loader: Any, *, marked: bool = False) -> None:
        self.marked = marked
        if not marked and loader not in _numbers:
            _numbers[loader] = next(_next_number)
        self.loader: int | str = MARKED if marked else _numbers[loader]
        workers = getattr(loader, "num_workers", None)
        self.workers = workers if isinstance(workers, int) else None
        # The workers keep so many batches ready, if they can.
        self.store: int = (self.workers or 0) * (getattr(loader, "prefetch_factor", None) or 0)
        # Asking a DataLoader over a stream for its length would make it warn of a wrong one.
        self.length = length_of(getattr(loader, "_index_sampler", loader))
        self.stated_samples = samples_in_a_pass(loader)
        self.fetched = self.samples = self.steps = 0
        self.ended = self.left = self.closed = False
        # It is None until the first backward pass shows whether batches are fetched in advance.
        self.reads_ahead: bool | None = None
        self.start_s = 0.0
        # It returns the DataLoader's iterator, whose workers must not be kept alive.
        self.iterator: Callable[[], Any] = lambda: None
        self.levels: deque[int] = deque(maxlen=2 * self.store)

    @property
    def complete(self) -> bool:
        return self.ended or self.fetched == self.length

    @property
    def draining(self) -> bool:
        """Whether the steps still live off batches that were made earlier."""
        levels = list(self.levels)
        if len(levels) < 2:
            return False
        half = len(levels) // 2
        return statistics.fmean(levels[:half]) - statistics.fmean(levels[half:]) >= 0.5
