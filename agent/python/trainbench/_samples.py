"""How many samples are in a script's batch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sized
from typing import Any, Union

from trainbench._events import Failure

Samples = Union[int, Callable[[Any], int], None]

COUNT_THEM = "write trainbench.steps(loader, samples=...) with a number, or a function of the batch"


def rows_of(batch: Any) -> int | None:
    """Returns the length of the first array in the batch."""
    if isinstance(batch, (list, tuple)):
        if batch and isinstance(batch, list) and isinstance(batch[0], (str, bytes)):
            return len(batch)
        parts: Iterable[Any] = batch
    elif isinstance(batch, Mapping):
        parts = batch.values()
    elif type(batch).__name__ == "PerReplica":  # A TensorFlow strategy yields these.
        return sum(rows_of(part) or 0 for part in batch.values)
    else:
        shape: Any = getattr(batch, "shape", ())
        return int(shape[0]) if len(shape) > 0 else None
    for part in parts:
        if (rows := rows_of(part)) is not None:
            return rows
    return None


def count_samples(batch: Any, loader: Any, samples: Samples, *, first: bool) -> int:
    """Counts by `samples`, or else by rows. The `first` batch must have the loader's size."""
    if samples is not None:
        return int(samples(batch) if callable(samples) else samples)
    rows = rows_of(batch)
    if rows is None:
        kind = type(batch).__name__
        raise Failure("unsupported", f"cannot count the samples in a {kind}; {COUNT_THEM}")
    # The first array may be one image of a list, or have its time steps first.
    stated = getattr(loader, "batch_size", None) if first else None
    if isinstance(stated, int) and rows != stated:
        data = getattr(loader, "sampler", None)
        if not (isinstance(data, Sized) and len(data) == rows):
            raise Failure(
                "unsupported",
                f"the loader's batch size is {stated}, but the first array of a batch has "
                f"{rows} rows; {COUNT_THEM}",
            )
    return rows


def samples_in_a_pass(loader: Any) -> int | None:
    """Returns None unless the loader states their number, as PyTorch's does."""
    batch, order = getattr(loader, "batch_size", None), getattr(loader, "sampler", None)
    if not isinstance(batch, int) or not isinstance(order, Sized):
        return None
    try:
        count = len(order)
    except Exception:  # Endless samplers refuse in many ways.
        return None
    return count - (count % batch if getattr(loader, "drop_last", False) else 0)
