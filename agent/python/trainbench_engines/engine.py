"""What the loop needs of a framework."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from trainbench._rank.events import Failure
from trainbench_engines.inputs import Array, Batch
from trainbench_engines.job import Job

# The summed loss and the number of right predictions, still on the device.
Tally = tuple[Any, Any]


class Engine:
    """An engine holds no timer, and only `wait` waits for the device. This base class does nothing,
    which suits a rank for which another process computes."""

    def __init__(self, job: Job, version: str = "", ranks: Sequence[int] = ()) -> None:
        self.job = job
        self.version = version
        # The engine computes for these ranks, and gets a batch for each.
        self.ranks = ranks
        # Whether a step is compiled into one program, in which no phase can be marked.
        self.fuses_phases = False
        # The weights, gradients and optimizer's state that it held after a step, if it counts them.
        self.state_bytes: int | None = None

    def optimisations(self) -> list[str]:
        """Returns those that were in force during the warm-up."""
        return []

    def reset(self) -> None:
        """Returns to the initial weights, and to a new optimizer."""

    def train(self, batches: list[Batch], targets: int) -> Tally:
        """Descends on the mean loss over the `targets` of all ranks."""
        return 0, 0

    def test(self, batches: list[Batch]) -> Tally:
        return 0, 0

    def infer(self, batches: list[Batch]) -> None:
        pass

    def wait(self) -> None:
        pass

    def weights(self) -> Iterable[Array]:
        """Yields them whole, in the model's order and layout. All ranks must take all."""
        return []

    def seconds_blocked(self, steps: Callable[[], object]) -> float | None:
        """Calls `steps`, and returns how long they waited for other ranks, if that shows."""
        return None

    def unusable_device(self) -> Failure:
        cause = f"{self.version} cannot use the device {self.job.device}"
        advice = "name a --python with a build that can, or give --device cpu"
        return Failure("unsupported", f"{cause}; {advice}")
