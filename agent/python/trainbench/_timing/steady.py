"""When warm-up ends, and when the measured part is steady and long enough. It reads no clock.
docs/measuring.md states the rule, and agent/worker/timing/steady.cc is the same in C++."""

from __future__ import annotations

import enum
import math
from typing import NamedTuple

# So many first steps may all be slow alike, as while a compiler meets new shapes.
FIRST_STEPS = 5
WARM_UP_BLOCK_S = 0.05
WINDOW_S = 0.2
# A slow start can be flat for 4 s, and shows only when it ends.
WATCH_S = 5.0
# The bound is the longer of these two.
BOUND_S, BOUND_CYCLES = 20.0, 40
# Less than this cannot tell a change from noise.
LEAST_S, LEAST_BLOCKS = 2.5, 4


class Block(NamedTuple):
    """Consecutive steps that are whole cycles."""

    steps: int
    seconds: float

    @property
    def pace(self) -> float:
        return max(self.seconds, 1e-9) / self.steps


class Verdict(enum.Enum):
    MORE = "more"
    RETAKE = "retake"
    ENOUGH = "enough"
    UNSTEADY = "unsteady"


def total(blocks: list[Block]) -> Block:
    return Block(sum(block.steps for block in blocks), sum(block.seconds for block in blocks))


def _share_of_bound(seconds: float) -> float:
    return min(seconds / BOUND_S, 1 / BOUND_CYCLES)


def _noise(blocks: list[Block]) -> float:
    """Returns the deviation of a block's log pace. Neighbours tell it, so a change adds little."""
    jumps = sorted(abs(math.log(b.pace / a.pace)) for a, b in zip(blocks, blocks[1:]))
    return 1.05 * jumps[len(jumps) // 2]


def shift(blocks: list[Block]) -> float:
    """Returns how far the pace of all is from that of a last part that clearly differs, or 0."""
    count, whole = len(blocks), total(blocks)
    if count < LEAST_BLOCKS:
        return 0
    noise, largest, head = _noise(blocks), 0.0, Block(0, 0)
    for split in range(1, count - max(2, count // 8) + 1):
        head = Block(head.steps + blocks[split - 1].steps, head.seconds + blocks[split - 1].seconds)
        tail = Block(whole.steps - head.steps, whole.seconds - head.seconds)
        chance = 4 * noise * math.sqrt(1 / split + 1 / (count - split))
        if abs(math.log(head.pace / tail.pace)) > chance:
            largest = max(largest, abs(math.log(whole.pace / tail.pace)))
    return largest


def drift(blocks: list[Block], proven: bool = False) -> float:
    """Returns the change of the log pace if it goes on through the last four fifths, or 0. Unless
    it must be `proven`, noise may hide it in one of them."""
    size = len(blocks) // 5
    if size < 2:
        return 0
    # Other load only ever slows a step, so the lower quartile ignores its bursts.
    starts = range(len(blocks) - 4 * size, len(blocks), size)
    levels = [sorted(block.pace for block in blocks[i : i + size])[size // 4] for i in starts]
    change = math.log(levels[-1] / levels[0])
    error = _noise(blocks) * math.sqrt(2 / size)
    if abs(change) <= (5 if proven else 2.5) * error:
        return 0
    least = 0.1 if proven else 0.1 - 2 * error / abs(change)
    goes_on = all(math.log(b / a) / change > least for a, b in zip(levels, levels[1:]))
    return change if goes_on else 0


def leans(blocks: list[Block]) -> bool:
    """Whether the halves differ enough to be worth a longer look."""
    half = len(blocks) // 2
    change = abs(math.log(total(blocks[:half]).pace / total(blocks[half:]).pace))
    return change > max(0.01, 2 * _noise(blocks) * math.sqrt(2 / half))


def margin(blocks: list[Block]) -> float:
    """Returns half of the 95 % interval of the pace, as a fraction of it."""
    count, whole = len(blocks), total(blocks)
    squares = sum((block.seconds - whole.pace * block.steps) ** 2 for block in blocks)
    students_t = 2 + 4 / (count - 1)  # This is slightly above the true quantile.
    return students_t * math.sqrt(squares * count / (count - 1)) / whole.seconds


class WarmUp:
    """Lasts until the steps stop getting faster."""

    def __init__(self) -> None:
        self.done = False
        self.steps = 0
        self.step_s = 0.0
        self._paces: list[float] = []
        self._open = Block(0, 0)
        self._seconds = self._spent = 0.0

    def forget(self) -> None:
        """Drops the paces so far, which were of no whole cycles."""
        self._paces, self._open = [], Block(0, 0)

    def add(self, block: Block, held: bool = False) -> None:
        """While it is `held`, it ends only at the bound."""
        if self.steps > 0:  # The first step does much that no other does.
            self._open = total([self._open, block])
            self._seconds += block.seconds
            self._spent += _share_of_bound(block.seconds)
        self.steps += block.steps
        paces = self._paces
        if self._open.seconds >= WARM_UP_BLOCK_S / 2:
            paces.append(self._open.pace)
            self._open = Block(0, 0)
        # Noise only ever slows a step, so the pace has settled once two blocks set no clear record.
        settled = len(paces) >= 3 and min(paces[-2:]) > 0.95 * min(paces[:-2])
        long_enough = self.steps >= FIRST_STEPS and self._seconds >= 2 * WARM_UP_BLOCK_S
        self.done = self.done or (settled and long_enough and not held) or self._spent >= 1
        self.step_s = min(paces[-2:]) if self.done and paces else (paces or [block.pace])[-1]


class Judge:
    """Follows the measured part, through all its takes."""

    def __init__(self, adapts: bool, step_s: float) -> None:
        # This is how much of the bound has passed.
        self.spent = 0.0
        self._adapts = adapts
        self._blocks: list[Block] = []
        # The present take began at this block, when so much was spent.
        self._first, self._spent_before = 0, 0.0
        self._step_s = step_s
        self._may_stall = True

    @property
    def watched_s(self) -> float:
        return total(self._blocks).seconds

    @property
    def steady(self) -> bool:
        """Whether the present take has no gross change."""
        return shift(self._blocks[self._first :]) <= 0.1

    @property
    def complaint(self) -> str:
        change = drift(self._blocks)
        return (
            f"the rate kept {'falling' if change > 0 else 'rising'}, by "
            f"{100 * abs(math.exp(-change) - 1):.0f} % within {self.watched_s:.0f} s; look for "
            "work that changes as training goes on, a leak or throttling, or time whole --epochs"
        )

    def retake(self) -> None:
        self._first, self._spent_before = len(self._blocks), self.spent

    def add(self, block: Block, reached: bool) -> Verdict:
        """`reached` says that the take has the length that was asked for. The caller answers
        RETAKE by calling `retake`."""
        usual_s, self._step_s = block.steps * self._step_s, block.pace
        self.spent += _share_of_bound(block.seconds)
        blocks = self._blocks
        if len(blocks) > self._first and blocks[-1].seconds < WINDOW_S / 2:
            blocks[-1] = total([blocks[-1], block])
        else:
            blocks.append(block)
        # Steps that keep getting slower would push the bound ahead of them for ever.
        overdue = (reached or self._adapts) and self.watched_s >= 2 * BOUND_S
        if overdue and drift(blocks, proven=True) >= math.log(2):
            return Verdict.UNSTEADY
        # One stall is late compilation. If there are more, they belong to the work.
        if self._may_stall and self.spent < 2 and block.seconds - usual_s > max(1, 2 * usual_s):
            self._may_stall, self._step_s = False, usual_s / block.steps
            return Verdict.RETAKE
        return self._verdict(reached) if reached or self.spent < 0.5 else Verdict.MORE

    def _verdict(self, reached: bool) -> Verdict:
        blocks, take, adapts = self._blocks, self._blocks[self._first :], self._adapts
        if len(take) < LEAST_BLOCKS or total(take).seconds < LEAST_S:
            return Verdict.ENOUGH if reached and not adapts else Verdict.MORE
        if adapts and self.watched_s < WATCH_S:
            return Verdict.MORE
        if self.spent < 0.5 and shift(take) > (0.02 if adapts else 0.05):
            return Verdict.RETAKE
        if not reached or (adapts and self._spent_before >= 1 and self.spent < 2):
            return Verdict.MORE
        change = drift(blocks, proven=self.spent >= 2)
        if adapts and self.spent < 1:
            # A short take can look steady by luck, so it must be as long as what came before it.
            recent = blocks[min(self._first, len(blocks) // 2) :]
            steady = abs(change) < 0.01 and shift(recent) <= 0.02 and not leans(recent)
            return Verdict.ENOUGH if steady and margin(take) <= 0.025 else Verdict.MORE
        if abs(change) < 0.05:
            return Verdict.ENOUGH
        if self.spent < 2:
            return Verdict.RETAKE
        early = drift(blocks[: len(blocks) // 2])
        return Verdict.UNSTEADY if early / change > 0.1 else Verdict.ENOUGH
