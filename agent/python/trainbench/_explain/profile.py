"""Records the operators of one update with PyTorch's profiler, which only looks on: the script
computes the same bits, and nothing is compiled again."""

from __future__ import annotations

import gc
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch.autograd import DeviceType, profiler

from trainbench._explain.masks import Masks
from trainbench._explain.patches import patch
from trainbench._explain.phases import name_phases

MARK = "trainbench: next phase"
BACKWARD = "autograd::engine::evaluate_function"
OWN_PROFILER = "the script runs a profiler of its own, and only one can run at a time"
COMPILED = re.compile(r"CompiledFunction|## Call CompiledFxGraph|Torch-Compiled Region")
# CUDA's own calls are numbered apart from the operators, and are none.
CUDA = re.compile(r"cu(da)?[A-Z]")
# Their time is mostly spent waiting for other ranks, and is reported as communication.
COLLECTIVE = re.compile(r"c10d::|_c10d_functional::|gloo:|nccl|record_param_comms")


class Call:
    """An operator or a labelled range, with those that it called."""

    __slots__ = ("allocated", "children", "end_ns", "event", "name", "phase", "start_ns")

    def __init__(self, event: Any, phase: str) -> None:
        self.event = event
        self.phase = phase
        self.name: str = event.name()
        self.start_ns: int = event.start_ns()
        self.end_ns: int = self.start_ns + event.duration_ns()
        self.children: list[Call] = []
        # These are the bytes that it allocated and did not free, without those of its children.
        self.allocated = 0

    @property
    def is_label(self) -> bool:
        return self.event.is_user_annotation()

    def walk(self) -> Iterator[Call]:
        yield self
        for child in self.children:
            yield from child.walk()


def _script_is_profiling() -> bool:
    # A profiler that is still warming up is not enabled, but ours would cancel it.
    return torch.autograd._profiler_enabled() or any(
        type(other) is profiler.profile and other.entered and other.kineto_results is None
        for other in gc.get_referrers(profiler.profile)
    )


def _compilations() -> int:
    return torch._dynamo.utils.counters["frames"]["total"]


class Profile:
    """Starts at once. After `stop`, either `problem` says what went wrong or `calls` is filled."""

    def __init__(self, phase: str, *, kernels: bool) -> None:
        self.problem = ""
        self.replayed_graph = self.compiled = False
        self._compilations = _compilations()
        self.calls: list[Call] = []
        self.masks = Masks()
        # Each phase first began at this time, as did the profile under the name "start".
        self.began_ns: dict[str, int] = {}
        self._marks: list[str] = []
        self._kernels: list[Any] = []
        self._undo = ExitStack()
        if _script_is_profiling():
            self.problem = OWN_PROFILER
            return
        self.recording = profiler.profile(
            use_device="cuda" if kernels else None,
            use_kineto=True,
            record_shapes=True,
            profile_memory=True,
        )
        self._undo.enter_context(self.recording)
        for start in ("_prepare_profiler", "_enable_profiler"):
            patch(self._undo, profiler, start, self._give_way)
        patch(self._undo, torch.cuda.CUDAGraph, "replay", self._note_replay)
        if self._compilations == 0:  # Compiled code would notice it, and be compiled again.
            self.masks.watch(self._undo)
        self.mark(phase)

    def _give_way(self, start: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.problem = OWN_PROFILER
        self.close()
        return start(*args, **kwargs)

    def _note_replay(self, replay: Callable[..., Any], *args: Any) -> Any:
        self.replayed_graph = True
        return replay(*args)

    def mark(self, phase: str) -> None:
        """A phase may begin inside one of the script's ranges, so it is no range itself."""
        if not self.problem:
            with profiler.record_function(MARK):
                self._marks.append(phase)

    @property
    def phases(self) -> list[str]:
        return name_phases(self._marks)

    def close(self) -> None:
        self._undo.close()

    def stop(self) -> None:
        self.mark("end")
        self.close()
        # The compiler runs operators of its own, which look like the script's.
        self.compiled = _compilations() > self._compilations
        if self.problem:
            return
        phase = "other"
        stacks: dict[int, list[Call]] = defaultdict(list)
        events = self.recording.kineto_results.events()
        events.sort(key=lambda it: (it.start_ns(), -it.duration_ns()))
        phases = iter(self.phases)
        for event in events:
            call = Call(event, phase)
            if call.name == MARK and event.device_type() == DeviceType.CPU:
                phase = next(phases)
                for name in ("start", phase):
                    self.began_ns.setdefault(name, call.start_ns)
            elif event.device_type() == DeviceType.CUDA and call.name != "[memory]":
                self._kernels += [] if call.is_label else [call]
            elif not (event.is_async() or event.linked_correlation_id() or CUDA.match(call.name)):
                self._nest(call, stacks[event.start_thread_id()])

    def _nest(self, call: Call, stack: list[Call]) -> None:
        while stack and stack[-1].end_ns <= call.start_ns:
            stack.pop()
        if call.name != "[memory]":
            (stack[-1].children if stack else self.calls).append(call)
            stack.append(call)
        elif stack:
            stack[-1].allocated += call.event.nbytes()

    def operators(self, *, on_device: bool) -> Iterator[tuple[str, Call, float]]:
        """Yields the name, the call and the self seconds of each operator or kernel."""
        calls = [call for outermost in self.calls for call in outermost.walk()]
        calls = [call for call in calls if not call.is_label]
        if on_device:
            launchers = {call.event.correlation_id(): call for call in calls}
            launchers.pop(0, None)
            for kernel in self._kernels:
                call = launchers.get(kernel.event.linked_correlation_id(), kernel)
                name = kernel.name if COMPILED.match(call.name) else call.name
                if not COLLECTIVE.match(kernel.name) and not COLLECTIVE.match(name):
                    yield name[:100], call, (kernel.end_ns - kernel.start_ns) / 1e9
            return
        for call in calls:
            if not COLLECTIVE.match(call.name) and not call.name.startswith(BACKWARD):
                inner_ns = sum(child.end_ns - child.start_ns for child in call.children)
                name = "compiled kernels" if COMPILED.match(call.name) else call.name
                yield name, call, max(0, call.end_ns - call.start_ns - inner_ns) / 1e9
