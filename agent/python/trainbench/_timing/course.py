"""The course of a run, from warm-up to enough: how long each window is, and which windows count.
It reads no clock, and is told only what all ranks know, so that they all decide alike."""

from __future__ import annotations

import math

from trainbench._rank.events import Message
from trainbench._timing.cycles import LONGEST_FOUND, Hints, combine
from trainbench._timing.steady import (
    LEAST_BLOCKS,
    WARM_UP_BLOCK_S,
    WINDOW_S,
    Block,
    Judge,
    Verdict,
    WarmUp,
    total,
)

# Steps can be quick for a while, as when a loader has batches in store.
MOST_GROWTH, MOST_WARM_UP_GROWTH = 8, 2
# The default length waits at most so long for a cycle's first long step, less if it has hints.
SEARCH_S, HINTED_SEARCH_S = 200.0, 15.0


def steps_for(seconds: float, step_s: float) -> int:
    return max(1, round(seconds / max(step_s, 1e-7)))


class Course:
    def __init__(self, length: Message) -> None:
        self.wanted_s = float(length.get("seconds", 0))
        self.wanted_steps = int(length.get("steps", 0))
        self.wanted_epochs = int(length.get("epochs", 0))
        self.adapts = bool(length.get("adapts"))
        self.seeks_cycles = not self.wanted_epochs
        self.hints = Hints()
        # A window is a multiple of `cycle` steps, and a take of `span`, which may be a whole pass.
        self.cycle = self.span = 1
        self.step_s = 0.0
        self.judge = Judge(self.adapts, 0)
        # The take so far: its whole spans, and the windows of the next.
        self.take = self.open = Block(0, 0)
        self._all_steps = 0
        self._may_skip_restart = True
        self.warm_up = WarmUp()
        self.window_steps = 1

    @property
    def learns(self) -> bool:
        """Whether the cycle may still change. The longest takes some repeats to show."""
        return not self.wanted_epochs and (
            self.judge.spent < 1 or self._all_steps <= 7 * LONGEST_FOUND
        )

    def learn(self, hints: Hints, found: list[int], latest: Block, measuring: bool) -> bool:
        """Returns whether the cycle has changed, which makes the windows so far useless."""
        self.hints = hints
        if not self.learns:
            return False
        by_passes = self.span > self.cycle or self.span == hints.epoch_steps > 1
        span = self.span
        if hints.pass_is_cycle(self.step_s):
            cycle = span = hints.epoch_steps
            # The first steps may have done next to nothing, and a window cannot be cut short.
            step_s = self.step_s if measuring else max(self.step_s, latest.pace)
            if span * step_s > WINDOW_S:  # A script may end within its first pass.
                cycle = min(span, hints.cycle)
        elif by_passes and measuring:
            cycle = self.cycle
        else:
            cycle = span = combine([1 if by_passes else self.cycle, hints.cycle, *found])
        changed, self.cycle, self.span = span != self.span, cycle, span
        return changed

    def warm(self, block: Block, draining: bool, suspicion: float, new_cycle: bool) -> None:
        hints, self._all_steps = self.hints, self._all_steps + block.steps
        stored = self.warm_up.steps + block.steps <= min(hints.store, hints.epoch_steps or math.inf)
        # Whole passes each fill and empty the store.
        by_passes = hints.pass_is_cycle(self.step_s)
        held = stored or (not by_passes and (draining or suspicion > 0.5))
        # The default length sees for itself whether the cycles are still getting faster.
        again = new_cycle and not by_passes and not self.adapts
        self.warm_up.add(block, (held or again) and not self.wanted_epochs)
        if again:
            self.warm_up.forget()
        self.step_s = self.warm_up.step_s
        self._plan(WARM_UP_BLOCK_S, MOST_WARM_UP_GROWTH)

    def start_take(self, afresh: bool) -> None:
        """With `afresh`, earlier takes say nothing about this one."""
        if afresh:
            self.judge = Judge(self.adapts, self.step_s)
        self.judge.retake()
        self.take = self.open = Block(0, 0)
        self._plan_window()

    def reaches(self, take: Block) -> bool:
        return take.steps >= self.wanted_steps and take.seconds >= self.wanted_s

    def measure(self, block: Block, draining: bool, suspicion: float, new_cycle: bool) -> Verdict:
        self._all_steps += block.steps
        if new_cycle or self._has_undue_restart(block):
            return Verdict.RETAKE
        # A few steps at the end of an epoch say little about the next window.
        if block.steps >= self.window_steps or block.seconds > WINDOW_S / 2:
            self.step_s = block.pace
        verdict = Verdict.MORE
        self.open = total([self.open, block])
        if self.open.steps % self.span == 0:
            whole, self.open = self.open, Block(0, 0)
            self.take = total([self.take, whole])
            if not self.wanted_epochs:
                reached = self.reaches(self.take) and not self._doubts(draining, suspicion)
                verdict = self.judge.add(whole, reached)
        self._plan_window()
        return verdict

    def _doubts(self, draining: bool, suspicion: float) -> bool:
        """Whether there may be a cycle that is still unknown, or a store that will run out."""
        if not (self.adapts and self.seeks_cycles) or self.span == self.hints.epoch_steps:
            return False
        if draining and self.judge.spent < 1:
            return True
        early = self._all_steps <= LONGEST_FOUND + 1
        search_s = SEARCH_S if self.hints == Hints() else HINTED_SEARCH_S
        return suspicion > 0.03 or (early and self.judge.watched_s < search_s)

    def _has_undue_restart(self, block: Block) -> bool:
        """Whether a long pass began in the block, which a take leaves out once."""
        epoch_steps, slack = self.hints.epoch_steps, 8  # The caller may not count its first steps.
        if self.wanted_epochs or not self._may_skip_restart or epoch_steps in (0, self.span):
            return False
        steps = LEAST_BLOCKS * self.span if self.adapts else max(self.wanted_steps, self.span)
        take_s = max(self.wanted_s, steps * self.step_s)
        passes, position = divmod(self._all_steps + slack, epoch_steps)
        due = passes > 0 and position <= block.steps + 2 * slack
        slow = block.seconds - block.steps * self.step_s > self.hints.restart_s / 2
        self._may_skip_restart = not (due and slow and self.hints.overweighs(take_s, self.step_s))
        return not self._may_skip_restart

    def _plan_window(self) -> None:
        so_far, seconds = total([self.take, self.open]), WINDOW_S
        if so_far.seconds < self.wanted_s and not self.adapts:
            seconds = min(seconds, self.wanted_s - so_far.seconds + self.step_s / 2)
        self._plan(seconds, MOST_GROWTH)
        if so_far.steps < self.planned_steps:
            self.window_steps = min(self.window_steps, self.planned_steps - so_far.steps)
        if self.span > self.cycle or self.open.steps % self.span:
            self.window_steps = min(self.window_steps, self.span - self.open.steps % self.span)

    def _plan(self, seconds: float, growth: int) -> None:
        steps = min(steps_for(seconds, self.step_s), growth * self.window_steps)
        self.window_steps = max(1, round(steps / self.cycle)) * self.cycle

    @property
    def planned_steps(self) -> int:
        return math.ceil(self.wanted_steps / self.span) * self.span
