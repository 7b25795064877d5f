"""Which of a script's optimizers ends a step: the last of those that step most often."""

from __future__ import annotations

from collections.abc import Hashable

from trainbench._rank.events import Failure

# So many updates in a row cannot belong to one step.
MOST_UPDATES = 1000


def changed_course() -> Failure:
    return Failure(
        "unsupported",
        "the script went on to train with another model, optimizer or data; mark the loop to time "
        "with `for batch in trainbench.steps(loader):`",
    )


class Turns:
    def __init__(self) -> None:
        self._last: Hashable = None
        # These have stepped since the step began, and in the first turn.
        self._since: list[Hashable] = []
        self._first_turn: list[Hashable] | None = []

    def ends_step(self, optimizer: Hashable, *, learning: bool) -> bool:
        if (turn := self._first_turn) is not None:
            if optimizer not in turn:
                turn.append(optimizer)
                return len(turn) == 1
            self._last, self._first_turn = turn[-1], None
        if learning and optimizer in self._since:
            self._last = optimizer  # It steps more often, as a WGAN's critic does.
        if optimizer == self._last:
            self._since.clear()
            return True
        self._since.append(optimizer)
        if len(self._since) > MOST_UPDATES:
            raise changed_course()
        return False
