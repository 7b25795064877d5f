"""Warms an engine up, restores it, times it and tests it, as agent/worker/timing does."""

from __future__ import annotations

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np

from trainbench._rank import frameworks
from trainbench._rank.events import Events, Failure, Message
from trainbench._rank.ranks import Group
from trainbench._timing.course import steps_for
from trainbench._timing.timer import Timer
from trainbench._timing.window import Scores
from trainbench_engines.engine import Engine
from trainbench_engines.inputs import Batch, Split

MOST_PHASE_STEPS, PHASE_S = 15, 0.1
COMMUNICATION_S = 0.5
LATENCY_STEPS, LATENCY_S, LATENCY_BOUND_S = 100, 0.5, 10
LOWER_THE_RATE = "lower the learning rate, or use a wider --precision"


class Loop:
    def __init__(self, engine: Engine, timer: Timer, events: Events, group: Group) -> None:
        self._job = job = engine.job
        self._train = job.inputs.train
        self._full_steps = self._train.count // job.inputs.global_batch
        self._engine = engine
        self._timer = timer
        self._events = events
        self._group = group
        self._names = ("loss", "accuracy") if job.has_accuracy else ("loss",)
        self._result: Message = {}
        self._next_step = 0
        timer.wait = engine.wait
        timer.course.seeks_cycles = False
        if timer.wanted_steps:  # They are exactly so many from the seed.
            timer.before_retake = self._restore

    def run(self) -> None:
        job, engine, timer = self._job, self._engine, self._timer
        self._agree("framework version", engine.version, "install the same one on every node")
        self._warm_up()
        started = {
            "framework_version": engine.version,
            "precision": job.precision,
            "global_batch": job.inputs.global_batch,
            "optimisations": engine.optimisations(),
        }
        if timer.wanted_epochs and not job.until_accuracy:
            started["planned_steps"] = timer.wanted_epochs * self._train.steps_per_epoch
        timer.begin(started)
        if timer.wanted_epochs:
            self._measure_epochs()
        else:
            while not timer.enough:
                self._next_step += 1
                self._timed_step(self._next_step - 1)
            self._test()
        if not job.trains and engine.ranks:
            self._measure_latency()
        self._check_weights()
        timer.finish(**self._result)

    def _take(self, split: Split, step: int) -> tuple[list[Batch], int]:
        """Returns the engine's batches, and the number of their targets."""
        shares = [split.share(step, rank) for rank in self._engine.ranks]
        self._job.largest_share = math.ceil(split.samples_in(step) / self._job.data_ranks)
        return list(map(split.batch, shares)), sum(share.targets for share in shares)

    def _step(self, step: int) -> int:
        """Returns the number of this rank's samples."""
        own = self._train.share(step, self._job.rank)
        batches, targets = self._take(self._train, step)
        if self._job.trains:
            tally = self._engine.train(batches, own.targets_of_all_ranks)
            for name, total in zip(self._names, tally):
                self._timer.note(name, total, 1, targets)
        else:
            self._engine.infer(batches)
        return own.samples

    def _timed_step(self, step: int) -> None:
        self._timer.resume()
        self._timer.count(self._step(step))

    def _time_steps(self, steps: int, first: int = 0) -> float:
        """Returns the mean time of steps that belong to no window."""
        self._seek(first)
        start = perf_counter()
        for step in range(first, first + steps):
            self._step(step)
        self._engine.wait()
        self._events.progress += 1
        return (perf_counter() - start) / steps

    def _seek(self, step: int) -> None:
        """Fetches the step's shares, so that the clock need not run meanwhile."""
        for rank in self._engine.ranks:
            self._train.share(step, rank)

    def _restore(self) -> None:
        self._engine.reset()
        self._next_step = 0
        self._seek(0)
        self._engine.wait()

    def _warm_up(self) -> None:
        job, test = self._job, self._job.inputs.test
        self._timer.start_warm_up()
        # Each size of batch may be compiled on its own.
        for step in sorted({0, test.steps_per_epoch - 1}) if test.count else ():
            self._engine.test(self._take(test, step)[0])
        exchanges, job.exchanges = job.exchanges, job.sharded
        self._measure_phases()
        self._warm_up_steps()
        if job.sharded:
            self._measure_blocking()
        elif exchanges:
            self._measure_communication()
        if self._engine.state_bytes is not None:
            self._events.metric("state_bytes", self._engine.state_bytes, "B")
        if job.device != "cpu":
            why = "a Python engine does not count how often a step waits for the device"
            self._events.metric("waits_per_step", None, "waits", why)
            self._events.metric("host_step_s", None, "s", why)
        self._restore()

    def _warm_up_steps(self) -> None:
        self._time_steps(1, self._train.steps_per_epoch - 1)  # An epoch's last batch may be short.
        self._timer.restart_warm_up()
        steps = itertools.count()
        while not self._timer.warm_up.done:
            self._timed_step(next(steps))

    def _time_phases(self, step: int, last_phase: str) -> dict[str, float]:
        seconds: dict[str, float] = defaultdict(float)
        times = [perf_counter()]

        def mark(phase: str) -> None:
            frameworks.wait()
            times.append(perf_counter())
            seconds[phase] += times[-1] - times[-2]

        unmarked, self._job.mark = self._job.mark, mark
        self._step(step % self._full_steps)
        mark(last_phase)
        self._job.mark = unmarked
        self._events.progress += 1
        return seconds

    def _measure_phases(self) -> None:
        """Reports the medians of a few steps that wait for the device after each phase."""
        phases = ("input", "forward", "backward", "update")[: 4 if self._job.trains else 2]
        medians: dict[str, float] = {}
        if not self._engine.fuses_phases:
            self._time_steps(1)  # The first step chooses kernels.
            steps: list[dict[str, float]] = []
            spent_s = 0.0
            while len(steps) < MOST_PHASE_STEPS and spent_s < PHASE_S:
                steps.append(self._time_phases(len(steps) + 1, phases[-1]))
                spent_s += sum(steps[-1].values())
                if self._job.sharded:  # Its ranks must take equally many steps.
                    spent_s = max(self._group.gather(spent_s))
            medians = {phase: statistics.median_low(s[phase] for s in steps) for phase in phases}
        medians = self._group.gather(medians)[self._timer.computer]
        why = "the step is compiled into one program; --tuning stock has separate phases"
        for phase in phases:
            self._events.metric(f"phase_{phase}_s", medians.get(phase), "s", why)

    def _measure_communication(self) -> None:
        """Times the same steps without and with the exchange. Waiting for a slower rank's
        computation does not count as communication."""

        def time_on_all_ranks() -> list[float]:
            self._restore()
            self._group.gather(None)  # An early rank must not time its wait for the others.
            steps = steps_for(COMMUNICATION_S, self._timer.step_s)
            return self._group.gather(self._time_steps(steps))

        compute_s = time_on_all_ranks()
        self._job.exchanges = True
        self._warm_up_steps()
        exposed = max(0, 1 - max(compute_s) / max(time_on_all_ranks()))
        self._events.metric("compute_step_s", compute_s[self._timer.computer], "s")
        self._events.metric("exposed_communication", exposed, "fraction")

    def _measure_blocking(self) -> None:
        """A sharded step cannot leave its exchange out, so its waits are timed. Those of the rank
        that computes longest are not for a slower one."""
        steps = steps_for(COMMUNICATION_S, self._timer.step_s)
        step_s = 0.0

        def run_steps() -> None:
            nonlocal step_s
            self._group.gather(None)
            start = perf_counter()
            for step in range(steps):
                self._step(step % self._full_steps)
            self._engine.wait()
            step_s = (perf_counter() - start) / steps

        blocked_s = self._engine.seconds_blocked(run_steps)
        own_s = None if blocked_s is None else max(0, step_s - blocked_s / steps)
        compute_s, whole_s = zip(*self._group.gather([own_s, step_s]))
        exposed = None if None in compute_s else 1 - max(compute_s) / max(whole_s)
        why = f"{self._engine.version} waits for other ranks where it cannot be timed"
        self._events.metric("compute_step_s", own_s, "s", why)
        self._events.metric("exposed_communication", exposed, "fraction", why)

    def _measure_epochs(self) -> None:
        timer, aim = self._timer, self._job.until_accuracy
        steps = self._train.steps_per_epoch
        best = 0.0
        for epoch in range(timer.wanted_epochs):
            if aim and epoch > 0:
                self._events.send("phase", "measure")
            for step in range(epoch * steps, (epoch + 1) * steps):
                self._timed_step(step)
            timer.end_window()
            if aim or epoch + 1 == timer.wanted_epochs:
                self._test()
            timer.end_epoch()
            best = max(best, timer.test.get("test_accuracy") or 0)
            if aim and best >= aim:
                self._events.metric("time_to_accuracy", timer.elapsed_s, "s")
                return
        if aim:
            self._events.metric("best_test_accuracy", best, "fraction")
            short = f"the best test accuracy in {timer.epochs} epochs was {best:g}, short of {aim}"
            self._result["outcome"] = "accuracy_not_reached"
            self._result["outcome_detail"] = f"{short}; allow more --epochs, or lower the aim"
            self._events.metric("time_to_accuracy", None, "s", short)

    def _test(self) -> None:
        test = self._job.inputs.test
        if test.count == 0:
            return
        self._events.send("phase", "test")
        start = perf_counter()
        tallies = []
        for step in range(test.steps_per_epoch):
            batches, targets = self._take(test, step)
            tally: Sequence[Any] = self._engine.test(batches)
            if self._job.device == "cpu":  # Kept tensors would split the heap, and raise the peak.
                tally = [float(total) for total in tally[: len(self._names)]]
            tallies.append((tally, targets))
            self._events.progress += 1
        scores = Scores()
        for tally, targets in tallies:
            for name, total in zip(self._names, tally):
                scores.add(name, float(total), targets)
        self._result["test_s"] = max(self._group.gather(perf_counter() - start))
        scores = Scores.merged(self._group.gather(scores.totals))
        if not scores.finite:
            raise Failure("diverged", f"the test loss is not finite; {LOWER_THE_RATE}")
        self._timer.test = {f"test_{name}": scores.mean(name) for name in self._names}

    def _measure_latency(self) -> None:
        self._events.send("phase", "test")
        latencies: list[float] = []
        start = perf_counter()
        bound_s: float = LATENCY_BOUND_S
        while not latencies or perf_counter() - start < bound_s:
            latencies.append(self._time_steps(1, len(latencies) % self._full_steps))
            if len(latencies) == LATENCY_STEPS:
                bound_s = LATENCY_S
        latencies.sort()
        count = len(latencies)
        median, tail = (latencies[math.ceil(count * percent / 100) - 1] for percent in (50, 99))
        why = f"it takes {LATENCY_STEPS} batches, and only {count} ran in {bound_s} s"
        why += "; use a smaller --batch"
        self._events.metric("latency_p50", median, "s")
        self._events.metric("latency_p99", tail if count >= LATENCY_STEPS else None, "s", why)

    def _check_weights(self) -> None:
        checksum = 0.0
        for weight in self._engine.weights():
            checksum += float(np.abs(weight).sum(dtype=np.float64))
            self._events.progress += 1
        if not math.isfinite(checksum):
            raise Failure("diverged", f"the final weights are not finite; {LOWER_THE_RATE}")
        advice = "one of them computes wrongly, or they run on unlike processors"
        # Tensor-parallel ranks each compute what is not split, and a GPU may round otherwise.
        apart = self._job.tensor_parallel > 1 and self._job.device != "cpu"
        self._agree("checksum of the final weights", checksum, advice, 1e-5 if apart else 0)
        if self._engine.ranks:
            self._result["weights_checksum"] = checksum

    def _agree(self, what: str, value: Any, advice: str, tolerance: float = 0) -> None:
        values = self._group.gather(value if self._engine.ranks else None)
        for rank, other in enumerate(values):
            if other in (None, values[0]):
                continue
            if not (tolerance and math.isclose(other, values[0], rel_tol=tolerance)):
                detail = f"the {what} is {values[0]} on rank 0, but {other} on rank {rank}"
                raise Failure("mismatch", f"{detail}; {advice}")
