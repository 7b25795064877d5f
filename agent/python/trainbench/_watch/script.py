"""Runs a user's script under everything that watches it."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterable
from time import perf_counter
from typing import Any

import trainbench
from trainbench._launch import identity
from trainbench._launch.program import Program
from trainbench._rank.events import Events, Failure, Message
from trainbench._rank.imports import after_import
from trainbench._rank.ranks import Group
from trainbench._watch import keras_methods, torch_training
from trainbench._watch.counting import Batch
from trainbench._watch.interruptions import BETWEEN_EPOCHS
from trainbench._watch.loop import Loop
from trainbench._watch.marked import Marks
from trainbench._watch.marks_in_source import marks_its_loop
from trainbench._watch.measurement import Measurement
from trainbench._watch.samples import Count

MARK_IT = "`for batch in trainbench.steps(loader):`"


class Script(Measurement):
    def __init__(self, spec: Message, events: Events, group: Group) -> None:
        super().__init__(spec, events, group, Program(spec, group))
        self._spec = spec
        self._loop = Loop(self, lambda: self.is_marked)
        self._marks = Marks(self._loop)
        self._step = Batch(0)
        self._left_at: float | None = None
        self._apart_before_s = 0.0

    @functools.cached_property
    def is_marked(self) -> bool:
        return self._loop.marked or marks_its_loop(identity.own_files(self._program))

    def execute(self) -> None:
        """Raises Failure if the script ends before it is timed."""
        trainbench._running = self
        os.register_at_fork(after_in_child=self._forget)
        after_import("torch", self._watch_torch)
        keras_methods.watch(self)
        process, status = os.getpid(), None
        try:
            self._program.run()
        except SystemExit as ended:
            status = ended.code
        except BaseException as error:
            # The extra steps are not worth the result.
            if os.getpid() != process or not self.has_result or self.events.ended:
                raise
            status = type(error).__name__
        if os.getpid() != process:
            raise SystemExit(status)
        try:
            self._conclude(status)
        except SystemExit:
            return

    def _conclude(self, status: object) -> None:
        if self.events.ended:
            return
        if self.has_result:
            self.finish(
                f"the script ended ({status}) first" if status else "the script ended first"
            )
        if status:
            how = f"with status {status}" if isinstance(status, int) else f"saying '{status}'"
            raise Failure("script_exited", f"the script exited {how}; see `trainbench logs`")
        if not self.started:
            raise self._no_steps()
        if self._loop.active:
            self._loop.end_script()
        if self.timer.suffices:
            self.warn("the script ended before the usual length was timed; let it train for longer")
            self.finish("the script ended first")
        raise self._ended_early()

    def _forget(self) -> None:
        trainbench._running = None
        self._loop.active = False

    def _watch_torch(self, torch: Any) -> None:
        def explain(**found: Any) -> Any:
            from trainbench._explain.anatomy import Anatomy

            return Anatomy(self._spec, self.events, self._group, step_s=self.timer.step_s, **found)

        if not torch_training.is_too_old(torch):
            torch_training.TorchWatch(torch, self._loop, explain)

    def _no_steps(self) -> Failure:
        torch = sys.modules.get("torch")
        if self.is_marked:
            why = f"without a loop over trainbench.steps; write {MARK_IT} in its main process"
        elif torch and torch_training.is_too_old(torch):
            oldest = ".".join(map(str, torch_training.OLDEST))
            why = f"unseen, since its PyTorch is older than {oldest}; mark its loop with {MARK_IT}"
        else:
            why = (
                "without a step of a PyTorch optimizer or of Keras's fit; check that its arguments "
                f"make it train in its main process. To time another loop, write {MARK_IT}"
            )
        return Failure("no_steps", f"the script ended {why}")

    def _ended_early(self) -> Failure:
        timer = self.timer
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

    def wrap(self, loader: Iterable[Any], samples: Count, tokens: Count) -> Iterable[Any]:
        self.counts_samples, self.counts_tokens = samples is not None, tokens is not None
        self._loop.take_mark()
        return self._marks.mark(loader, samples, tokens)

    # Keras says itself where its epochs and steps begin and end, by the methods below.

    def take_control(self) -> None:
        self._loop.active = False
        self._loop.on_learnt()

    def begin_pass(self) -> None:
        self.refuse_to_go_on()
        if self.timer.wanted_epochs:
            self.timer.test.clear()  # Those scores belong to the previous epoch.
        if self.timer.measuring:
            self._group.gather(None)  # A rank must not time its wait while another validates.
        if self._left_at is not None:
            claimed_s = self.interruptions.total_s - self._apart_before_s
            self.interruptions.add(BETWEEN_EPOCHS, perf_counter() - self._left_at - claimed_s)
        self.start()
        self.announce_training()

    def begin_step(self, samples: int, tokens: int = 0) -> None:
        self._step = Batch(samples, tokens)
        self.step_samples = samples

    def end_step(self, steps: int = 1) -> None:
        self.count(Batch(steps * self._step.samples, steps * self._step.tokens), steps)

    def end_pass(self) -> None:
        if self.timer.wanted_epochs:
            self.end_epoch()
        self.timer.pause()
        self.leave_loop()
        self._left_at, self._apart_before_s = perf_counter(), self.interruptions.total_s
