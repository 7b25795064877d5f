"""Learns from a script's first steps how it trains, and then counts the samples of each step."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Hashable

from trainbench._rank.events import Failure
from trainbench._watch import counting
from trainbench._watch.counting import Batch, Rule
from trainbench._watch.measurement import Measurement
from trainbench._watch.passes import MARKED, Pass
from trainbench._watch.timeline import BACKWARD, FETCH, Event, Timeline
from trainbench._watch.turns import MOST_UPDATES, changed_course

STEPS_TO_LEARN = 3


class Pattern:
    def __init__(self, measurement: Measurement, timeline: Timeline, *, marked: bool) -> None:
        # This is the latest pass over the training loader, or over the longest of several.
        self.main: Pass | None = None
        self._measurement = measurement
        self._timeline = timeline
        self._marked = marked
        self._rule = Rule(None, by_loader=True)
        self._fixed = (counting.parse_option(measurement.count_option) or Rule()).fixed
        # These batches are fetched, and the last `_ahead` of them are for a later step.
        self._batches: deque[Batch] = deque()
        self._ahead = 0
        self._batches_a_step = 1
        self._several_loaders = False
        self._latest_samples = self._updates_without_batch = 0
        # These are the samples that were counted, and those that the main loader gave meanwhile.
        self._counted = self._loaded = 0
        self._steps: list[list[Event]] = []
        self._fetched: list[tuple[Pass, int]] = []

    def learn_anew(self) -> None:
        """A marked loop has turned out to have an optimizer, so its steps are not its batches."""
        self._steps.clear()
        self._fetched.clear()
        self._timeline.learning, self._timeline.routine = True, None
        self._measurement.restart()

    def forget_batches_ahead(self) -> None:
        for _ in range(min(self._ahead, len(self._batches))):
            self._batches.pop()

    def count(
        self, step: list[Event], passes: dict[Hashable, Pass], *, updates: bool, steps: int
    ) -> Batch:
        """Returns the step's samples and tokens. No `steps` means the remains of an epoch."""
        fetches = [it for it in step if it.kind is FETCH]
        if self._marked:
            fetches = [it for it in fetches if it.subject is MARKED]
        elif fetches:
            self.main = passes[fetches[0].subject]
            if self._several_loaders or self._timeline.learning:
                used = (passes[it.subject] for it in fetches)
                self.main = max(used, key=lambda it: it.length or 0)
        if main := self.main:
            main.steps += steps
            if not self._timeline.learning and not self._measurement.timer.measuring:
                self._give_hints(main)
        if self._timeline.learning and steps:
            self._steps.append(step)
            if main:
                self._fetched.append((main, main.fetched))
            if not updates or len(self._steps) >= STEPS_TO_LEARN:
                self.conclude()
        batch = self._count(step, self._take_batches(fetches), steps)
        if main and not self._timeline.learning and self._counts_another_unit:
            self._compare_units(batch, [it for it in fetches if it.subject == main.loader])
        return batch

    def _compare_units(self, batch: Batch, fetches: list[Event]) -> None:
        """An epoch's size must be in the samples that the rate counts, such as a clip's frames."""
        loaded = sum([it.detail.samples for it in fetches])
        if loaded and self._loaded:
            # A short batch that is fetched in advance is no other unit.
            differs = abs(self._counted - self._loaded) > loaded / self._batches_a_step
            self._measurement.epoch_factor = self._counted / self._loaded if differs else 1
        if loaded or self._loaded:
            self._counted += batch.samples
            self._loaded += loaded

    @property
    def _counts_another_unit(self) -> bool:
        return bool(self._fixed or self._several_loaders or not self._rule.by_loader)

    def _take_batches(self, fetches: list[Event]) -> Batch:
        batches = self._batches
        batches.extend([it.detail for it in fetches])
        keep = self._ahead if self.main and not self.main.ended else 0
        samples = tokens = rows = 0
        while len(batches) > keep:
            batch = batches.popleft()
            samples += batch.samples
            tokens += batch.tokens
            rows += batch.rows
        return Batch(samples, tokens, rows)

    def _count(self, step: list[Event], loaded: Batch, steps: int) -> Batch:
        rule = self._rule
        if self._timeline.learning and not self._marked:
            return Batch(0)
        calls = counting.counted_calls(step)
        given = counting.rows_in(calls, rule.dim) if rule.dim is not None else 0
        tokens = sum([call.input.tokens for call in calls])
        samples = loaded.samples if rule.by_loader else given
        if self._fixed:
            samples = self._fixed * steps
        elif steps and not self._marked:
            samples = (
                self._without_new_batch(given) if not samples else min(given or samples, samples)
            )
        if given > (loaded.rows or samples) > 0:
            tokens = tokens * (loaded.rows or samples) // given
        if self._measurement.counts_tokens or not tokens:
            tokens = loaded.tokens
        if samples:
            self._latest_samples, self._updates_without_batch = samples, 0
        return Batch(samples, tokens, loaded.rows)

    def _without_new_batch(self, given: int) -> int:
        """Returns 0 for a further update on the same batch, which belongs to the same step."""
        self._updates_without_batch += 1
        if self._updates_without_batch > MOST_UPDATES:
            raise changed_course()
        replays = self._rule.by_loader and self.main and self.main.ended
        return min(given or self._latest_samples, self._latest_samples) if replays else 0

    def conclude(self) -> None:
        if not self._timeline.learning or not self._steps:
            return
        self._timeline.learning = False
        measurement, last = self._measurement, self._steps[-1]
        fetches = Counter(it.subject for it in last if it.kind is FETCH)
        self._several_loaders = len(fetches) > 1 and not self._marked
        calls = counting.counted_calls(last)
        if measurement.timer.wanted_epochs and self.main is None:
            raise Failure(
                "unsupported",
                "the script has no DataLoader, so it has no epochs; give --seconds or --steps, or "
                "mark its loop with `for batch in trainbench.steps(batches):`",
            )
        if not self._marked:
            self._rule = counting.decide(self._steps, measurement.count_option, measurement.ranks)
        elif calls and (sizes := [it.detail for it in last if it.kind is FETCH]):
            size, shape = sizes[0].rows or sizes[0].samples, calls[0].input.shape
            self._rule = Rule(shape.index(size) if size in shape[:2] else None, by_loader=True)
        self._batches_a_step = max(fetches[self.main.loader], 1) if self.main else 1
        self._find_batches_ahead()
        backward_passes = sum(it.kind is BACKWARD for it in last)
        measurement.accumulation = max(
            min(len(calls) or backward_passes, backward_passes), self._batches_a_step
        )
        if self.main:
            self._give_hints(self.main)

    def _find_batches_ahead(self) -> None:
        if len(self._fetched) < 2:
            return
        (first, fetched), (second, fetched_later) = self._fetched[:2]
        if first is second and not first.complete and fetched_later > fetched:
            self._ahead = max(0, fetched - (fetched_later - fetched))
            # The steps so far took all that was fetched, so the next one lacks these.
            latest = [it.detail for it in self._steps[-1] if it.kind is FETCH]
            self._ahead = min(self._ahead, len(latest))
            self._batches.extend(latest[: self._ahead])

    def _give_hints(self, main: Pass) -> None:
        measurement, batches = self._measurement, self._batches_a_step
        workers = main.workers or 1
        measurement.loader_workers = main.workers
        if not self._several_loaders:
            measurement.epoch_samples = measurement.epoch_samples or main.stated_samples
        measurement.timer.draining = main.draining
        measurement.timer.expect(
            cycle=workers // math.gcd(workers, batches),
            store=math.ceil(main.store / batches),
            epoch_steps=math.ceil((main.length or 0) / batches) if main.fetched > 1 else 0,
            restart_s=main.start_s,
        )
