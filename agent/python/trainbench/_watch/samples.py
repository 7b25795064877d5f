"""How many samples and tokens are in a batch, and in a pass over a loader."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sized
from typing import Any, NamedTuple, Union

Count = Union[int, Callable[[Any], int], None]

# Hugging Face's models take their input by these names, in any order with labels and masks.
INPUT_NAMES = ("input_ids", "inputs_embeds", "pixel_values", "input_features", "input_values")
TOKEN_TYPES = ("int64", "int32", "int16", "uint16", "uint32")
_holds_tokens: dict[Any, bool] = {}


class Input(NamedTuple):
    """The first array of a batch, or of a model's arguments."""

    shape: tuple[int, ...]
    tokens: int = 0
    # The array is the first of a list of so many like it, which may be unstacked samples.
    listed: int = 0

    def has(self, samples: int) -> bool:
        return samples in self.shape[:2] or samples == self.listed


def first_input(batch: Any) -> Input | None:
    shape = getattr(batch, "shape", None)
    if shape is not None and not isinstance(batch, Mapping):
        if len(shape) != 2:
            return Input(shape) if len(shape) > 0 else None
        dtype = getattr(batch, "dtype", None)
        if dtype not in _holds_tokens:
            name = str(getattr(dtype, "name", dtype))
            _holds_tokens[dtype] = name.rpartition(".")[2] in TOKEN_TYPES
        return Input(shape, int(shape[0] * shape[1]) if _holds_tokens[dtype] else 0)
    if isinstance(batch, (list, tuple)):
        if batch and isinstance(batch, list) and isinstance(batch[0], (str, bytes)):
            return Input((len(batch),))
        found = _first_of(batch)
        if found and not found.listed and len(found.shape) == len(getattr(batch[-1], "shape", ())):
            return Input(found.shape, found.tokens, len(batch))
        return found
    if isinstance(batch, Mapping):
        for name in INPUT_NAMES:
            if name in batch and (found := first_input(batch[name])):
                embedded = name == "inputs_embeds"
                return Input(found.shape, found.shape[0] * found.shape[1]) if embedded else found
        return _first_of(batch.values())
    if type(batch).__name__ == "PerReplica":  # A TensorFlow strategy yields these.
        parts = [part for part in map(first_input, batch.values) if part]
        return Input((sum(part.shape[0] for part in parts),), sum(part.tokens for part in parts))
    return None


def _first_of(parts: Iterable[Any]) -> Input | None:
    for part in parts:
        if found := first_input(part):
            return found
    return None


def length_of(sized: Any) -> int | None:
    try:
        return len(sized) if isinstance(sized, Sized) else None
    except Exception:  # Endless loaders and samplers refuse in many ways.
        return None


def samples_in_a_pass(loader: Any) -> int | None:
    """Returns None unless the loader states their number, as PyTorch's does."""
    batches = getattr(loader, "batch_sampler", None)
    batches = loader if batches is None else batches
    size = getattr(batches, "batch_size", None)
    if not isinstance(size, int):
        return None
    if type(batches).__name__ == "BatchSamplerShard":
        # Accelerate fills up the last batches, so that every rank has as many, and all are full.
        whole = (batches.even_batches or batches.drop_last) and length_of(batches)
        share = size // batches.num_processes if batches.split_batches else size
        return whole * share if whole else None
    count = length_of(getattr(batches, "sampler", None))
    if count is None:
        return None
    count -= count % size if getattr(batches, "drop_last", False) else 0
    # A sampler of the user's own may have these attributes, and make its batches another way.
    return count if batches is loader or length_of(batches) == -(-count // size) else None
