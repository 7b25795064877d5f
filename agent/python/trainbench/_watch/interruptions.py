"""What a script does between its steps. It is timed apart, for the length of the whole job."""

from __future__ import annotations

import statistics

from trainbench._rank.events import Events

VALIDATION, CHECKPOINT, BETWEEN_EPOCHS = "validation", "checkpoint", "between_epochs"


class Interruptions:
    def __init__(self) -> None:
        # The script has done so many steps, and the latest whole epoch ended at that step.
        self.steps = 0
        self.total_s = 0.0
        self._epoch_ends: list[int] = [0]
        # Each kind has its seconds, by the step that they followed.
        self._seconds: dict[str, dict[int, float]] = {
            kind: {} for kind in (VALIDATION, CHECKPOINT, BETWEEN_EPOCHS)
        }

    def add(self, kind: str, seconds: float) -> None:
        by_step = self._seconds[kind]
        by_step[self.steps] = by_step.get(self.steps, 0) + seconds
        self.total_s += seconds
        if kind == BETWEEN_EPOCHS and self.steps > self._epoch_ends[-1]:
            self._epoch_ends.append(self.steps)

    def report(self, events: Events) -> None:
        for kind, by_step in self._seconds.items():
            mean = statistics.fmean(by_step.values()) if by_step else None
            events.metric(f"{kind}_s", mean, "s", "the run met none")
            if by_step:
                why = "the run met only one"
                events.metric(f"{kind}_period_steps", self._period(list(by_step)), "steps", why)

    def _period(self, steps: list[int]) -> float | None:
        if len(steps) > 1:
            return (steps[-1] - steps[0]) / (len(steps) - 1)
        # What followed the only epoch so far is taken to follow each.
        return steps[0] if self._epoch_ends[1:] == steps else None
