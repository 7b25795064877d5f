"""The rules of measuring, as in the worker's timing loop. The caller runs the steps."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from trainbench import _frameworks
from trainbench._events import Events, Failure, Message
from trainbench._ranks import Group

WINDOW_S = 0.2
WARM_UP_BLOCK_S = 0.05
WARM_UP_BOUND_S = 2.0
# Steps can be quick for a while, as when a loader has batches in store.
MOST_GROWTH = 8


def steps_for(seconds: float, step_s: float) -> int:
    return max(1, round(seconds / max(step_s, 1e-7)))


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
class WarmUp:
    steps: int = 0
    seconds: float = 0
    # Each block of steps adds its mean step time.
    paces: list[float] = field(default_factory=list)
    done: bool = False
    still_improving: bool = False

    def add(self, steps: int, seconds: float, least_steps: int) -> None:
        if self.steps > 0:  # The first step does much that no other does.
            self.seconds += seconds
            self.paces.append(seconds / steps)
        self.steps += steps
        # Noise only ever slows a step, so the pace is steady once two blocks set no clear record.
        steady = len(self.paces) >= 3 and min(self.paces[-2:]) > 0.95 * min(self.paces[:-2])
        enough = steady and self.seconds >= 2 * WARM_UP_BLOCK_S and self.steps > least_steps
        if not self.done and (enough or self.seconds >= WARM_UP_BOUND_S):
            self.done, self.still_improving = True, len(self.paces) > 4 and not steady


@dataclass
class Window:
    steps: int = 0
    samples: int = 0
    tokens: int = 0
    seconds: float = 0
    input_wait_s: float | None = None
    # A note has a name, a value that is still on its device, a factor for it, and its targets.
    notes: list[tuple[str, Any, float, float]] = field(default_factory=list)


class Timer:
    """Cuts steps into windows, each ended by waiting for the device and agreeing with the other
    ranks. The caller runs steps until `warm_up.done`, calls `begin`, and goes on until `enough`."""

    def __init__(self, spec: Message, events: Events, group: Group) -> None:
        length = spec["run"]["length"]
        self.wanted_s = float(length.get("seconds", 0))
        self.wanted_steps = int(length.get("steps", 0))
        self.wanted_epochs = int(length.get("epochs", 0))
        self._adapts = bool(length.get("adapts"))
        self.wait: Callable[[], object] = _frameworks.wait
        # The process of this rank does our work.
        self.computer = group.rank
        self.least_warm_up_steps = 0
        self.draining = False
        self.tokens = 0
        self._peaks: Message | None = None
        self.measuring = False
        self.steps = self.samples = self.epochs = 0
        # These are the slowest rank's times, so that all ranks decide alike.
        self.elapsed_s = self.step_s = 0.0
        self.test: dict[str, float | None] = {}
        self._events = events
        self._group = group
        self._created = perf_counter()
        self._warm_up_since: float | None = None
        self._running_since: float | None = None
        self._windows = 0
        self._train_s = 0.0
        self._times: Message = {}
        self._scores = Scores()
        self._train = Scores()
        self._peak: _frameworks.DevicePeak | None = None
        self.restart_warm_up()

    def restart_warm_up(self) -> None:
        self.warm_up = WarmUp()
        self._window = Window()
        self._window_steps = 1

    @property
    def enough(self) -> bool:
        if self.wanted_epochs:
            return self.epochs >= self.wanted_epochs
        return self.steps >= self.wanted_steps and self.elapsed_s >= self.wanted_s

    @property
    def suffices(self) -> bool:
        """Whether what is measured so far makes a sound result, should the script end now."""
        return self._adapts and self.elapsed_s >= 1

    def expect(
        self, cycle: int = 1, store: int = 0, epoch_steps: int = 0, restart_s: float = 0.0
    ) -> None:
        self.least_warm_up_steps = store

    def set_apart(self, seconds: float) -> None:
        """That much of the running clock was no training."""
        self._window.seconds -= seconds

    def start_warm_up(self) -> None:
        if self._warm_up_since is None:
            self._warm_up_since = perf_counter()
            self._times["setup_s"] = self._warm_up_since - self._created
            self._events.send("phase", "warmup")

    def resume(self) -> None:
        if self._running_since is None:
            self._running_since = perf_counter()

    def pause(self, less_s: float = 0) -> None:
        """Stops the clock when the device is done. The last `less_s` were no part of a step."""
        if self._running_since is not None:
            self.wait()
            self._window.seconds += perf_counter() - self._running_since - less_s
            self._running_since = None

    def note(self, name: str, value: Any, scale: float, targets: float) -> None:
        self._window.notes.append((name, value, scale, targets))

    def waited(self, seconds: float) -> None:
        self._window.input_wait_s = (self._window.input_wait_s or 0) + seconds

    def count(self, samples: int, steps: int = 1, tokens: int = 0) -> None:
        """Ends a step, and perhaps a window, which stops the clock."""
        window = self._window
        window.steps += steps
        window.samples += samples
        window.tokens += tokens
        if window.steps >= self._window_steps:
            self.end_window()

    def end_window(self) -> None:
        self.pause()
        window, self._window = self._window, Window()
        self._events.progress += 1
        _frameworks.find_gpus()
        own = Scores()
        for name, value, scale, targets in window.notes:
            own.add(name, float(value) * scale, targets)
        ranks = self._group.gather(
            [window.steps, window.seconds, self.least_warm_up_steps, own.totals]
        )
        steps, seconds, least_steps, totals = zip(*ranks)
        if len(set(steps)) > 1:
            raise Failure(
                "mismatch",
                "the ranks' loaders differ in length; give each rank as many batches, as "
                "DistributedSampler does",
            )
        window.seconds, slowest_s = seconds[self.computer], max(seconds)
        scores = Scores.merged(totals)
        if self.measuring:
            self._scores = Scores.merged([self._scores.totals, scores.totals])
        if window.steps == 0:
            return
        # A few steps at the end of an epoch say little about the next window.
        if window.steps >= self._window_steps or slowest_s > WINDOW_S / 2:
            self.step_s = slowest_s / window.steps
        if self.measuring:
            self._report(window, slowest_s, scores)
        else:
            self.warm_up.add(window.steps, slowest_s, max(least_steps))
            if self.warm_up.done:
                self.step_s = min(self.warm_up.paces[-2:], default=self.step_s)
        self._plan()

    def _report(self, window: Window, slowest_s: float, scores: Scores) -> None:
        if not scores.finite:
            raise Failure(
                "diverged",
                f"the loss stopped being finite in steps {self.steps + 1} to "
                f"{self.steps + window.steps}; lower the learning rate, or use a wider precision",
            )
        counts = {"index": self._windows, "steps": window.steps, "samples": window.samples}
        times = {"seconds": window.seconds, "input_wait_s": window.input_wait_s}
        self._events.send("window", {**counts, **times, "loss": scores.mean("loss")})
        self._windows += 1
        self.steps += window.steps
        self.samples += window.samples
        self.tokens += window.tokens
        self._train_s += window.seconds
        self.elapsed_s += slowest_s

    def _plan(self) -> None:
        seconds = WINDOW_S if self.measuring else WARM_UP_BLOCK_S
        if self.measuring and self.wanted_s:
            seconds = min(seconds, self.wanted_s - self.elapsed_s + self.step_s / 2)
        steps = min(steps_for(seconds, self.step_s), MOST_GROWTH * self._window_steps)
        if self.measuring and self.wanted_steps:
            steps = min(steps, self.wanted_steps - self.steps)
        self._window_steps = max(1, steps)

    def begin(self, started: Message) -> None:
        """Starts the measured part, on all ranks together. `started` is that event's fields."""
        assert self._warm_up_since is not None
        self._times["warmup_s"] = perf_counter() - self._warm_up_since
        if self.warm_up.still_improving:
            self._events.warn(
                "steps were still getting faster when warm-up ended; use a longer run"
            )
        _frameworks.find_gpus()
        self._peak = _frameworks.DevicePeak()
        gpu, environment = _frameworks.describe_gpu()
        environment |= {"python": sys.version.split()[0], "interpreter": sys.executable}
        defaults = {
            "planned_steps": self.wanted_steps,
            "environment": environment,
            "device_name": gpu,
        }
        self._events.send("started", defaults | started)
        self.measuring = True
        self._window = Window()
        self._plan()
        self._group.gather(None)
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
        """Ends the measured part. Extra steps may follow before `finish`."""
        if self._peaks is not None:
            return
        self._events.send("phase", "report")
        with open("/proc/self/status", "rb") as status:
            peak_kib = [int(line.split()[1]) for line in status if line.startswith(b"VmHWM:")]
        device_bytes, missing = self._peak.read() if self._peak else (None, "")
        if missing:
            self._events.metric("peak_device_bytes", None, "B", missing)
        self._peaks = {
            "peak_ram_bytes": 1024 * peak_kib[0] if peak_kib else None,
            "peak_device_bytes": device_bytes,
        }

    def finish(self, **more: Any) -> None:
        self.stop()
        totals: Message = {"steps": self.steps, "samples": self.samples, "train_s": self._train_s}
        totals |= self._times | self._all_scores(self._train if self.epochs else self._scores)
        totals["tokens"] = self.tokens or None
        self._events.flush_output()
        self._events.send("finished", totals | (self._peaks or {}) | more)
