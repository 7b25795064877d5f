"""Sees the batches that `fit` really gives a model, whatever they come from."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from time import perf_counter
from typing import Any, NamedTuple

from trainbench._watch.samples import TOKEN_TYPES, samples_in_a_pass

# These keep the number of elements of a tf.data.Dataset.
SAME_ELEMENTS = ("Prefetch", "Map", "Options", "Cache", "Shuffle")


class Seen(NamedTuple):
    batches: int = 0
    samples: int = 0
    tokens: int = 0

    def plus(self, batches: int, samples: int, tokens: int) -> Seen:
        return Seen(self.batches + batches, self.samples + samples, self.tokens + tokens)


def _arrays(value: Any) -> Iterator[Any]:
    if isinstance(value, (Mapping, list, tuple)):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _arrays(part)
    elif hasattr(value, "shape"):
        yield value


def _rank(array: Any) -> int | None:
    return getattr(array.shape, "rank", None) if hasattr(array.shape, "rank") else len(array.shape)


def _inputs(batch: Any, dim: int) -> tuple[Any, Any]:
    """Returns the array that has the samples, and the one that may have tokens."""
    given = batch[0] if isinstance(batch, (list, tuple)) and batch else batch
    arrays = [array for array in _arrays(given) if _rank(array) is None or _rank(array) > dim]  # type: ignore[operator]
    texts = (
        array
        for array in arrays
        if _rank(array) in (2, None)
        and str(getattr(array.dtype, "name", array.dtype)).rpartition(".")[2] in TOKEN_TYPES
    )
    return next(iter(arrays), None), next(texts, None)


class Batches:
    """Stands in for a model's `train_function`. JAX's takes an iterator, and PyTorch's a list."""

    def __init__(self, dim: int) -> None:
        self.function: Callable[..., Any] = print
        # It is None where the fetches are part of a graph.
        self.waited_s: float | None = 0.0
        self._dim = dim
        self._seen = Seen()

    def __call__(self, *arguments: Any) -> Any:
        *state, batches = arguments
        if isinstance(batches, Iterator):
            return self.function(*state, self._noting(batches))
        for batch in batches:
            self._note(batch)
        return self.function(*arguments)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("function"), name)

    def take(self) -> Seen:
        """Returns what the model was given since the last call."""
        seen, self._seen = self._seen, Seen()
        return seen

    def _noting(self, batches: Iterator[Any]) -> Iterator[Any]:
        asked_at = perf_counter()
        for batch in batches:
            self.waited_s = (self.waited_s or 0) + perf_counter() - asked_at
            self._note(batch)
            yield batch
            asked_at = perf_counter()

    def _note(self, batch: Any) -> None:
        first, text = _inputs(batch, self._dim)
        samples = 0 if first is None else int(first.shape[self._dim])
        self._seen = self._seen.plus(1, samples, 0 if text is None else math.prod(text.shape))


class GraphBatches(Batches):
    """TensorFlow fetches inside a graph, so the graph counts too. It does so on the host, where
    shapes are known, and outside what XLA compiles. A model keeps its graphs, so one serves all."""

    def __init__(self, dim: int) -> None:
        from tensorflow.python.ops.resource_variable_ops import ResourceVariable

        super().__init__(dim)
        self.waited_s = None
        self._tf = tf = sys.modules["tensorflow"]
        # A strategy would mirror a tf.Variable.
        with tf.init_scope(), tf.device("CPU:0"):
            self._totals = ResourceVariable([0, 0, 0], dtype=tf.int64, trainable=False)
        self._tapped: set[type] = set()
        self._iterator: object = None

    def __call__(self, *arguments: Any) -> Any:
        (iterator,) = arguments
        if isinstance(iterator, list):
            return self.function(iterator)
        if type(iterator) not in self._tapped:
            self._tapped.add(type(iterator))
            for name in ("__next__", "get_next", "get_next_as_optional"):
                self._tap(type(iterator), name)
        self._iterator = iterator
        try:
            return self.function(iterator)
        finally:
            self._iterator = None

    def take(self) -> Seen:
        # `numpy` would copy the variable first, which takes longer than reading it.
        totals = self._tf.raw_ops.ReadVariableOp(resource=self._totals.handle, dtype="int64")
        before, self._seen = self._seen, Seen(*memoryview(totals).tolist())
        return self._seen.plus(-before.batches, -before.samples, -before.tokens)

    def _tap(self, kind: type, name: str) -> None:
        tf, fetch = self._tf, getattr(kind, name)

        def fetch_and_count(iterator: object) -> Any:
            training = self._iterator
            if training is None or (iterator is not training and tf.executing_eagerly()):
                return fetch(iterator)
            self._iterator = None  # One of these methods may call another.
            try:
                fetched = fetch(iterator)
            finally:
                self._iterator = training
            if name == "get_next_as_optional":
                sizes = tf.cond(
                    fetched.has_value(),
                    lambda: self._sizes(fetched.get_value()),
                    lambda: tf.zeros([3], tf.int64),
                )
            else:
                sizes = self._sizes(fetched)
            self._totals.assign_add(sizes, read_value=False)
            return fetched

        setattr(kind, name, tf.autograph.experimental.do_not_convert(fetch_and_count))

    def _shares(self, batch: Any) -> list[Any]:
        """A strategy has a part of the batch for each of this process's devices."""
        nest = self._tf.nest
        leaves = nest.flatten(batch)
        if not all(isinstance(it, self._tf.distribute.DistributedValues) for it in leaves):
            return [batch]
        return [nest.pack_sequence_as(batch, share) for share in zip(*(it.values for it in leaves))]

    def _sizes(self, batch: Any) -> Any:
        tf = self._tf
        samples = tokens = tf.constant(0, tf.int64)
        for share in self._shares(batch):
            first, text = _inputs(share, self._dim)
            if isinstance(first, tf.RaggedTensor):
                samples += first.nrows(tf.int64)
            elif first is not None:
                samples += tf.shape(first, tf.int64)[self._dim]
            if text is not None:
                is_text = tf.cast(tf.equal(tf.rank(text), 2), tf.int64)
                tokens += is_text * tf.size(text, out_type=tf.int64)
        return tf.stack([tf.constant(1, tf.int64), samples, tokens])


def stated_epoch(given: dict[str, Any]) -> int | None:
    """Returns the samples of an epoch if the arguments of `fit` tell, without reading any data."""
    data: Any = given.get("x")
    steps = given.get("steps_per_epoch")
    size: int | None = None
    if hasattr(data, "element_spec"):
        count, size = _batched_dataset(data)
    elif hasattr(data, "batch_sampler"):
        count, size = samples_in_a_pass(data), data.batch_size
    else:
        first = next(_arrays(data), None)
        count = None
        if first is not None and _rank(first):
            count, size = int(first.shape[0]), given.get("batch_size") or 32
        if count and given.get("validation_data") is None:
            count = math.floor(count * (1 - (given.get("validation_split") or 0)))
    if count is None or steps is None:
        return count if count != sys.maxsize else None
    return min(count, steps * size) if size else None


def indexed_epoch(given: dict[str, Any], size: int) -> int | None:
    """Returns the samples of an epoch of a PyDataset whose batches had that size. It reads the
    last batch, which could change what training draws, so it must come after the measured part."""
    data: Any = given.get("x")
    if not {"PyDataset", "Sequence"} & {kind.__name__ for kind in type(data).__mro__}:
        return None
    try:
        count = len(data)
        last = int(_inputs(data[count - 1], 0)[0].shape[0])
    except Exception:  # It may be endless, or refuse to be read out of turn.
        return None
    steps = given.get("steps_per_epoch") or count
    return steps * size if steps < count else (count - 1) * size + last


def _batched_dataset(data: Any) -> tuple[int | None, int | None]:
    """Returns its samples, which are `sys.maxsize` if it is endless, and its batch."""
    while any(name in type(data).__name__ for name in SAME_ELEMENTS):
        if any(name in type(data).__name__ for name in ("FlatMap", "Batch")):
            break
        data = data._input_dataset
    if type(data).__name__ not in ("_BatchDataset", "_ParallelBatchDataset", "_PaddedBatchDataset"):
        return None, None
    size, count = int(data._batch_size), int(data._input_dataset.cardinality())
    if count < 0:
        is_endless = count == sys.modules["tensorflow"].data.INFINITE_CARDINALITY
        return (sys.maxsize if is_endless else None), size
    return min(count, size * int(data.cardinality())), size
