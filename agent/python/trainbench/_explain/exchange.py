"""Times how long a rank's computation stands still for the exchange with other ranks."""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from time import perf_counter
from typing import Any

import torch
from torch import distributed

from trainbench._explain.patches import patch

COLLECTIVES = (
    *("allreduce", "allreduce_coalesced", "reduce", "broadcast", "barrier", "alltoall_base"),
    *("allgather", "_allgather_base", "reduce_scatter", "_reduce_scatter_base"),
)
FSDP2 = "torch.distributed.fsdp._fully_shard._fsdp_param_group"


class Exchange:
    """On a GPU the host does not block, so the times are those of events in the stream."""

    def __init__(
        self, undo: ExitStack, modules: Sequence[Any], parameters: Sequence[Any], *, on_gpu: bool
    ) -> None:
        self._on_gpu = on_gpu
        self._thread = threading.current_thread()
        self._inside = False
        self._spans: list[tuple[Any, Any]] = []
        # The computation was last seen at this point of the backward pass.
        self._computed: Any = None
        self._in_backward = False
        self.seen_dtensors = False
        kinds = {kind.__name__ for it in modules for kind in self._kinds(it)}
        sharded = [it for it in parameters if hasattr(it, "placements")]
        # Tensor parallelism and the first FSDP wait where we cannot see it.
        self.hidden = "FullyShardedDataParallel" in kinds or any(
            sum(not place.is_replicate() for place in it.placements) > ("FSDPModule" in kinds)
            for it in sharded
        )
        for name in COLLECTIVES:
            patch(undo, distributed.ProcessGroup, name, self._time)
        patch(undo, distributed.Work, "wait", self._time)
        patch(undo, distributed, "_broadcast_coalesced", self._time)
        if "FSDPModule" in kinds:
            for name in ("unshard", "wait_for_unshard", "post_backward"):
                patch(undo, sys.modules[FSDP2].FSDPParamGroup, name, self._time)
        # DDP waits in C++, after the last gradient. The module that we know may be the one inside.
        for parameter in parameters:
            if parameter.requires_grad and not hasattr(parameter, "placements"):
                hook = torch.compiler.disable(self._note_gradient)
                undo.callback(parameter.register_post_accumulate_grad_hook(hook).remove)
        ddp = torch.nn.parallel.DistributedDataParallel
        wrappers = gc.get_referrers(ddp, *ddp.__subclasses__())
        self.seen = any(issubclass(type(it), ddp) for it in wrappers)

    def time_dtensors(self, undo: ExitStack) -> None:
        """Also times DTensor's collectives, which eager and compiled code call as operators."""

        def wait(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            self.seen_dtensors = True
            return self._time(original, *args, **kwargs)

        for name in ("all_reduce", "all_reduce_", "wait_tensor"):
            packet = getattr(torch.ops._c10d_functional, name)
            for operator in (packet, packet.default):
                patch(undo, operator, "_op", wait if name == "wait_tensor" else self._time)

    @staticmethod
    def _kinds(module: Any) -> set[type]:
        return {kind for part in module.modules() for kind in type(part).__mro__}

    def _now(self) -> Any:
        if not self._on_gpu:
            return perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def _note_gradient(self, _: Any) -> None:
        self._computed = self._now()

    def _time(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # On a GPU, the backward pass has a thread of its own.
        ours = self._in_backward or threading.current_thread() is self._thread
        if self._inside or not ours:
            return original(*args, **kwargs)
        self._inside = self.seen = True
        start = self._now()
        try:
            return original(*args, **kwargs)
        finally:
            self._inside = False
            self._computed = self._now()
            self._spans.append((start, self._computed))

    def end_phase(self, following: str) -> None:
        if self._in_backward and self._computed is not None:
            self._spans.append((self._computed, self._now()))
        self._computed = None
        self._in_backward = following == "backward"

    def take_seconds(self) -> float:
        """Returns the time since the last call. The device must be idle."""
        spans, self._spans = self._spans, []
        if self._on_gpu:
            return sum(max(0, start.elapsed_time(end)) for start, end in spans) / 1e3
        return sum(end - start for start, end in spans)
