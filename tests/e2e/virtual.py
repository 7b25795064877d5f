"""Runs the real Timer on a virtual clock, as a script would."""

import itertools
import math
import random
import sys
from unittest import mock

from tests.e2e.support import ROOT

sys.path.insert(0, str(ROOT / "agent/python"))

from trainbench._rank import process
from trainbench._rank.events import Events
from trainbench._rank.ranks import Group
from trainbench._timing import timer as timing

DEFAULT = {"seconds": 3, "adapts": True}


class Recorder(Events):
    def __init__(self):
        super().__init__(-1)
        self.sent = []

    def send(self, kind, body):
        self.sent.append((kind, body))

    def all(self, kind):
        return [body for sent, body in self.sent if sent == kind]


class Run:
    """`steps(run)` yields the seconds of each step. It may read and move `run.now`, and use
    `run.timer`. The device is busy until `run.busy_until`."""

    def __init__(self, steps, length=DEFAULT):
        self.now = self.busy_until = 0.0
        self.events = Recorder()
        spec = {"run": {"length": length}}
        with (
            mock.patch.object(timing, "perf_counter", lambda: self.now),
            mock.patch.object(process, "age_s", lambda: 0.5),
        ):
            self.timer = timing.Timer(spec, self.events, Group(spec))
            self.timer.wait = self._wait
            self.result = self._train(steps(self))

    def _wait(self):
        self.now = max(self.now, self.busy_until)

    def _train(self, steps):
        timer = self.timer
        timer.start_warm_up()
        timer.resume()
        for seconds in steps:
            self.now += seconds
            timer.count(1, tokens=3)
            if timer.enough:
                break
            if timer.warm_up.done and not timer.measuring:
                timer.begin({})
            timer.resume()
        if not timer.suffices:
            return None
        timer.finish()
        (result,) = self.events.all("finished")
        last = max(i for i, event in enumerate(self.events.sent) if event == ("phase", "warmup"))
        windows = [body for kind, body in self.events.sent[last:] if kind == "window"]
        assert [window["index"] for window in windows] == list(range(len(windows)))
        for part, whole in (("steps", "steps"), ("samples", "samples"), ("seconds", "train_s")):
            assert math.isclose(sum(window[part] for window in windows), result[whole])
        assert len(self.events.all("started")) == 1
        return result

    @property
    def step_s(self):
        return self.result["train_s"] / self.result["steps"]

    @property
    def ranked(self):
        return "outcome" not in self.result


def loader(run, workers, batch_s, step_s, batches=10**9, jitter=lambda: 1):
    """One pass over a DataLoader, whose workers take turns and each keep two batches in store."""
    free_at, ready_at, in_store = [run.now] * workers, [], []

    def order():
        worker = len(ready_at) % workers
        free_at[worker] = max(free_at[worker], run.now) + batch_s * jitter()
        ready_at.append(free_at[worker])

    for _ in range(2 * workers):
        order()
    for batch in range(batches):
        in_store.append(sum(at <= run.now for at in ready_at[batch:]))
        if half := min(len(in_store) // 2, 2 * workers):
            run.timer.draining = (
                sum(in_store[-2 * half : -half]) - sum(in_store[-half:]) >= half / 2
            )
        run.now = max(run.now, ready_at[batch])
        order()
        yield step_s * jitter()


class Scenario:
    """A seeded script with slow first steps, a slow start, a cycle and noise."""

    def __init__(self, seed):
        self._draw = draw = random.Random(seed)
        self.step_s = math.exp(draw.uniform(math.log(1e-3), math.log(3)))
        self.noise = draw.choice([0, 0.1, draw.uniform(0, 0.1), draw.uniform(0, 0.1)])
        self.first_s = [draw.uniform(0.1, 10) for _ in range(draw.randint(0, 5))]
        if draw.random() < 0.3:
            self.first_s = self.first_s[:1] * len(self.first_s)
        self.start_s = draw.choice([0, 4, draw.uniform(0, 4)])
        self.slowness = math.exp(draw.uniform(math.log(1.05), math.log(10)))
        self.flat = draw.random() < 0.5
        self.shape = draw.choice(["plain", "fetch first", "long last", "workers"])
        self.cycle = 1 if self.shape == "plain" else draw.choice([2, 64, draw.randint(2, 64)])
        # The long step of a cycle takes this share of its time, beyond its own.
        self.share = 1 if self.shape == "fetch first" else draw.uniform(0.1, 0.9)

    def _jitter(self):
        return max(0.1, self._draw.gauss(1, self.noise))

    def _steady_steps(self, run):
        step_s, cycle = self.step_s, self.cycle
        quick_s = step_s * (1 - self.share)
        if self.shape == "workers":
            run.timer.expect(cycle=cycle, store=2 * cycle)
            yield from loader(run, cycle, cycle * step_s, quick_s, jitter=self._jitter)
        for step in itertools.count(1):
            long_s = cycle * (step_s - quick_s) if step % cycle == 0 else 0
            yield (quick_s + long_s) * self._jitter() + 1e-6

    def __call__(self, run):
        steps = self._steady_steps(run)
        for extra_s in self.first_s:
            yield next(steps) + extra_s
        began = run.now
        for seconds in steps:
            left = max(0, 1 - (run.now - began) / self.start_s) if self.start_s else 0
            yield seconds * (1 + (self.slowness - 1) * (math.ceil(left) if self.flat else left))
