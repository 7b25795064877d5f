"""Cuts what a script does into steps, and has them timed. A step is one update of its optimizers,
or in a marked loop without a PyTorch optimizer, one batch."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from time import perf_counter
from typing import Any

from trainbench._rank import frameworks
from trainbench._watch.counting import Batch, Call
from trainbench._watch.interruptions import BETWEEN_EPOCHS
from trainbench._watch.measurement import Measurement
from trainbench._watch.passes import MARKED, Pass
from trainbench._watch.pattern import Pattern
from trainbench._watch.timeline import (
    ASIDE,
    BACKWARD,
    CALL,
    CUT,
    END,
    FETCH,
    OPEN,
    UPDATE,
    Aside,
    Event,
    Timeline,
)
from trainbench._watch.turns import Turns

# A marked loop that has an optimizer is not measured by the batch before so many have shown that it
# makes no update, without and with backward passes.
MOST_BATCHES_TO_FETCH, MOST_BATCHES_TO_ACCUMULATE = 130, 1030


class Loop:
    """Gets the events of all that watches the script. It serves one thread at a time."""

    def __init__(self, measurement: Measurement, marks_its_loop: Callable[[], bool]) -> None:
        self.active = True
        self.marked = False
        self.fetching = False
        self.has_optimizer = False
        self.count_option = measurement.count_option
        self.thread = threading.get_ident()
        # These two are the watcher's, which knows the models and the optimizers.
        self.on_learnt: Callable[[], None] = lambda: None
        self.explain: Callable[[bool], Any] | None = None
        self._measurement = measurement
        self._timer = measurement.timer
        self._marks_its_loop = marks_its_loop
        self._awaits_mark: bool | None = None
        self._calls_backward = False
        self._turns = Turns()
        self._inner_fetch: tuple[Pass | None, int] = None, 0
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._timeline = Timeline()
        self._pattern = Pattern(self._measurement, self._timeline, marked=self.marked)
        self._passes: dict[Hashable, Pass] = {}
        self._last_fetch: Event | None = None
        self._single_batches = 0
        self._updates = self._due = self._backward_seen = False
        self._waited_s = 0.0

    def take_mark(self) -> None:
        """From now on only the loops over `steps` train."""
        if not self.marked:
            self.marked = True
            self._measurement.restart()
            self._start_afresh()
            self._timeline.loaders.add(MARKED)

    def _log(self, kind: str, start: float, subject: Any = None, detail: Any = None) -> Event:
        event = Event(kind, start, perf_counter(), subject, detail)
        self._timeline.add(event)
        self._measurement.events.progress += 1
        return event

    def mark(self, phase: str) -> None:
        if self._measurement.anatomy:
            self._measurement.anatomy.mark(phase)

    def explain_call(self, model: Any, args: Any, kwargs: Any) -> None:
        if self._measurement.anatomy:
            self._measurement.anatomy.call(model, args, kwargs)

    @property
    def measuring(self) -> bool:
        return self._timer.measuring

    def is_watching(self) -> bool:
        return self.active and not self.fetching and threading.get_ident() == self.thread

    def unwatched(self, act: Callable[[Any], Any], on: Any) -> Any:
        """What a loader does to make a batch is no work of the model."""
        before, self.fetching = self.fetching, True
        try:
            return act(on)
        finally:
            self.fetching = before

    def note_inner_fetch(self, inner: Pass, samples: int) -> None:
        self._inner_fetch = inner, samples

    def take_inner_fetch(self) -> tuple[Pass | None, int]:
        """Returns the pass and the batch size of the DataLoader within a marked loader."""
        latest, self._inner_fetch = self._inner_fetch, (None, 0)
        return latest

    def open_pass(self, new: Pass, took_s: float = 0) -> bool:
        """Returns whether the pass counts."""
        measurement, old = self._measurement, self._passes.get(new.loader)
        if new.marked and old and not (old.ended or old.left or (old.complete and self._updates)):
            measurement.warn("loops over trainbench.steps overlap, and only the outer one counts")
            return False
        if new.loader in self._timeline.loaders:
            measurement.refuse_to_go_on()
        else:
            self._timeline.unusual = True
            self._timer.wait()
        start = perf_counter() - took_s
        main = self._pattern.main
        unused = old is not None and old is main and self._drop_unused_batch(old)
        over = main is not None and (main.ended or (main.complete and self._updates))
        left = main is not None and main.left and main.fetched > 1
        follows = new.marked if self.marked else old is None or old is main
        new_epoch = follows and (over or left or (unused and self.marked))
        self._timeline.unusual |= new_epoch
        if follows and self._due:
            self._end_step(start, new_epoch=new_epoch)
            new_epoch = False
        if main and (old is main or (over and not self.marked)):
            new_epoch &= not self._end_epoch(main, start, new_epoch=new_epoch)
        self._passes[new.loader] = new
        if self._timer.wanted_epochs and follows:
            self._timer.test.clear()  # Those scores belong to the previous epoch.
        if new.marked:
            self._pattern.main = new
            if measurement.start():
                self._log(CUT, start)
        start = start if new_epoch else perf_counter()
        self._log(OPEN, start, new.loader, new_epoch)
        new.start_s = took_s
        return True

    def _drop_unused_batch(self, old: Pass) -> bool:
        """A script that leaves its loop may do so before it trains on the latest batch. One that
        opens a pass for every batch does train on it."""
        self._single_batches = self._single_batches + 1 if old.fetched == 1 else 0
        events, fetch = self._timeline.events, self._last_fetch
        if old.ended or fetch is None or fetch not in events:
            return False
        later = events[events.index(fetch) + 1 :]
        if self._single_batches > 1 and not self._updates:
            events[:] = [event for event in events if event.kind is not END]
            return False
        if any(event.kind in (BACKWARD, UPDATE) for event in later):
            return False
        events[:] = [
            it for it in events if it is not fetch and (it.kind, it.subject) != (END, MARKED)
        ]
        old.samples -= fetch.detail.samples
        self._due = self._due and self._updates
        self._pattern.forget_batches_ahead()
        return True

    def begin_fetch(self, current: Pass) -> float:
        if current.marked and self._due:
            self._end_step(perf_counter())
        if current.loader in self._timeline.loaders:
            self._measurement.announce_training()
        self.mark("input")
        return perf_counter()

    def end_fetch(self, current: Pass, start: float, batch: Batch) -> None:
        opened = self._timeline.events[-1:]
        if current.fetched == 0 and opened and opened[0].kind is OPEN:
            start = opened[0].end  # The workers start in between.
        event = self._log(FETCH, start, current.loader, batch)
        waited_s = event.end - start
        if current.fetched == 0:
            waited_s = current.start_s = current.start_s + waited_s
        self._passes[current.loader] = current
        current.fetched += 1
        current.samples += batch.samples
        if current.loader in self._timeline.loaders:
            # Waiting for the loader costs nothing while the device still has work.
            self._waited_s += 0 if frameworks.busy(self._measurement.latest_loss) else waited_s
            self._measurement.step_samples = batch.samples
        else:
            self._timeline.unusual = True
        if current is self._pattern.main:
            self._last_fetch = event
        self._due = self._due or (current.marked and not self._updates)
        self.mark("other")

    def end_pass(self, current: Pass, start: float) -> None:
        current.ended = True
        self._timer.wait()
        self._log(END, start, current.loader)
        self.mark("other")
        if current is not self._pattern.main:
            return
        self._measurement.epoch_samples = current.samples or self._measurement.epoch_samples
        # With an optimizer, a pass that ends before any backward pass was fetched in advance.
        if current.reads_ahead is False or not self.has_optimizer or not self._backward_seen:
            self._end_epoch(current, perf_counter())
            self._measurement.leave_loop()

    def leave_pass(self, current: Pass) -> None:
        current.left = True
        if self.active:
            self._timer.wait()
            self._log(END, perf_counter(), current.loader)

    def call(self, subject: Hashable, call: Call) -> Event:
        if self._pattern.main is None:
            self._measurement.step_samples = call.input.shape[0]
        if subject in self._timeline.models:
            self._measurement.announce_training()
        else:
            self._timeline.unusual = True
        self.mark("forward")
        return self._log(CALL, perf_counter(), subject, call)

    def continues(self) -> bool:
        """Whether a model has been called since the last backward pass."""
        for event in reversed(self._timeline.events):
            if event.kind in (CALL, BACKWARD):
                return event.kind is CALL
        return False

    def is_routine(self, subject: Hashable) -> bool:
        return subject in (self._timeline.routine or ())

    def aside(self, subject: Hashable, aside: Aside) -> Event:
        """The caller sets the event's end."""
        self._timeline.unusual = True
        events = self._timeline.events
        if not self.is_routine(subject) and not (events and events[-1].kind is ASIDE):
            self._measurement.announce_interruption()
            self._timer.wait()  # What is queued so far is training.
        return self._log(ASIDE, perf_counter(), subject, aside)

    def backward(self, start: float, device: str) -> None:
        self._calls_backward = True
        self._measurement.loss_device = device
        self._end_micro_batch(start)

    def _end_micro_batch(self, start: float) -> None:
        self._log(BACKWARD, start)
        self.thread = threading.get_ident()
        self._backward_seen = True
        for current in self._passes.values():
            if current.reads_ahead is None:
                current.reads_ahead = current.fetched > 1 or current.ended
        self.mark("other")

    def update(self, start: float, optimizer: Hashable) -> None:
        if self._awaits_mark is None:
            self._awaits_mark = not self.marked and self._marks_its_loop()
        if (self._awaits_mark or self.marked) and not (self.marked and self._pattern.main):
            self._timeline.events.clear()
            return
        if not self._calls_backward:  # It gets its gradients another way, as from torch.func.
            self._end_micro_batch(start)
        main = self._pattern.main
        if main and main.complete:
            self._timer.wait()  # The time until the next pass is to be told from this step's.
        self._log(UPDATE, start)
        self.mark("other")
        if self.marked:
            if not self._updates:
                self._pattern.learn_anew()
            # The step ends with the loop's body, which may hold more updates.
            self._updates = self._due = True
        elif self._turns.ends_step(optimizer, learning=self._timeline.learning):
            self._updates = True
            self._end_step(perf_counter())

    def _end_step(self, at: float, *, new_epoch: bool = False, steps: int = 1) -> None:
        measurement, timeline, pattern = self._measurement, self._timeline, self._pattern
        measurement.refuse_to_go_on()
        self._due = False
        cut = UPDATE if steps and not self.marked else CUT
        if cut is CUT:
            timeline.events.append(Event(CUT, at, at, None, new_epoch))
        began = timeline.events[0].end
        training, apart = timeline.close()
        if not measurement.start():
            was_learning = timeline.learning
            batch = pattern.count(training, self._passes, updates=self._updates, steps=steps)
            if was_learning and not timeline.learning and self._updates:
                self.on_learnt()
            if self.marked and steps and not batch.samples and new_epoch:
                steps, apart = 0, {BETWEEN_EPOCHS: at - began}  # Another loop has trained.
            elif not (self.marked or timeline.learning or batch.samples):
                steps = 0
            if pattern.main:
                self._timer.waited(self._waited_s)
            if apart:
                measurement.set_apart(apart)
            explain = self.explain if self._updates else None
            measurement.count(batch, steps, explain, ready=self._is_ready())
        else:
            pattern.count(training, self._passes, updates=True, steps=1)
        self._waited_s = 0
        self._log(cut, perf_counter())

    def _is_ready(self) -> bool:
        if self._updates:
            return not self._timeline.learning
        patience = MOST_BATCHES_TO_ACCUMULATE if self._backward_seen else MOST_BATCHES_TO_FETCH
        return not self.has_optimizer or self._measurement.interruptions.steps > patience

    def _end_epoch(self, ended: Pass, at: float, *, new_epoch: bool = False) -> bool:
        """Returns whether it cut the timeline, which only --epochs needs."""
        if ended.closed or not (ended.steps or self._backward_seen) or not ended.samples:
            return False
        ended.closed = True
        if self._single_batches == 0 or ended.complete:
            self._measurement.epoch_samples = ended.samples
        if not self._timer.wanted_epochs:
            return False
        self._end_step(at, new_epoch=new_epoch, steps=0)
        self._pattern.conclude()
        if self._updates:
            self.on_learnt()
        self._measurement.end_epoch()
        self._timeline.events[0].end = perf_counter()  # The clock has stood still until now.
        return True

    def end_script(self) -> None:
        """Its end closes the last epoch."""
        main = self._pattern.main
        if main is None or not self._timer.wanted_epochs:
            return
        self._drop_unused_batch(main)
        self._timeline.unusual = True
        if self._due:
            self._end_step(perf_counter(), new_epoch=True)
        if main.complete or main.left:
            self._end_epoch(main, perf_counter(), new_epoch=True)
