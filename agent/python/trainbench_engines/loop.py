"""Warms an engine up, restores it, times it and tests it, as agent/worker/timing does."""

from __future__ import annotations

import math
from time import perf_counter

import numpy as np

from trainbench._events import Events, Failure, Message
from trainbench._ranks import Group
from trainbench._timer import Scores, Timer
from trainbench_engines.engine import Engine, Tally
from trainbench_engines.job import Batch, Job, Split

LATENCY_STEPS, LATENCY_S, LATENCY_BOUND_S = 100, 0.5, 10
LOWER_THE_RATE = "lower the learning rate, or use a wider --precision"


class Loop:
    def __init__(
        self, job: Job, engine: Engine, timer: Timer, events: Events, group: Group
    ) -> None:
        self._job = job
        self._engine = engine
        self._timer = timer
        self._events = events
        self._group = group
        self._names = ("loss", "accuracy") if job.has_accuracy else ("loss",)
        self._result: Message = {}
        timer.wait = engine.wait

    def run(self) -> None:
        job, engine, timer = self._job, self._engine, self._timer
        self._agree("framework version", engine.version, "install the same one on every node")
        for split in (job.train, job.test):
            if split.count > 0:
                self._batches(split, 0)
        self._warm_up()
        optimisations, precision = engine.optimisations(), engine.precision()
        for warning in job.warnings:
            self._events.send("warning", warning)
        started = {
            "framework_version": engine.version,
            "precision": precision,
            "global_batch": job.global_batch,
            "optimisations": optimisations,
        }
        if timer.wanted_epochs and not job.until_accuracy:
            started["planned_steps"] = timer.wanted_epochs * job.train.steps_per_epoch
        self._events.metric("epoch_samples", job.train.count, "samples")
        timer.begin(started)
        if timer.wanted_epochs:
            self._measure_epochs()
        else:
            step = 0
            while not timer.enough:
                self._timed_step(step)
                step += 1
            self._test()
        if not job.trains and engine.ranks:
            self._measure_latency()
        self._check_weights()
        timer.finish(**self._result)

    def _batches(self, split: Split, step: int) -> list[Batch]:
        return [split.batch(step, rank) for rank in self._engine.ranks]

    def _own_targets(self, split: Split, step: int) -> int:
        return sum(split.targets(step, rank) for rank in self._engine.ranks)

    def _step(self, step: int) -> Tally | None:
        train = self._job.train
        if not self._engine.ranks:
            return None
        if self._job.trains:
            return self._engine.train(self._batches(train, step), train.targets(step))
        self._engine.infer(self._batches(train, step))
        return None

    def _timed_step(self, step: int) -> None:
        train, timer = self._job.train, self._timer
        if step % train.steps_per_epoch == 0:
            timer.pause()  # Our shuffle in Python is none of the framework's work.
            train.seek(step)
        timer.resume()
        if tally := self._step(step):
            targets = self._own_targets(train, step)
            for index, name in enumerate(self._names):
                timer.note(name, tally[index], 1, targets)
        timer.count(len(train.rows_of(step, self._job.rank)))

    def _warm_up(self) -> None:
        job, engine = self._job, self._engine
        self._timer.start_warm_up()
        # Each size of batch may be compiled on its own.
        for step in sorted({0, job.test.steps_per_epoch - 1}) if job.test.count else ():
            engine.test(self._batches(job.test, step))
        self._step(job.train.steps_per_epoch - 1)
        step = 0
        while not self._timer.settled:
            self._timed_step(step)
            step += 1
        engine.reset()
        engine.wait()

    def _measure_epochs(self) -> None:
        timer, aim = self._timer, self._job.until_accuracy
        steps = self._job.train.steps_per_epoch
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
            short = f"the best test accuracy in {timer.epochs} epochs was {best:g}, short of {aim}"
            self._result["outcome"] = "accuracy_not_reached"
            self._result["outcome_detail"] = f"{short}; allow more --epochs, or lower the aim"
            self._events.metric("time_to_accuracy", None, "s", short)

    def _test(self) -> None:
        test = self._job.test
        if test.count == 0:
            return
        self._events.send("phase", "test")
        start = perf_counter()
        tallies = []
        for step in range(test.steps_per_epoch):
            tallies.append(self._engine.test(self._batches(test, step)))
            self._events.progress += 1
        scores = Scores()
        for step, tally in enumerate(tallies):
            for index, name in enumerate(self._names):
                scores.add(name, float(tally[index]), self._own_targets(test, step))
        ranks = self._group.gather([perf_counter() - start, scores.sums, scores.counts])
        scores = Scores()
        for rank in ranks:
            scores.merge(*rank[1:])
        if not math.isfinite(scores.sums["loss"]):
            raise Failure("diverged", f"the test loss is not finite; {LOWER_THE_RATE}")
        self._timer.test = {f"test_{name}": scores.mean(name) for name in self._names}
        self._result["test_s"] = max(rank[0] for rank in ranks)

    def _measure_latency(self) -> None:
        self._events.send("phase", "test")
        latencies: list[float] = []
        start = perf_counter()
        bound_s: float = LATENCY_BOUND_S
        full_steps = self._job.train.count // self._job.global_batch
        while not latencies or perf_counter() - start < bound_s:
            before = perf_counter()
            self._step(len(latencies) % full_steps)
            self._engine.wait()
            latencies.append(perf_counter() - before)
            if len(latencies) == LATENCY_STEPS:
                bound_s = LATENCY_S
        latencies.sort()
        median, tail = (latencies[math.ceil(len(latencies) * p / 100) - 1] for p in (50, 99))
        self._events.metric("latency_p50", median, "s")
        if len(latencies) >= LATENCY_STEPS:
            self._events.metric("latency_p99", tail, "s")
        else:
            why = f"it takes {LATENCY_STEPS} batches, and only {len(latencies)} ran in {bound_s} s"
            self._events.metric("latency_p99", None, "s", f"{why}; use a smaller --batch")

    def _check_weights(self) -> None:
        weights = self._engine.weights()
        checksum = sum(float(np.abs(weight).sum(dtype=np.float64)) for weight in weights)
        if not math.isfinite(checksum):
            raise Failure("diverged", f"the final weights are not finite; {LOWER_THE_RATE}")
        advice = "one of them computes wrongly, or they run on unlike processors"
        self._agree("checksum of the final weights", checksum, advice)
        if self._engine.ranks:
            self._result["weights_checksum"] = checksum
            self._events.metric("parameters", sum(weight.size for weight in weights), "values")

    def _agree(self, what: str, value: object, advice: str) -> None:
        values = self._group.gather(value if self._engine.ranks else None)
        for rank, other in enumerate(values):
            if other is not None and other != values[0]:
                detail = f"the {what} is {values[0]} on rank 0, but {other} on rank {rank}"
                raise Failure("mismatch", f"{detail}; {advice}")
