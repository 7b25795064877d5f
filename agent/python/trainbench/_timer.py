"""The rules of measuring, as in the worker's timing loop. The caller runs the steps."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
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


@dataclass
class Scores:
    """Sums, and how many targets each is over."""

    sums: dict[str, float] = field(default_factory=dict)
    counts: dict[str, float] = field(default_factory=dict)

    def add(self, name: str, total: float, count: float) -> None:
        self.sums[name] = self.sums.get(name, 0) + total
        self.counts[name] = self.counts.get(name, 0) + count

    def merge(self, sums: dict[str, float], counts: dict[str, float]) -> None:
        for name, total in sums.items():
            self.add(name, total, counts[name])

    def mean(self, name: str) -> float | None:
        return self.sums[name] / self.counts[name] if self.counts.get(name) else None


@dataclass
class Window:
    steps: int = 0
    samples: int = 0
    seconds: float = 0
    input_wait_s: float | None = None
    # Name, value still on its device, what to multiply it by, and its targets.
    notes: list[tuple[str, Any, float, float]] = field(default_factory=list)


class Timer:
    """Cuts steps into windows, each ended by waiting for the device and agreeing with the other
    ranks. The caller warms up until `settled`, calls `begin`, and goes on until `enough`."""

    def __init__(self, spec: Message, events: Events, group: Group) -> None:
        length = spec["run"]["length"]
        self.wanted_s = float(length.get("seconds", 0))
        self.wanted_steps = int(length.get("steps", 0))
        self.wanted_epochs = int(length.get("epochs", 0))
        self.wait: Callable[[], object] = _frameworks.wait
        # The rank whose process does this one's work.
        self.computer = group.rank
        self.least_warm_up_steps = 0
        self.settled = self.measuring = False
        self.steps = self.samples = self.epochs = 0
        # By the slowest rank, so that all ranks decide alike.
        self.elapsed_s = 0.0
        self.test: dict[str, float | None] = {}
        self._events = events
        self._group = group
        self._created = perf_counter()
        self._warm_up_since: float | None = None
        self._running_since: float | None = None
        self._window = Window()
        self._window_steps = 1
        self._windows = 0
        self._step_s = 0.0
        self._block_paces: list[float] = []
        self._warm_up_s = self._train_s = 0.0
        self._warm_up_steps = 0
        self._times: Message = {}
        self._scores = Scores()
        self._train = Scores()
        self._peak: _frameworks.DevicePeak | None = None

    @property
    def enough(self) -> bool:
        if self.wanted_epochs:
            return self.epochs >= self.wanted_epochs
        return self.steps >= self.wanted_steps and self.elapsed_s >= self.wanted_s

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

    def count(self, samples: int, steps: int = 1) -> None:
        """Ends a step, and perhaps a window, which stops the clock."""
        window = self._window
        window.steps += steps
        window.samples += samples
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
            [window.steps, window.seconds, self.least_warm_up_steps, own.sums, own.counts]
        )
        if any(rank[0] != window.steps for rank in ranks):
            raise Failure(
                "mismatch",
                "the ranks' loaders differ in length; give each rank as many batches, as "
                "DistributedSampler does",
            )
        window.seconds = ranks[self.computer][1]
        slowest_s = max(rank[1] for rank in ranks)
        scores = Scores()
        for rank in ranks:
            scores.merge(*rank[3:])
        if self.measuring:
            self._scores.merge(scores.sums, scores.counts)
        if window.steps == 0:
            return
        # A few steps at the end of an epoch say little about the next window.
        if window.steps >= self._window_steps:
            self._step_s = slowest_s / window.steps
        if self.measuring:
            self._report(window, slowest_s, scores)
        else:
            self._warm_up(window.steps, slowest_s, max(rank[2] for rank in ranks))
        self._plan()

    def _warm_up(self, steps: int, seconds: float, least_steps: int) -> None:
        if self._warm_up_steps > 0:  # The first step does much that no other does.
            self._warm_up_s += seconds
            self._block_paces.append(seconds / steps)
        self._warm_up_steps += steps
        paces = self._block_paces
        # Noise only ever slows a step, so settled means that two blocks set no clear record.
        steady = len(paces) >= 3 and min(paces[-2:]) > 0.95 * min(paces[:-2])
        if steady and self._warm_up_s >= 2 * WARM_UP_BLOCK_S and self._warm_up_steps > least_steps:
            self.settled = True
        elif self._warm_up_s >= WARM_UP_BOUND_S and not self.settled:
            self.settled = True
            if len(paces) > 4 and not steady:
                self._events.send(
                    "warning",
                    "steps were still getting faster when warm-up ended; use a longer run",
                )

    def _report(self, window: Window, slowest_s: float, scores: Scores) -> None:
        if not all(map(math.isfinite, scores.sums.values())):
            raise Failure(
                "diverged",
                f"the loss stopped being finite in steps {self.steps + 1} to "
                f"{self.steps + window.steps}; lower the learning rate, or use a wider precision",
            )
        self._events.send(
            "window",
            {
                "index": self._windows,
                "steps": window.steps,
                "samples": window.samples,
                "seconds": window.seconds,
                "loss": scores.mean("loss"),
                "input_wait_s": window.input_wait_s,
            },
        )
        self._windows += 1
        self.steps += window.steps
        self.samples += window.samples
        self._train_s += window.seconds
        self.elapsed_s += slowest_s

    def _plan(self) -> None:
        seconds = WINDOW_S if self.measuring else WARM_UP_BLOCK_S
        if self.measuring and self.wanted_s:
            seconds = min(seconds, self.wanted_s - self.elapsed_s + self._step_s / 2)
        steps = min(round(seconds / max(self._step_s, 1e-7)), MOST_GROWTH * self._window_steps)
        if self.measuring and self.wanted_steps:
            steps = min(steps, self.wanted_steps - self.steps)
        self._window_steps = max(1, steps)

    def begin(self, started: Message) -> None:
        """Starts the measured part, on all ranks together. `started` is that event's fields."""
        assert self._warm_up_since is not None
        self._times["warmup_s"] = perf_counter() - self._warm_up_since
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
        """Call it after the epoch's last window has ended."""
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

    def finish(self, **more: Any) -> None:
        self._events.send("phase", "report")
        totals = {"steps": self.steps, "samples": self.samples, "train_s": self._train_s}
        totals |= self._times | self._all_scores(self._train if self.epochs else self._scores)
        with open("/proc/self/status", "rb") as status:
            peak_kib = [int(line.split()[1]) for line in status if line.startswith(b"VmHWM:")]
        device_bytes, missing = self._peak.read() if self._peak else (None, "")
        if missing:
            self._events.metric("peak_device_bytes", None, "B", missing)
        peaks = {
            "peak_ram_bytes": 1024 * peak_kib[0] if peak_kib else None,
            "peak_device_bytes": device_bytes,
        }
        self._events.flush_output()
        self._events.send("finished", totals | peaks | more)
