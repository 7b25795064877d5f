"""The loaders that a script marks with `steps`."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from trainbench._rank.events import Failure
from trainbench._watch.counting import Batch, parse_option
from trainbench._watch.loop import Loop
from trainbench._watch.passes import Pass
from trainbench._watch.samples import Count, Input, first_input, length_of

COUNT_THEM = (
    "write trainbench.steps(loader, samples=...) with a number or a function of the batch, or give "
    "--count-samples"
)


class Mark:
    """One call of `steps`."""

    def __init__(self, loop: Loop, samples: Count, tokens: Count) -> None:
        self.loop = loop
        self.samples = samples
        self.used = self.inherited = False
        self._tokens = tokens
        self._rule = parse_option(loop.count_option)

    def count(self, batch: Any, loader: Any, stated: int, *, first: bool) -> Batch:
        """`stated` is the number of indices that a DataLoader made this batch from, or 0."""
        found = first_input(batch)
        tokens = found.tokens if found else 0
        if self._tokens is not None:
            tokens = int(self._tokens(batch) if callable(self._tokens) else self._tokens)
        if self.samples is None or self._rule:
            return Batch(self._rows(batch, found, loader, stated, first=first), tokens)
        samples = int(self.samples(batch) if callable(self.samples) else self.samples)
        counts_tokens = found and samples == found.tokens
        return Batch(samples, tokens, stated or found.shape[0] if found and counts_tokens else 0)

    def _rows(self, batch: Any, found: Input | None, loader: Any, stated: int, first: bool) -> int:
        rule, size = self._rule, getattr(loader, "batch_size", None)
        if rule and rule.fixed:
            return rule.fixed
        if stated and (rule.by_loader if rule else not found or found.has(stated)):
            return stated
        if rule and rule.by_loader and isinstance(size, int):
            return size
        dim = (rule and rule.dim) or 0
        if found is None or dim >= len(found.shape):
            kind = type(batch).__name__
            raise Failure("unsupported", f"cannot count the samples in a {kind}; {COUNT_THEM}")
        rows = int(found.shape[dim])
        # The first array may be one image of a list, or have its time steps first.
        size = stated or size
        doubtful = first and not rule and isinstance(size, int) and rows != size
        if doubtful and length_of(getattr(loader, "sampler", None)) != rows:
            raise Failure(
                "unsupported",
                f"the loader's batch size is {size}, but the first array of a batch has "
                f"{rows} rows; {COUNT_THEM}",
            )
        return rows


class MarkedPass:
    def __init__(self, mark: Mark, loader: Any, open_it: Callable[[Any], Iterator[Any]]) -> None:
        self._mark = mark
        self._loader = loader
        self._pass: Pass | None = None
        self._counts = True
        start = perf_counter()
        # A DataLoader draws its seed now, so this cannot wait for the first batch.
        self._batches = mark.loop.unwatched(open_it, loader)
        self._opening_s = perf_counter() - start

    def __iter__(self) -> MarkedPass:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        loop = self._mark.loop
        current = self._pass or self._open()
        if not self._counts or current.ended or not loop.active:
            return next(self._batches)
        start = loop.begin_fetch(current)
        try:
            batch = loop.unwatched(next, self._batches)
        except StopIteration:
            loop.end_pass(current, start)
            raise
        inner, stated = loop.take_inner_fetch()
        if inner:
            current.levels = inner.levels
        # A loader around a DataLoader may hold batches back, or make other ones of them.
        stated *= inner is not None and self._batches is inner.iterator()
        counted = self._mark.count(batch, self._loader, stated, first=not self._mark.used)
        self._mark.used = True
        loop.end_fetch(current, start, counted)
        return batch

    def _open(self) -> Pass:
        self._pass = Pass(self._loader, marked=True)
        if self._mark.samples is not None:
            self._pass.stated_samples = None
        self._counts = self._mark.loop.open_pass(self._pass, self._opening_s)
        return self._pass

    def __del__(self) -> None:
        if self._pass and self._counts and not self._pass.ended and not sys.is_finalizing():
            self._mark.loop.leave_pass(self._pass)


class MarkedLoader:
    """Stands in for the loader, so that it can be measured, asked and looped over again."""

    def __init__(self, mark: Mark, loader: Any) -> None:
        self._mark = mark
        self._loader = loader
        self._batches: Iterator[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        return MarkedPass(self._mark, self._loader, iter)

    def __next__(self) -> Any:
        if self._batches is None:
            self._batches = iter(self)
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader)

    def __bool__(self) -> bool:
        return bool(self._loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)


class Marks:
    """Lightning and Accelerate shard only a real DataLoader, and do so by making a new one. So a
    DataLoader keeps its type, and a copy with the same data set inherits its mark."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._marks: weakref.WeakKeyDictionary[Any, Mark] = weakref.WeakKeyDictionary()
        self._latest: tuple[Any, Mark] | None = None
        self._types: set[type] = set()

    def mark(self, loader: Any, samples: Count, tokens: Count) -> Any:
        mark = Mark(self._loop, samples, tokens)
        data = sys.modules.get("torch.utils.data")
        if data is None or not isinstance(loader, data.DataLoader):
            return MarkedLoader(mark, loader)
        # The twin shares all state. The original stays unmarked, for loops that are no training.
        twin = object.__new__(type(loader))
        object.__setattr__(twin, "__dict__", loader.__dict__)
        self._marks[twin] = mark
        self._latest = loader, mark
        for kind in {data.DataLoader, type(loader)} - self._types:
            self._watch(kind)
        return twin

    def _watch(self, kind: Any) -> None:
        self._types.add(kind)
        original = kind.__iter__

        def iterate(loader: Any) -> Any:
            mark = self._loop.active and not self._loop.fetching and self._mark_of(loader)
            return MarkedPass(mark, loader, original) if mark else original(loader)

        kind.__iter__ = iterate

    def _mark_of(self, loader: Any) -> Mark | None:
        if loader not in self._marks and self._latest:
            original, mark = self._latest
            data = (loader.dataset, getattr(loader.dataset, "dataset", None))
            same_data = loader is not original and any(it is original.dataset for it in data)
            twin_is_idle = not mark.used or mark.inherited
            if same_data and twin_is_idle and sys.modules["torch"].is_grad_enabled():
                mark.inherited = True
                return mark
        return self._marks.get(loader)
