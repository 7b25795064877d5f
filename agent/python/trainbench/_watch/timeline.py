"""Tells training from validation and checkpoints, among the events of one step of a script. It
reads no clock and knows no framework."""

from __future__ import annotations

import statistics
from collections import defaultdict, deque
from collections.abc import Hashable
from typing import Any

from trainbench._watch.interruptions import BETWEEN_EPOCHS, VALIDATION

# A pass over a loader opens, fetches batches, and ends or is left.
OPEN, FETCH, END = "open", "fetch", "end"
# A model is called with gradients, they are computed, and an optimizer steps.
CALL, BACKWARD, UPDATE = "call", "backward", "update"
# The script does what may be no training: it evaluates or saves the model.
ASIDE = "aside"
# One step is cut from the next.
CUT = "cut"
OF_LOADERS = (OPEN, FETCH, END)
MOST_EVENTS = 200_000


class Event:
    __slots__ = ("detail", "end", "kind", "start", "subject")

    def __init__(
        self, kind: str, start: float, end: float, subject: Any = None, detail: Any = None
    ) -> None:
        self.kind = kind
        self.start = start
        self.end = end
        # This is the loader, or the model with its mode.
        self.subject = subject
        # A fetch has its batch, a call its input, and an aside an `Aside`. An opening or a cut has
        # whether an epoch has just ended.
        self.detail = detail


class Aside:
    def __init__(self, activity: str, *, in_step: bool | None) -> None:
        self.activity = activity
        # Whether this could be part of every step, as a generator's pass without gradients is.
        # None means only after its batch is fetched, if there is a loader.
        self.in_step = in_step


class Timeline:
    def __init__(self) -> None:
        self.events: list[Event] = []
        # The subjects that have been seen to train.
        self.loaders: set[Hashable] = set()
        self.models: set[Hashable] = set()
        # Most steps consist of known training alone, and need no closer look.
        self.unusual = True
        # The asides that were in every step while the script was being learnt.
        self.routine: set[Hashable] | None = None
        self.learning = True
        self._gaps: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=9))
        self._steps = 0

    def add(self, event: Event) -> None:
        self.events.append(event)
        if len(self.events) > MOST_EVENTS:
            # No step has so many, and of a long validation only the ends matter.
            del self.events[MOST_EVENTS // 2 : -MOST_EVENTS // 4]

    def close(self) -> tuple[list[Event], dict[str, float]]:
        """Returns the events of training, and the seconds of each other activity."""
        events, self.events = self.events, []
        unusual, self.unusual = self.unusual or self.learning, False
        self._steps += 1
        if not unusual:
            if self._steps % 8 == 0:
                self._set_apart(events, [True] * len(events))
            return events, {}
        self._learn_loaders(events)
        trains = self._label(events)
        training = [event for event, it_trains in zip(events, trains) if it_trains]
        return training, self._set_apart(events, trains)

    def _learn_loaders(self, events: list[Event]) -> None:
        """A loader trains if its batches lead to a backward pass."""
        fetched: dict[Hashable, int] = {}
        for index, event in enumerate(events):
            if event.kind is FETCH:
                if event.subject in self.loaders:
                    fetched.clear()
                else:
                    fetched[event.subject] = index
            elif event.kind is BACKWARD:
                self.loaders.update(
                    loader for loader, last in fetched.items() if _feeds(events, last, index)
                )
                fetched.clear()

    def _label(self, events: list[Event]) -> list[bool]:
        trains: list[bool] = []
        possibly_routine = set()
        other_data = mid_step = called = False
        for index, event in enumerate(events):
            it_trains = True
            if event.kind in OF_LOADERS:
                it_trains = event.subject in self.loaders
                other_data = event.kind is FETCH and not it_trains
                mid_step = event.kind is FETCH if it_trains else mid_step
            elif event.kind is CALL:
                it_trains = not other_data and event.subject in self.models
                called = called or it_trains
                mid_step = mid_step or it_trains
            elif event.kind is ASIDE:
                in_step = event.detail.in_step
                if in_step is None:
                    in_step = mid_step or not self.loaders
                it_trains = in_step and not other_data
                if it_trains:
                    possibly_routine.add(event.subject)
                    it_trains = self.routine is None or event.subject in self.routine
            elif event.kind is BACKWARD:
                self._claim_calls(events, trains, index, called=called)
                other_data = called = False
            elif event.kind is UPDATE:
                mid_step = False
            trains.append(it_trains)
        # The first step holds all that the script did before it.
        if self.learning and self._steps > 1:
            self.routine = possibly_routine & (
                possibly_routine if self.routine is None else self.routine
            )
        return trains

    def _claim_calls(
        self, events: list[Event], trains: list[bool], backward: int, *, called: bool
    ) -> None:
        """The calls just before a backward pass train, whatever their mode and their data."""
        modes: dict[Hashable, Hashable] = {}
        for index in range(backward - 1, -1, -1):
            event = events[index]
            if event.kind in (BACKWARD, UPDATE, CUT) or (event.kind is END and modes):
                break
            if event.kind is FETCH and event.subject not in self.loaders and modes:
                break
            if event.kind is CALL:
                # An earlier call of the same model in its other mode was a validation.
                model, _ = event.subject
                if modes.setdefault(model, event.subject) == event.subject and (
                    self.learning or not called
                ):
                    trains[index] = True
                    self.models.add(event.subject)

    def _set_apart(self, events: list[Event], trains: list[bool]) -> dict[str, float]:
        seconds: dict[str, float] = defaultdict(float)
        training = [index for index, it_trains in enumerate(trains) if it_trains]
        for before, after in zip(training, training[1:]):
            self._judge_gap(events[before], events[before + 1 : after], events[after], seconds)
        return seconds

    def _judge_gap(
        self, before: Event, between: list[Event], after: Event, seconds: dict[str, float]
    ) -> None:
        """What the script usually does between two such events, like logging, stays training."""
        new_epoch = after.kind in (OPEN, CUT) and after.detail
        gaps = self._gaps[before.kind]
        if not new_epoch and not _interrupts(between):
            gaps.append(after.start - before.end)
            return
        usual = statistics.median(gaps) if gaps and before.kind is not END else 0
        if new_epoch:
            seconds[BETWEEN_EPOCHS] += 0
            start, end = before.end + usual, after.start
            start = min(start, between[0].start) if between else start
        elif gaps:
            start = between[0].start
            end = after.start - max(0, usual - (start - before.end))
        else:
            start, end = between[0].start, between[-1].end
        # Each activity lasts until another begins.
        activity = _activity(between[0]) if between else BETWEEN_EPOCHS
        for event in between:
            if _activity(event) != activity:
                change = min(event.start, end)
                seconds[activity] += max(0, change - start)
                activity, start = _activity(event), change
        seconds[activity] += max(0, end - start)


def _activity(event: Event) -> str:
    return event.detail.activity if event.kind is ASIDE else VALIDATION


def _interrupts(between: list[Event]) -> bool:
    """A single batch of another loader may well be used for training."""
    fetches = sum(event.kind is FETCH for event in between)
    return fetches > 1 or any(event.kind in (CALL, ASIDE) for event in between)


def _feeds(events: list[Event], last_fetch: int, backward: int) -> bool:
    """Whether the loader of that fetch, which is its last before the backward pass, trains."""
    loader = events[last_fetch].subject
    later = events[last_fetch + 1 : backward]
    work = next((index for index, it in enumerate(later) if it.kind not in OF_LOADERS), len(later))
    if any(it.kind is END and it.subject == loader for it in later[work:]):
        return False
    if any(it.kind is OPEN for it in later[work:]):
        return False
    if any(it.kind is END for it in later) and any(it.kind is FETCH for it in later):
        return False
    if work == len(later) or later[work].kind is not ASIDE:
        return True
    # A teacher may see the batch first, but a validation sees one batch after another.
    earlier = reversed(events[:last_fetch])
    return next((it.kind for it in earlier if it.kind not in OF_LOADERS), None) is not ASIDE
