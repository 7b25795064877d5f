"""Marks a training loop for trainbench to time. Outside trainbench it does nothing.

import trainbench
for batch in trainbench.steps(loader):
    ...
    trainbench.log(loss=loss)
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, SupportsFloat, TypeVar

if TYPE_CHECKING:
    from trainbench._script import Script

__all__ = ["keras_callback", "log", "steps"]

Batch = TypeVar("Batch")

# It is set only in the process that an agent starts.
_running: Script | None = None


def steps(
    loader: Iterable[Batch], samples: int | Callable[[Batch], int] | None = None
) -> Iterable[Batch]:
    """Yields the loader's batches, one for each training step, and raises SystemExit once enough
    of them are timed. Only the time inside such loops counts.

    A batch has as many samples as the first array in it has rows, unless `samples` gives the
    number, or a function of the batch that finds it.
    """
    return loader if _running is None else _running.wrap(loader, samples)


def log(
    *,
    loss: SupportsFloat | None = None,
    accuracy: SupportsFloat | None = None,
    test_loss: SupportsFloat | None = None,
    test_accuracy: SupportsFloat | None = None,
) -> None:
    """Notes the mean loss and accuracy of this step, or those of the latest test. Accuracies are
    fractions. Pass tensors as they are: they are read later, so the device need not wait."""
    if _running is not None:
        _running.log(loss, accuracy, test_loss, test_accuracy)


def keras_callback(batch_size: int) -> Any:
    """A callback that times `model.fit`. Keras does not show it the batches, so `batch_size` says
    how many samples this process takes in a step."""
    import keras

    if _running is None:
        return keras.callbacks.Callback()
    from trainbench._keras import TimeFit

    return TimeFit(_running, batch_size)
