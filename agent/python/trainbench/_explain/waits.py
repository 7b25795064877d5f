"""Finds the lines that read a value from the device, and so wait for all its queued work."""

from __future__ import annotations

import functools
import linecache
import os
import re
import sys
import sysconfig
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from types import FrameType
from typing import Any, NamedTuple

import torch

from trainbench._explain.patches import patch

READS = {
    **{name: f"{name}()" for name in ("item", "tolist", "cpu", "numpy", "nonzero")},
    **{name: f"{name}()" for name in ("equal", "allclose", "masked_select", "unique")},
    **{f"__{name}__": f"{name}()" for name in ("bool", "float", "int", "format")},
    "__array__": "numpy()",
    "__repr__": "print()",
}
# CUDA's own check finds the waits inside operators, such as indexing by a mask.
SYNC_WARNING = "called a synchronizing CUDA operation"
OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
TORCH = os.path.dirname(torch.__file__) + os.sep
LIBRARY = re.compile(
    rf"<|{re.escape(sysconfig.get_path('stdlib'))}/|{re.escape(TORCH)}"
    r"|.*/(site-packages|dist-packages|torchinductor_[^/]*)/|.*/trainbench_launch\.py$"
)
# A random number that is drawn without a device stays on the host in a run on a GPU too.
DRAWN_ON_HOST = re.compile(r"torch\.rand(?!\w*_like)(?!.*device)")

Line = tuple[str, int]


class Read(NamedTuple):
    call: str
    innermost: Line
    own: Line | None


def _frames() -> Iterator[FrameType]:
    """Yields the stack from the inside, without the frames that bring a call to us."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not frame.f_code.co_filename.startswith((TORCH + "_dynamo", warnings.__file__)):
            yield frame
        frame = frame.f_back


def _line(frame: FrameType) -> Line:
    return frame.f_code.co_filename, frame.f_lineno


def _loads_data(frame: FrameType) -> bool:
    if frame.f_code.co_name not in ("__getitem__", "__getitems__", "__iter__", "__next__"):
        return False
    return isinstance(
        frame.f_locals.get("self"), (torch.utils.data.Dataset, torch.utils.data.Sampler)
    )


class Waits:
    def __init__(self, undo: ExitStack, counters: Iterable[Any], *, on_gpu: bool) -> None:
        """`counters` are the optimizers' own numbers, which stay on the host."""
        self._on_gpu = on_gpu
        self._counters = {id(it): it for it in counters}
        self._thread = threading.current_thread()
        self._phase = "other"
        self._inside = False
        self._copied: Line | None = None
        self._reads: Counter[Read] = Counter()
        self._updates: list[Counter[Read]] = []
        self._stacks: dict[str, set[Line]] = {}
        self._queueing = self._waited_while_queueing = False
        # Whether each update has waited after its first forward pass began.
        self.interrupts_queueing = True
        for name, call in READS.items():
            patch(undo, torch.Tensor, name, functools.partial(self._read, call))
        if on_gpu:
            patch(undo, torch._C, "_cuda_synchronize", self._synchronize)
            undo.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("always", SYNC_WARNING)
            warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
            patch(undo, warnings, "showwarning", self._show_warning)
            undo.callback(torch.cuda.set_sync_debug_mode, torch.cuda.get_sync_debug_mode())
            torch.cuda.set_sync_debug_mode("warn")

    def mark(self, phase: str) -> None:
        self._phase = phase
        self._queueing |= phase == "forward"
        if phase in ("forward", "update") and phase not in self._stacks:
            self._stacks[phase] = set(map(_line, _frames()))

    def end_update(self) -> None:
        self._updates.append(self._reads)
        self._reads = Counter()
        self.interrupts_queueing &= self._waited_while_queueing
        self._queueing = self._waited_while_queueing = False

    @property
    def updates(self) -> int:
        return len(self._updates)

    def _read(
        self, call: str, original: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if self._on_gpu:
            waits = tensor.is_cuda
        else:
            waits = self._phase != "input" and id(tensor) not in self._counters
        # On a GPU, the backward pass has a thread of its own.
        ours = self._phase == "backward" or threading.current_thread() is self._thread
        if self._inside or not waits or not ours:
            return original(tensor, *args, **kwargs)
        self._inside = True
        try:
            self._note(call)
            return original(tensor, *args, **kwargs)
        finally:
            self._inside = False

    def _synchronize(self, original: Callable[[], Any]) -> Any:
        self._note("synchronize()")
        self._inside = True
        try:
            return original()
        finally:
            self._inside = False

    def _show_warning(self, original: Callable[..., Any], message: Any, *more: Any) -> None:
        if SYNC_WARNING not in str(message):
            original(message, *more)
        elif not self._inside and threading.current_thread() is self._thread:
            self._note("an operator")

    def _note(self, call: str) -> None:
        # An odd frame, such as one without a line, must not raise into the script.
        with suppress(Exception):
            self._attribute(call)

    def _attribute(self, call: str) -> None:
        wrappers = (__file__, OURS + "_explain/patches.py")
        frames = [it for it in _frames() if it.f_code.co_filename not in wrappers]
        callers = [it for it in frames if not it.f_code.co_filename.startswith(TORCH)]
        if not callers or callers[0].f_code.co_filename.startswith(OURS):
            # PyTorch itself may wait in a call that we only pass on for the script.
            passed_on = frames and frames[0].f_code.co_filename.startswith(TORCH)
            if not callers or not passed_on or call == "synchronize()":
                return
        lines = [_line(it) for it in frames if not it.f_code.co_filename.startswith(OURS)]
        if not self._on_gpu and (
            self._stays_on_host(call, lines[0]) or any(map(_loads_data, frames))
        ):
            return
        if call == "an operator" and (
            copy := re.search(r"\.(to|cuda)\(", linecache.getline(*lines[0]))
        ):
            call = f"{copy[1]}()"
        own = next((line for line in lines if not LIBRARY.match(line[0])), None)
        self._reads[Read(call, lines[0], own)] += 1
        self._waited_while_queueing |= self._queueing

    def _stays_on_host(self, call: str, line: Line) -> bool:
        """Guesses, on a CPU, that the tensor would not be on a GPU."""
        copied, self._copied = self._copied, line if call == "cpu()" else None
        return (copied == line and call != "cpu()") or bool(
            DRAWN_ON_HOST.search(linecache.getline(*line))
        )

    def in_each_update(self, directory: str) -> dict[str, tuple[int, str]]:
        """Returns how often each FILE:LINE waits, and the first call by which it does."""
        # A line such as `trainer.train()` holds the whole loop, and says nothing about a wait.
        around = self._stacks.get("forward", set()) & self._stacks.get("update", set())
        calls: dict[Line, str] = {}
        least: Counter[Line] | None = None
        for reads in self._updates:
            counts: Counter[Line] = Counter()
            for read, count in reads.items():
                line = read.own if read.own and read.own not in around else read.innermost
                counts[line] += count
                calls.setdefault(line, read.call)
            least = counts if least is None else least & counts
        below = os.path.realpath(directory).rstrip(os.sep) + os.sep
        return {
            f"{os.path.realpath(line[0]).removeprefix(below)}:{line[1]}": (count, calls[line])
            for line, count in (least or Counter()).items()
        }
