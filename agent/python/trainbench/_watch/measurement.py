"""Takes a script from warm-up to its result, whatever cuts its work into steps."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from trainbench._launch import identity
from trainbench._launch.program import Program
from trainbench._rank import frameworks
from trainbench._rank.events import Events, Failure, Message
from trainbench._rank.ranks import Group
from trainbench._timing.timer import Timer
from trainbench._watch.counting import Batch
from trainbench._watch.interruptions import Interruptions

# Telemetry leaves out a longer interruption. Announcing each one would slow short passes.
LONG_INTERRUPTION_S = 0.05


class Measurement:
    def __init__(self, spec: Message, events: Events, group: Group, program: Program) -> None:
        self.timer = Timer(spec, events, group)
        self.interruptions = Interruptions()
        self.events = events
        self.warn = events.warn
        self.ranks = group.size
        self.count_option: str = spec["run"]["script"].get("count_samples", "")
        self.started = False
        # The loop fills in what it learns of the script. Counts are of this rank.
        self.step_samples = 0
        self.counts_samples = self.counts_tokens = False
        self.accumulation = 1
        self.epoch_samples: int | None = None
        # So many samples are counted for each one of the loader's.
        self.epoch_factor: float = 1
        # It is asked after the measured part, if no epoch's size is known by then.
        self.find_epoch: Callable[[], int | None] = lambda: None
        self.loader_workers: int | None = None
        self.param_count: int | None = None
        self.loss_device = ""
        self.latest_loss: Any = None
        # It is set during the extra steps that explain the script.
        self.anatomy: Any = None
        self._run: Message = spec["run"]
        self._group = group
        self._program = program
        self._explained: Message | None = None
        self._explained_length = 0.0
        self._stopped = self._away = False
        self._largest_batch = self._passes = self._step_tokens = 0
        self._latest_interruption_s = math.inf

    def start(self) -> bool:
        """Returns whether this call started the clock."""
        if self.started:
            return False
        self.started = True
        self.timer.start_warm_up()
        self.timer.resume()
        return True

    def restart(self) -> None:
        """What was counted as a step so far was none."""
        self._largest_batch = self.interruptions.steps = 0
        if self.started and not self._stopped:
            self.timer.pause()
            self.timer.restart_warm_up()
            self.timer.resume()

    def refuse_to_go_on(self) -> None:
        if self.events.ended:  # The script caught the SystemExit.
            raise SystemExit

    def log(self, loss: Any, accuracy: Any, test_loss: Any, test_accuracy: Any) -> None:
        if self._stopped:
            return
        for name, value in (("loss", loss), ("accuracy", accuracy)):
            if value is None:
                continue
            if math.prod(getattr(value, "shape", ())) != 1:
                raise ValueError(f"trainbench.log takes one number for {name}; pass the mean")
            # A detached tensor keeps no graph alive.
            self.latest_loss = value.detach() if hasattr(value, "detach") else value
            self.timer.note(name, self.latest_loss, self.step_samples, self.step_samples)
        for name, value in (("test_loss", test_loss), ("test_accuracy", test_accuracy)):
            if value is not None:
                self.timer.test[name] = float(value) if math.isfinite(value) else None

    def announce_interruption(self) -> None:
        is_long = self._latest_interruption_s > LONG_INTERRUPTION_S
        if is_long and self.timer.measuring and not (self._away or self._stopped):
            self._away = True
            self.events.send("phase", "test")

    def announce_training(self) -> None:
        if self._away:
            self._away = False
            self.events.send("phase", "measure")

    def set_apart(self, seconds_by_kind: dict[str, float]) -> None:
        for kind, seconds in seconds_by_kind.items():
            self.interruptions.add(kind, seconds)
        self._latest_interruption_s = sum(seconds_by_kind.values())
        self.timer.set_apart(self._latest_interruption_s)

    def count(
        self,
        batch: Batch,
        steps: int,
        explain: Callable[[bool], Any] | None = None,
        *,
        ready: bool = True,
    ) -> None:
        """Ends a step, and raises SystemExit after the last one that is needed. `explain` makes an
        Anatomy. Measuring does not begin before the loop is `ready`."""
        timer = self.timer
        self._step_tokens += batch.tokens
        if self.anatomy and steps and self.anatomy.end_update(batch.samples):
            self._close_anatomy()
            self._explained_length = self._step_tokens / max(1, batch.samples)
            if self._stopped:
                self.finish()
        if steps:
            self._step_tokens = 0
        if self._stopped:
            return
        self.announce_training()
        self.interruptions.steps += steps
        if ready and steps:
            self._largest_batch = max(self._largest_batch, (batch.rows or batch.samples) // steps)
        timer.count(batch.samples, steps, batch.tokens)
        if timer.wanted_epochs:
            # Nothing follows the last epoch, so the extra steps are those of the first.
            settled = ready and timer.warm_up.done and not timer.measuring
            if explain and settled and not self.anatomy and self._explained is None:
                self.anatomy = explain(False)
        elif timer.enough:
            self._stop()
            if explain is None:
                self.finish()
            else:
                self.anatomy = explain(True)
                return
        elif ready and timer.warm_up.done and not timer.measuring:
            self._begin()
        timer.resume()

    def leave_loop(self) -> None:
        self._passes += 1
        # The code after a script's only loop, which may save a final model, is not to run.
        if self._stopped and self._passes == 1:
            self.finish("the first epoch, which may be the last, ended before them")
        self.announce_interruption()

    def end_epoch(self) -> None:
        """Serves --epochs, with which the first epoch is the warm-up."""
        timer = self.timer
        self.announce_training()
        timer.end_window()
        if timer.measuring:
            timer.end_epoch()
            if timer.enough:
                self.finish()
        else:
            self._close_anatomy("the first epoch ended before they were done")
            self._begin()
        timer.resume()

    def _begin(self) -> None:
        device, used = self._run["device"], frameworks.devices(self.loss_device)
        if used is not None and device not in used:
            raise Failure(
                "device_unused",
                f"the script does not train on the device {device}; pass {{device}} among its "
                "arguments, check its framework's build, or give --device cpu",
            )
        started = {
            "framework_version": frameworks.versions(),
            "precision": self._run.get("precision"),
            "global_batch": self._global_batch(),
            "modules_hash": identity.modules_hash(self._program),
            "found_batch": self._program.found_batch,
        }
        self.timer.begin(started)

    def _global_batch(self) -> int:
        batch = sum(self._group.gather(self._largest_batch))
        asked = self._program.asked_batch
        if not asked or batch in (asked, asked * self.accumulation):
            return batch
        if self.counts_samples and batch % asked == 0:
            self.warn(
                f"`samples=` counts {batch} for a batch of {asked}, so the rate is in that unit; "
                "to count tokens, use `tokens=`"
            )
            return asked * self.accumulation
        self.warn(f"a step has {batch} samples, not {asked}; check how the script uses its batch")
        return batch

    def _stop(self) -> None:
        if self._stopped:
            return
        self._stopped, self._away = True, False
        self.timer.stop()
        if self.timer.samples <= 0:
            raise Failure("no_steps", "the loader yielded no samples; make it anew for each epoch")
        epoch = round((self.epoch_samples or self.find_epoch() or 0) * self.epoch_factor)
        if all(by_rank := self._group.gather(epoch)):
            self.events.metric("epoch_samples", sum(by_rank), "samples")
        self.events.metric("accumulation", self.accumulation, "batches")
        if self.loader_workers is not None:
            self.events.metric("loader_workers", self.loader_workers, "workers")
        self.interruptions.report(self.events)

    def _close_anatomy(self, problem: str = "") -> None:
        if anatomy := self.anatomy:
            self.anatomy = None
            self._explained = anatomy.close(problem and f"it needs extra steps, and {problem}")

    @property
    def has_result(self) -> bool:
        return self._stopped

    def finish(self, problem: str = "") -> None:
        """Sends the result, and ends the script."""
        self._stop()
        self._close_anatomy(problem)
        timer, found = self.timer, {"param_count": self.param_count, **(self._explained or {})}
        if self._explained_length and timer.tokens:
            # One update was profiled, and its sequences may be longer or shorter than the mean.
            share = timer.tokens / timer.samples / self._explained_length
            for name in ("flops_per_sample", "unmasked_flops_per_sample"):
                if found.get(name):
                    found[name] = round(share * found[name])
        timer.finish(**found)
        raise SystemExit
