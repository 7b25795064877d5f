"""Runs a user's script, and times its loops over `trainbench.steps`."""

from __future__ import annotations

import math
import os
import re
import runpy
import sys
from collections.abc import Iterable, Iterator
from time import perf_counter
from typing import Any

import trainbench
from trainbench import _frameworks
from trainbench._events import Events, Failure, Message
from trainbench._ranks import Group
from trainbench._samples import Samples, count_samples, samples_in_a_pass
from trainbench._timer import Timer

# Telemetry leaves out a longer stay outside the loop. Announcing each one would slow short passes.
LONG_GAP_S = 0.05


class TimedLoader:
    """Stands in for the loader, so that it can be measured, asked and looped over again."""

    def __init__(self, script: Script, loader: Any, samples: Samples) -> None:
        self._script = script
        self._loader = loader
        self._samples = samples
        self._batches: Iterator[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        return self._script.run_pass(self._loader, self._samples)

    def __next__(self) -> Any:
        self._batches = self._batches or iter(self)
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader)

    def __bool__(self) -> bool:
        return bool(self._loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)


class Script:
    def __init__(self, spec: Message, events: Events, group: Group) -> None:
        self.timer = Timer(spec, events, group)
        self.warn = events.warn
        self._run: Message = spec["run"]
        self._events = events
        self._group = group
        self._passes = self._pass_steps = 0
        self._left_early = False
        self._in_pass = False
        self._left_at = perf_counter()
        self._gap_s = math.inf
        self._announced_gap = False
        self._step_samples = self._largest_batch = 0
        self._epoch_samples: int | None = None
        self._latest_loss: Any = None

    def execute(self) -> None:
        """Runs it as `python SCRIPT` would. Raises Failure if it ends before it is timed."""
        work = self._run["script"]
        try:
            os.chdir(work["directory"])
        except OSError as error:
            advice = "submit from a folder that every node has"
            raise Failure("script_error", f"{error}; {advice}") from None
        os.environ["PWD"] = work["directory"]
        sys.argv = [work["path"], *map(self._fill, work.get("arguments", []))]
        sys.path.insert(0, os.path.dirname(work["path"]))
        trainbench._running = self
        os.register_at_fork(after_in_child=lambda: setattr(trainbench, "_running", None))
        status: object = 0
        try:
            runpy.run_path(work["path"], run_name="__main__")
        except SystemExit as ended:
            status = ended.code
        if not self._events.ended:
            raise self._ended_early(status)

    def _fill(self, argument: str) -> str:
        run, group = self._run, self._group
        global_batch = run["script"].get("global_batch", 0)
        values = run.get("settings", {}) | {
            "batch": global_batch // group.size,
            "global_batch": global_batch,
            "precision": run.get("precision"),
            "seed": run.get("seed", 0),
            "device": run["device"],
            "threads": run["threads"],
            "rank": group.rank,
            "ranks": group.size,
        }
        return re.sub(r"\{(\w+)\}", lambda found: str(values.get(found[1], found[0])), argument)

    def _ended_early(self, status: object) -> Failure:
        timer = self.timer
        if status:
            how = f"with status {status}" if isinstance(status, int) else f"saying '{status}'"
            return Failure("script_exited", f"the script exited {how}; see `trainbench logs`")
        if self._passes == 0:
            return Failure(
                "no_steps",
                "the script ended without a loop over trainbench.steps; write `for batch in "
                "trainbench.steps(loader):` in its main process, or give model.fit "
                "trainbench.keras_callback(batch_size)",
            )
        if timer.wanted_epochs:
            when = f"after {timer.epochs} of {timer.wanted_epochs} epochs beyond the one to warm up"
        elif not timer.measuring:
            when = "while it was warming up"
        elif timer.wanted_steps:
            when = f"after {timer.steps} of {timer.wanted_steps} timed steps"
        else:
            when = f"after {timer.elapsed_s:.2g} of {timer.wanted_s:g} timed seconds"
        advice = "let it train for more epochs, or ask for a shorter run"
        return Failure("ended_early", f"the script ended {when}; {advice}")

    def wrap(self, loader: Iterable[Any], samples: Samples) -> Iterable[Any]:
        return TimedLoader(self, loader, samples)

    def log(self, loss: Any, accuracy: Any, test_loss: Any, test_accuracy: Any) -> None:
        for name, value in (("loss", loss), ("accuracy", accuracy)):
            if value is None:
                continue
            if math.prod(getattr(value, "shape", ())) != 1:
                raise ValueError(f"trainbench.log takes one number for {name}; pass the mean")
            # A detached tensor keeps no graph alive.
            self._latest_loss = value.detach() if hasattr(value, "detach") else value
            self.timer.note(name, self._latest_loss, self._step_samples, self._step_samples)
        for name, value in (("test_loss", test_loss), ("test_accuracy", test_accuracy)):
            if value is not None:
                self.timer.test[name] = float(value) if math.isfinite(value) else None

    def run_pass(self, loader: Any, samples: Samples) -> Iterator[Any]:
        if self._in_pass:
            self.warn("loops over trainbench.steps overlap, and only the outer one counts steps")
            yield from loader
            return
        self.begin_pass()
        timer = self.timer
        in_store = [getattr(loader, name, None) or 0 for name in ("num_workers", "prefetch_factor")]
        timer.least_warm_up_steps = math.prod(in_store)
        if samples is None and self._epoch_samples is None:
            self._epoch_samples = samples_in_a_pass(loader)
        seen = 0
        timer.resume()
        asked_at = perf_counter()
        try:
            for batch in loader:
                waited_s = self._lost_since(asked_at)
                self.begin_step(
                    count_samples(batch, loader, samples, first=self._largest_batch == 0)
                )
                seen += self._step_samples
                yield batch
                timer.waited(waited_s)
                self.end_step()
                asked_at = perf_counter()
        except GeneratorExit:
            # The script left the loop, in a step that it may not have done.
            timer.pause(less_s=perf_counter() - asked_at)
            if self._pass_steps:  # Otherwise it only peeked at a batch.
                self._epoch_samples = seen - self._step_samples
            self._leave_pass()
            self._left_early = True
            raise
        finally:
            self._in_pass = False
        timer.waited(self._lost_since(asked_at))
        self._epoch_samples = seen or self._epoch_samples
        self.end_pass()

    def _lost_since(self, asked_at: float) -> float:
        """Waiting for the loader costs nothing while the device still has work."""
        waited_s = perf_counter() - asked_at
        return 0 if _frameworks.busy(self._latest_loss) else waited_s

    def begin_pass(self) -> None:
        if self._events.ended:  # The script caught the SystemExit.
            raise SystemExit
        if self._left_early and self._pass_steps == 0:
            self._passes -= 1  # It only peeked at a batch.
        elif self._left_early:
            self._close_epoch()
        self._left_early = False
        self._passes += 1
        self._pass_steps = 0
        self._in_pass = True
        if self.timer.wanted_epochs:
            self.timer.test.clear()  # Those scores belong to the previous epoch.
        if self.timer.measuring:
            self._group.gather(None)  # A rank must not time its wait while another validates.
        self._gap_s = perf_counter() - self._left_at if self._passes > 1 else math.inf
        self.timer.start_warm_up()
        if self.timer.wanted_epochs and self._passes == 2 and not self.timer.measuring:
            self._begin_measuring()
        elif self._announced_gap:
            self._events.send("phase", "measure")

    def begin_step(self, samples: int) -> None:
        self._step_samples = samples
        self._largest_batch = max(self._largest_batch, samples)

    def end_step(self, steps: int = 1) -> None:
        timer = self.timer
        self._pass_steps += steps
        timer.count(steps * self._step_samples, steps)
        if not timer.wanted_epochs:
            if timer.enough:
                self._finish()
            if timer.warm_up.done and not timer.measuring:
                self._begin_measuring()
        timer.resume()

    def end_pass(self) -> None:
        self.timer.pause()
        self._close_epoch()
        self._leave_pass()

    def _close_epoch(self) -> None:
        timer = self.timer
        if timer.wanted_epochs:
            timer.end_window()
            if timer.measuring:
                timer.end_epoch()
            if timer.enough:
                self._finish()

    def _leave_pass(self) -> None:
        self._in_pass = False
        self._announced_gap = self.timer.measuring and self._gap_s > LONG_GAP_S
        if self._announced_gap:
            self._events.send("phase", "test")
        self._left_at = perf_counter()

    def _begin_measuring(self) -> None:
        device, used = self._run["device"], _frameworks.devices()
        if used is not None and device not in used:
            raise Failure(
                "device_unused",
                f"the script does not use the device {device}; pass {{device}} among its "
                "arguments, check its framework's build, or give --device cpu",
            )
        batch = sum(self._group.gather(self._largest_batch))
        asked = self._run["script"].get("global_batch", batch)
        if batch != asked:
            self.warn(
                f"a step has {batch} samples, not {asked}; check how the script uses its batch"
            )
        self.timer.begin(
            {
                "framework_version": _frameworks.versions(),
                "precision": self._run.get("precision"),
                "global_batch": batch,
            }
        )

    def _finish(self) -> None:
        if self.timer.samples <= 0:
            raise Failure("no_steps", "the loader yielded no samples; make it anew for each epoch")
        if all(by_rank := self._group.gather(self._epoch_samples)):
            self._events.metric("epoch_samples", sum(by_rank), "samples")
        self.timer.finish()
        raise SystemExit
