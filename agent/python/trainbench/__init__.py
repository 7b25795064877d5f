"""Marks a training loop for trainbench to time, which PyTorch and Keras scripts need only to choose
among several. Outside trainbench it does nothing.

import trainbench
for batch in trainbench.steps(loader):
    ...
    trainbench.log(loss=loss)
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, SupportsFloat, TypeVar

if TYPE_CHECKING:
    from trainbench._watch.script import Script

__all__ = ["keras_callback", "log", "steps"]

Batch = TypeVar("Batch")

# It is set only in the process that an agent starts.
_running: Script | None = None


def steps(
    loader: Iterable[Batch],
    samples: int | Callable[[Batch], int] | None = None,
    tokens: int | Callable[[Batch], int] | None = None,
) -> Iterable[Batch]:
    """Yields the loader's batches, and raises SystemExit once enough steps are timed. Only such
    loops are timed. A step is an update of a PyTorch optimizer, or without one, a batch.

    A batch has as many samples as the first array in it has rows, unless `samples` gives the
    number, or a function of the batch that finds it. Likewise `tokens` counts its tokens.
    """
    return loader if _running is None else _running.wrap(loader, samples, tokens)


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
    """A callback that marks the `model.fit` to time. `batch_size` says how many samples this
    process takes in a step."""
    from trainbench._watch import keras_methods

    return keras_methods.callback(_running, batch_size)
