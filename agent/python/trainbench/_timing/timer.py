"""Reads the clock, meets the other ranks and sends the events of a run, as the worker's timing loop
does. The caller runs the steps, and `Course` decides."""

from __future__ import annotations

import sys
from collections.abc import Callable
from time import perf_counter
from typing import Any

from trainbench._rank import frameworks, process
from trainbench._rank.events import Events, Failure, Message
from trainbench._rank.ranks import Group
from trainbench._timing.course import Course
from trainbench._timing.cycles import Hints, StepTimes
from trainbench._timing.steady import Block, Verdict, WarmUp, shift, total
from trainbench._timing.window import Scores, Window, latest, without_waiting


class Timer:
    """Cuts steps into windows, each ended by waiting for the device and agreeing with the other
    ranks. The caller runs steps until `warm_up.done`, calls `begin`, and goes on until `enough`.
    If the measured part is taken again meanwhile, `steps` and the other totals return to 0."""

    def __init__(self, spec: Message, events: Events, group: Group) -> None:
        self._length: Message = spec["run"]["length"]
        self.course = course = Course(self._length)
        self.wanted_s, self.wanted_steps = course.wanted_s, course.wanted_steps
        self.wanted_epochs = course.wanted_epochs
        self.wait: Callable[[], object] = frameworks.wait
        self.before_retake: Callable[[], object] = lambda: None
        # The process of this rank does our work.
        self.computer = group.rank
        # The caller sees a loader's store still emptying, so the steps are quicker than they stay.
        self.draining = False
        self.measuring = False
        self.epochs = 0
        self.test: dict[str, float | None] = {}
        self._is_script = "model" not in spec["run"]
        self._events = events
        self._group = group
        self._created = perf_counter()
        self._born = self._created - process.age_s() + spec.get("search_s", 0)
        self._warm_up_since: float | None = None
        self._running_since: float | None = None
        self._paused_since: float | None = None
        self._hints = Hints()
        self._step_times = StepTimes()
        # The steps of the warm-up that left the device with work, less those that did not.
        self._queued = 0
        # All steps so far, and all time since the first that was no training.
        self._all_steps, self._apart_s = 0, 0.0
        self._before_take = Block(0, 0)
        self._verdict = Verdict.MORE
        self._times: Message = {}
        self._train = Scores()
        self._peak: frameworks.DevicePeak | None = None
        self._peaks: Message | None = None
        self._window = Window()
        # These are the latest windows of the takes before this one.
        self._discarded: list[Window] = []
        self._clear_totals()

    def _clear_totals(self) -> None:
        self.steps = self.samples = self.tokens = self._windows = 0
        # The first is the slowest rank's time.
        self.elapsed_s = self._train_s = 0.0
        self._scores = Scores()
        # These windows wait for the end of their cycle.
        self._held: list[Window] = []
        self._reported: list[Window] = []

    @property
    def warm_up(self) -> WarmUp:
        return self.course.warm_up

    @property
    def step_s(self) -> float:
        return self.course.step_s

    @property
    def enough(self) -> bool:
        if self.wanted_epochs:
            return self.epochs >= self.wanted_epochs
        return self._verdict is not Verdict.MORE

    @property
    def suffices(self) -> bool:
        """Whether what is measured so far makes a sound result, should the script end now."""
        course = self.course
        if self.enough or self.wanted_epochs or not self.measuring:
            return self.enough
        if self._supplement():
            return True
        take = course.take if course.take.steps else course.open
        return (
            take.seconds >= 1 if course.adapts else course.reaches(take)
        ) and course.judge.steady

    def _supplement(self) -> list[Window]:
        """Returns the discarded windows that make a short take sound, if there are such."""
        course, windows = self.course, self._discarded + self._reported
        blocks = [Block(it.steps, it.slowest_s) for it in windows]
        if self.enough or shift(blocks) > 0.1:
            return []
        if course.adapts:
            return self._discarded if self.elapsed_s < 1 <= total(blocks).seconds else []
        starts = reversed(range(len(self._discarded)))
        first = next((it for it in starts if course.reaches(total(blocks[it:]))), None)
        return [] if first is None else self._discarded[first:]

    def expect(
        self, cycle: int = 1, store: int = 0, epoch_steps: int = 0, restart_s: float = 0.0
    ) -> None:
        """Takes hints, in steps: the cycle of the loader's workers, what its store can serve, the
        length of a pass, and what starting one costs. The largest of all ranks' hold."""
        self._hints = Hints(max(1, cycle), store, epoch_steps, restart_s)

    def restart_warm_up(self) -> None:
        """What was measured is discarded, and the caller must `begin` again."""
        if self.measuring:
            self.measuring, self.epochs = False, 0
            self._clear_totals()
            self._events.send("phase", "warmup")
        # The steps to come are of another kind, so the earlier ones say nothing about cycles.
        seeks_cycles = self.course.seeks_cycles
        self.course, self._step_times = Course(self._length), StepTimes()
        self.course.seeks_cycles = seeks_cycles
        self._all_steps += self._window.steps
        self._window = Window()

    def start_warm_up(self) -> None:
        if self._warm_up_since is None:
            self._warm_up_since = perf_counter()
            self._times["setup_s"] = self._warm_up_since - self._created
            self._events.send("phase", "warmup")

    def resume(self) -> None:
        if self._running_since is None:
            self._running_since = perf_counter()
            if self._paused_since is not None:
                self._apart_s += self._running_since - self._paused_since
                self._paused_since = None

    def pause(self) -> None:
        """Stops the clock when the device is done."""
        if self._running_since is not None:
            self._stop_clock()
            self._paused_since = perf_counter()

    def _stop_clock(self) -> None:
        if self._running_since is not None:
            self.wait()
            self._window.seconds += perf_counter() - self._running_since
            self._running_since = None

    def set_apart(self, seconds: float) -> None:
        """That much of the running clock was no training."""
        self._window.seconds -= seconds
        self._window.apart_s += seconds
        self._apart_s += seconds

    def note(self, name: str, value: Any, scale: float, targets: float) -> None:
        self._window.notes.append((name, value, scale, targets))

    def waited(self, seconds: float) -> None:
        self._window.input_wait_s = (self._window.input_wait_s or 0) + seconds

    def count(self, samples: int, steps: int = 1, tokens: int = 0) -> None:
        """Ends a step, and perhaps a window, which stops the clock."""
        self._events.progress += 1
        if self._peaks is not None:
            return
        window = self._window
        window.steps += steps
        window.samples += samples
        window.tokens += tokens
        if steps == 1 and self.course.seeks_cycles and self._running_since is not None:
            if not self.measuring:
                self._wait_for_step(self._running_since)
            window.ends.append(window.seconds + perf_counter() - self._running_since)
        if window.steps >= self.course.window_steps:
            self.end_window()

    def _wait_for_step(self, running_since: float) -> None:
        """A host that only queues work has a rhythm of its own, which is no cycle of the work."""
        window, queued_at = self._window, perf_counter()
        self.wait()
        host_s = window.seconds + queued_at - running_since - sum(window.ends[-1:])
        self._queued += 1 if perf_counter() - queued_at > max(host_s / 4, 2e-5) else -1

    def end_window(self) -> None:
        self._stop_clock()
        window, self._window = self._window, Window()
        frameworks.find_gpus()
        found, suspicion = self._seek_cycle(window)
        own = [window.steps, window.seconds, window.apart_s, window.read_notes()]
        ranks = self._group.gather([*own, self._hints, found, suspicion, self.draining])
        steps, seconds, apart_s, totals, hints, found, suspicion, draining = map(list, zip(*ranks))
        if len(set(steps)) > 1:
            raise Failure(
                "mismatch",
                "the ranks' loaders differ in length; give each rank as many batches, as "
                "DistributedSampler does",
            )
        if max(apart_s) > window.apart_s + 1e-3:
            self._step_times.clear()  # One of them holds the wait for another rank.
        seconds = [max(0, own) for own in without_waiting(seconds, apart_s)]
        window.seconds, window.slowest_s = seconds[self.computer], max(seconds)
        window.scores = Scores.merged(totals)
        self._all_steps += window.steps
        if window.steps == 0:
            self._scores = Scores.merged([self._scores.totals, window.scores.totals])
            return
        course, block = self.course, Block(window.steps, window.slowest_s)
        new_cycle = course.learn(Hints(*map(max, zip(*hints))), found, block, self.measuring)
        signs = any(draining), max(suspicion), new_cycle
        if not self.measuring:
            course.warm(block, *signs)
        elif (verdict := course.measure(block, *signs)) is Verdict.RETAKE:
            self._events.send("phase", "warmup")
            self.before_retake()
            whole = course.span == course.cycle and not new_cycle
            windows = self._discarded + self._reported if whole else []
            self._discarded = latest(windows, 2) if course.adapts else windows
            self._start_take(afresh=new_cycle)
        else:
            self._verdict = verdict
            self._hold(window)

    def _seek_cycle(self, window: Window) -> tuple[Any, Any]:
        ends, window.ends = window.ends, []
        queued = self.measuring and self._queued > 0
        if queued or len(ends) != window.steps or not self.course.learns:
            self._step_times.clear()
            return 1, 0
        self._step_times.extend(ends)
        return self._step_times.cycle(), self._step_times.suspicion(self.course.cycle)

    def _hold(self, window: Window) -> None:
        if not window.scores.finite:
            done = self.steps + sum(held.steps for held in self._held)
            raise Failure(
                "diverged",
                f"the loss stopped being finite in steps {done + 1} to {done + window.steps}; "
                "lower the learning rate, or use a wider precision",
            )
        self._held.append(window)
        if self.course.open.steps == 0:
            self._report()

    def _report(self) -> None:
        for window in self._held:
            counts = {"index": self._windows, "steps": window.steps, "samples": window.samples}
            times = {"seconds": window.seconds, "input_wait_s": window.input_wait_s}
            self._events.send("window", {**counts, **times, "loss": window.scores.mean("loss")})
            self._windows += 1
            self.steps += window.steps
            self.samples += window.samples
            self.tokens += window.tokens
            self._train_s += window.seconds
            self.elapsed_s += window.slowest_s
            self._scores = Scores.merged([self._scores.totals, window.scores.totals])
        self._reported += self._held
        self._held = []

    def begin(self, started: Message) -> None:
        """Starts the measured part, on all ranks together. `started` is that event's fields."""
        frameworks.find_gpus()
        gpu, environment = frameworks.describe_gpu()
        environment |= {"python": sys.version.split()[0], "interpreter": sys.executable}
        defaults = {
            "planned_steps": self.course.planned_steps,
            "environment": environment,
            "device_name": gpu,
        }
        self._events.send("started", defaults | started)
        self.measuring = True
        self._start_take(afresh=True)

    def _start_take(self, afresh: bool) -> None:
        assert self._warm_up_since is not None
        self._peak = frameworks.DevicePeak()
        self._all_steps += self._window.steps
        self._window = Window()
        self._clear_totals()
        self.course.start_take(afresh)
        self._group.gather(None)
        now = perf_counter()
        self._times["warmup_s"] = now - self._warm_up_since
        self._before_take = Block(self._all_steps, now - self._born - self._apart_s)
        self._events.send("phase", "measure")

    def end_epoch(self) -> None:
        """The caller calls it after the epoch's last window has ended."""
        self.epochs += 1
        self._train, self._scores = self._scores, Scores()
        if self._group.rank == 0:
            epoch = {"epoch": self.epochs, "elapsed_s": self.elapsed_s}
            self._events.send("epoch", epoch | self._all_scores(self._train))

    def _all_scores(self, train: Scores) -> Message:
        scores = {f"train_{name}": train.mean(name) for name in ("loss", "accuracy")} | self.test
        for name in ("train_accuracy", "test_accuracy"):
            if not 0 <= (scores.get(name) or 0) <= 1 + 1e-6:
                self._events.warn("an accuracy is left out; log a fraction from 0 to 1")
                del scores[name]
        return scores

    def stop(self) -> None:
        """Ends the measured part, without its open window. Extra steps may precede `finish`."""
        if self._peaks is not None:
            return
        if supplement := self._supplement():
            self._held = supplement
        if supplement or self.steps == 0:  # The script ended before a whole pass was timed.
            self._report()
        self._events.send("phase", "report")
        device_bytes, missing = self._peak.read() if self._peak else (None, "")
        if missing:
            self._events.metric("peak_device_bytes", None, "B", missing)
        self._peaks = {
            "peak_ram_bytes": process.peak_ram_bytes(),
            "peak_device_bytes": device_bytes,
        }

    def finish(self, **more: Any) -> None:
        self.stop()
        steps, seconds = self._before_take
        startup_s = seconds - steps * self.elapsed_s / max(1, self.steps)
        if self._is_script:  # A workload's start-up is its set-up, as in the worker.
            self._events.metric("startup_s", max(0, startup_s), "s")
        totals: Message = {"steps": self.steps, "samples": self.samples, "train_s": self._train_s}
        totals |= self._times | self._all_scores(self._train if self.epochs else self._scores)
        totals["tokens"] = self.tokens or None
        if self._verdict is Verdict.UNSTEADY:
            totals |= {"outcome": "unsteady", "outcome_detail": self.course.judge.complaint}
        self._events.flush_output()
        self._events.send("finished", totals | (self._peaks or {}) | more)
