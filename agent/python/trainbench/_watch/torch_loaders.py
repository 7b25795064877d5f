"""Watches the iterators of PyTorch's DataLoader. The script keeps its own loader and iterator."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections import deque
from typing import Any

from trainbench._watch.counting import Batch
from trainbench._watch.loop import Loop
from trainbench._watch.passes import Pass
from trainbench._watch.samples import first_input, length_of


class _Watched:
    def __init__(self, loader: Any, iterator: Any) -> None:
        self.current = Pass(loader)
        self.current.iterator = weakref.ref(iterator)
        self.is_stream = iterator._dataset_kind != 0
        # These are the sizes of the batches that are asked for, and not yet handed out.
        self.sizes: deque[int] = deque()

    def samples(self, batch: Any) -> int:
        size = self.sizes.popleft() if self.sizes else 0
        if size and self.is_stream and (found := first_input(batch)) and not found.has(size):
            return min(size, found.shape[0])  # A stream's last batch may be short.
        return size


def _batches_ready(iterator: Any) -> int:
    arrived = sum(len(task) == 2 for task in iterator._task_info.values())
    return int(arrived + iterator._data_queue.qsize())


def watch_loaders(torch: Any, loop: Loop) -> None:
    base = torch.utils.data.dataloader._BaseDataLoaderIter
    make, reset, ask, fetch = base.__init__, base._reset, base._next_index, base.__next__
    is_compiling = torch.compiler.is_dynamo_compiling

    def begin(iterator: Any, loader: Any) -> None:
        if loop.active:
            watched = iterator._trainbench = _Watched(loader, iterator)
            if loop.is_watching():
                loop.open_pass(watched.current)

    @functools.wraps(make)
    def make_iterator(iterator: Any, loader: Any) -> None:
        make(iterator, loader)
        begin(iterator, loader)

    @functools.wraps(reset)
    def reset_iterator(iterator: Any, loader: Any, first_iter: bool = False) -> None:
        if not first_iter:  # Persistent workers keep their iterator for the next pass.
            begin(iterator, loader)
        reset(iterator, loader, first_iter)

    @functools.wraps(ask)
    def next_index(iterator: Any) -> Any:
        indices = ask(iterator)
        watched = None if is_compiling() else getattr(iterator, "_trainbench", None)
        if watched and iterator._auto_collation:
            watched.sizes.append(length_of(indices) or 0)
        return indices

    @functools.wraps(fetch)
    def next_batch(iterator: Any) -> Any:
        watched = None if is_compiling() else getattr(iterator, "_trainbench", None)
        if watched is None or not loop.active or watched.current.ended:
            return fetch(iterator)
        current = watched.current
        if current.store and not loop.measuring and current.fetched:
            with contextlib.suppress(AttributeError):  # Other libraries have other insides.
                current.levels.append(_batches_ready(iterator))
        if not loop.is_watching():
            batch = fetch(iterator)
            current.fetched += 1
            loop.note_inner_fetch(current, watched.samples(batch))
            return batch
        start = loop.begin_fetch(current)
        try:
            batch = loop.unwatched(fetch, iterator)
        except StopIteration:
            loop.end_pass(current, start)
            raise
        loop.end_fetch(current, start, Batch(watched.samples(batch)))
        return batch

    base.__init__, base._reset = make_iterator, reset_iterator
    base._next_index, base.__next__ = next_index, next_batch
