"""Times the phases of whole updates, waiting for the device at the end of each phase."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median
from time import perf_counter

from trainbench._explain.exchange import Exchange
from trainbench._rank import frameworks

PHASES = ("input", "forward", "backward", "update", "other")
# A device that lags so far behind the host may have a full queue, which blocks the host.
FULL_QUEUE_S = 0.005


def name_phases(marks: list[str]) -> list[str]:
    """Returns what each of an update's marks began. An optimizer that is given a closure, as in
    Lightning, begins with the script's own code, which leads to a forward pass."""
    first = marks.index("update") if "update" in marks else len(marks)
    if marks[first + 1 : first + 2] == ["forward"]:
        return [*marks[:first], "other", *marks[first + 1 :]]
    return marks


@dataclass
class Update:
    # The phases leave out the time that went to the exchange.
    phases: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    exchange_s: float = 0
    host_s: float = 0
    lag_s: float = 0

    @property
    def compute_s(self) -> float:
        return sum(self.phases.values())

    @property
    def whole_s(self) -> float:
        return self.compute_s + self.exchange_s


class Phases:
    def __init__(self, exchange: Exchange | None) -> None:
        self.updates: list[Update] = []
        self._exchange = exchange
        self._phase = "other"
        self._update = Update()
        self._spans: list[tuple[str, float]] = []
        frameworks.wait()
        self.resume()

    def resume(self) -> None:
        self._since = perf_counter()

    def mark(self, phase: str) -> None:
        queued = perf_counter()
        if self._exchange:
            self._exchange.end_phase(phase)
        frameworks.wait()
        done = perf_counter()
        update, seconds = self._update, done - self._since
        exchange_s = min(seconds, self._exchange.take_seconds()) if self._exchange else 0
        self._spans.append((self._phase, seconds - exchange_s))
        update.exchange_s += exchange_s
        if self._phase != "input":
            update.host_s += queued - self._since
        if self._phase == "backward":
            update.lag_s = max(update.lag_s, done - queued)
        self._phase = phase
        self.resume()

    def end_update(self) -> Update:
        """The caller adds it to `updates` if it was an ordinary one."""
        self.mark("other")
        update, self._update = self._update, Update()
        spans, self._spans = self._spans, []
        for name, (_, seconds) in zip(name_phases([mark for mark, _ in spans]), spans):
            update.phases[name] += seconds
        return update

    def seconds(self, phase: str) -> float:
        return median(update.phases[phase] for update in self.updates)

    def host_seconds(self) -> float | None:
        """Returns how long the host takes to queue an update, unless the device held it up."""
        host_s = median(update.host_s for update in self.updates)
        whole_s = median(update.whole_s for update in self.updates)
        lag_s = median(update.lag_s for update in self.updates)
        return None if lag_s > FULL_QUEUE_S and host_s > whole_s / 2 else host_s
