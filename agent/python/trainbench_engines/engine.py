"""What the loop needs of a framework."""

from __future__ import annotations

from typing import Any

from trainbench._events import Failure
from trainbench_engines.job import Batch, Job
from trainbench_engines.seeded import Array

# The summed loss and the number of right predictions, still on the device.
Tally = tuple[Any, Any]


class Engine:
    """It holds no timer, and only `wait` waits for the device. As it stands it does nothing, which
    suits a rank for which another process computes."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.version = ""
        # Those whose shares it takes: there is a batch for each.
        self.ranks: list[int] = []

    def precision(self) -> str:
        """What it really computes in."""
        return self.job.precision

    def optimisations(self) -> list[str]:
        """Those that were in force during the warm-up."""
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

    def weights(self) -> list[Array]:
        """In the model's order and layout."""
        return []


def unusable_device(version: str, device: str) -> Failure:
    return Failure(
        "unsupported",
        f"{version} cannot use the device {device}; name a --python with a build that can, or give "
        "--device cpu",
    )
