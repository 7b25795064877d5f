"""The extra steps that say why a PyTorch script takes its time. Some updates are timed phase by
phase, and one more is profiled. They are the script's own updates, and we only look on."""

from __future__ import annotations

import math
import os
import traceback
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from statistics import median
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from trainbench._explain.exchange import Exchange
from trainbench._explain.flops import Uncountable, Work
from trainbench._explain.phases import PHASES, Phases
from trainbench._explain.profile import Profile
from trainbench._explain.trace import save_trace
from trainbench._explain.waits import Waits
from trainbench._explain.weights import Weights
from trainbench._rank.events import Events, Message
from trainbench._rank.ranks import Group

PHASES_S = 0.5
# Before the timed steps there is only what the warm-up leaves of the first epoch.
MOST_UPDATES, MOST_EARLY_UPDATES = 16, 3
MOST_INTERRUPTED = 2
# A profile takes memory for each operator, so of a longer update it has the last micro-batches.
PROFILE_S = 2.0
OPERATORS = 10
FLOPS = ("flops_per_sample", "unmasked_flops_per_sample")


class Anatomy:
    """It begins at the end of an update, on all ranks. With `profile` false the GPU's kernels are
    traced only for a trace that was asked for, since that slows all later launches."""

    def __init__(
        self,
        spec: Message,
        events: Events,
        group: Group,
        *,
        modules: Sequence[Any],
        optimizers: Sequence[Any],
        step_s: float,
        profile: bool,
    ) -> None:
        self._script: Message = spec["run"]["script"]
        self._events, self._group, self._step_s = events, group, step_s
        self._on_gpu = spec["run"]["device"] == "cuda"
        self._trace = self._script.get("trace", "") if group.rank == 0 else ""
        self._kernels = self._on_gpu and (profile or bool(self._trace))
        self._undo, self._undo_exchange = ExitStack(), ExitStack()
        self._problem = ""
        # A name has a value, or the reason why it has none.
        self._found: dict[str, float | str] = {}
        self._operators: dict[str, float] = {}
        self._types: dict[str, float] = {}
        self._lines: dict[str, tuple[int, str]] = {}
        self._exposed: list[float] = []
        self._seen = {"other"}
        self._timing = True
        self._most_updates = MOST_UPDATES if profile else MOST_EARLY_UPDATES
        self._spent_s = 0.0
        self._interrupted = self._backward_passes = self._unprofiled_passes = 0
        self._elements = self._profiled_elements = 0
        self._profile: Profile | None = None
        self._exchange: Exchange | None = None
        with self._guard():
            self._weights = Weights(list(modules), list(optimizers))
            self._found["param_count"] = self._weights.count()
            rates = [it.get("lr") for optimizer in optimizers for it in optimizer.param_groups]
            counters = [it for it in self._weights.state() if it.dim() == 0] + rates
            self._waits = Waits(self._undo, counters, on_gpu=self._on_gpu)
            if group.size > 1 and torch.distributed.is_available():
                self._exchange = Exchange(
                    self._undo_exchange, modules, self._weights.tensors, on_gpu=self._on_gpu
                )
            self._phases = Phases(self._exchange)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """PyTorch's insides change between releases, and that must not cost a run its result."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            cause = f"{type(error).__name__}: {error}"[:200]
            self._problem = self._problem or f"measuring it failed ({cause}); see `trainbench logs`"

    @torch.compiler.disable
    def mark(self, phase: str) -> None:
        if self._problem:
            return
        with self._guard():
            self._seen.add(phase)
            self._waits.mark(phase)
            if self._timing:
                self._phases.mark(phase)
            elif self._profile:
                self._profile.mark(phase)
            elif phase != "backward" and (
                self._backward_passes >= self._unprofiled_passes or phase == "update"
            ):
                self._profile = Profile(phase, kernels=self._kernels)
            self._backward_passes += phase == "backward"

    @torch.compiler.disable
    def call(self, module: Any, args: Any, kwargs: Any) -> None:
        """Notes the size of the inputs, by which a part of an update is scaled to the whole."""
        if not self._timing and self._unprofiled_passes:
            with self._guard():
                leaves = tree_leaves((args, kwargs))
                elements = sum(it.numel() for it in leaves if isinstance(it, torch.Tensor)) or 1
                self._elements += elements
                self._profiled_elements += elements if self._profile else 0

    @torch.compiler.disable
    def end_update(self, samples: int) -> bool:
        """Returns, on all ranks at once, whether that was the last update needed."""
        self._events.progress += 1
        if not self._timing:
            self._end_profiled_update(samples)
            return True
        own = None
        with self._guard():
            if not self._problem:
                self._waits.end_update()
                update = self._phases.end_update()
                own = [update.compute_s, update.whole_s, update.phases["other"], self._step_s]
        ranks = self._group.gather(own)
        if not all(ranks):
            self._problem = self._problem or "measuring it failed on another rank"
            return True
        compute_s, whole_s, other_s, step_s = map(max, zip(*ranks))
        if other_s > 2 * step_s + 0.05 and self._interrupted < MOST_INTERRUPTED:
            self._interrupted += 1  # The script validated, or saved a checkpoint.
        else:
            self._phases.updates.append(update)
            # The slowest rank waits for no other, so its wait is the exchange alone.
            self._exposed.append(1 - compute_s / whole_s)
            self._spent_s += whole_s
        passes, self._backward_passes = self._backward_passes, 0
        if self._spent_s >= PHASES_S or len(self._exposed) >= self._most_updates:
            with self._guard():
                self._begin_profiled_update(passes)
        self._phases.resume()
        return False

    def _begin_profiled_update(self, passes: int) -> None:
        self._timing = False
        self._undo_exchange.close()
        alike = len(self._weights.optimizers) == 1  # The passes of a GAN are not.
        if alike and not self._trace and self._step_s > PROFILE_S:
            self._unprofiled_passes = passes - math.ceil(passes * PROFILE_S / self._step_s)
        if not self._unprofiled_passes:
            self._profile = Profile("other", kernels=self._kernels)

    def _end_profiled_update(self, samples: int) -> None:
        with self._guard():
            if not self._problem and self._profile:
                self._waits.end_update()
                self._undo.close()
                self._profile.stop()
                self._read_profile(self._profile)
        problem = self._problem or "the last update was cut short"
        own = [self._found.pop(name, problem) for name in FLOPS]
        counts, *by_name = zip(*self._group.gather([samples, *own]))
        for name, flops in zip(FLOPS, by_name):
            reasons = [it for it in flops if isinstance(it, str)]
            if not reasons and sum(counts) <= 0:
                reasons = ["the profiled update had no samples"]
            self._found[name] = reasons[0] if reasons else round(sum(flops) / sum(counts))

    def _read_profile(self, profile: Profile) -> None:
        counted = (*FLOPS, "traffic_per_step", "cudnn_share")
        if self._unprofiled_passes and not self._profiled_elements:
            profile.problem = profile.problem or "the updates differ in their micro-batches"
        if profile.problem:
            self._found |= dict.fromkeys(counted, profile.problem)
            return
        scale = self._elements / self._profiled_elements if self._unprofiled_passes else 1
        if self._trace:
            self._save_trace(profile)
        if profile.compiled:
            self._found |= dict.fromkeys(counted, "the script was compiling in the profiled update")
            return
        if self._kernels or not self._on_gpu:
            self._operators = self._costliest(profile, scale)
        try:
            work = Work(profile, on_gpu=self._on_gpu)
        except Uncountable as reason:
            self._found |= dict.fromkeys(counted, str(reason))
            return
        moved = scale * work.moved_bytes + self._weights.moved_bytes(self._backward_passes)
        flops = (scale * work.flops, work.unmasked_flops(scale))
        self._found |= zip(counted, (*flops, moved, work.cudnn_flops / work.flops))
        self._types = {name: part / work.flops for name, part in work.flops_by_type.items()}

    def _costliest(self, profile: Profile, scale: float) -> dict[str, float]:
        # A long stay before the first forward pass is a validation or a checkpoint.
        start_ns, forward_ns = profile.began_ns["start"], profile.began_ns.get("forward", 0)
        interrupted = (forward_ns - start_ns) / 1e9 > 2 * self._step_s + 0.05
        seconds: dict[str, float] = defaultdict(float)
        for name, call, own_s in profile.operators(on_device=self._on_gpu):
            if not interrupted or call.start_ns >= forward_ns:
                seconds[name] += own_s * (scale if call.phase in ("forward", "backward") else 1)
        return dict(sorted(seconds.items(), key=lambda item: -item[1])[:OPERATORS])

    def _save_trace(self, profile: Profile) -> None:
        path, self._trace = self._trace, ""
        try:
            save_trace(profile, path)
        except (OSError, ValueError) as error:
            self._events.warn(
                f"the trace could not be saved as {path} ({getattr(error, 'strerror', error)}); "
                "give --trace a file in a folder that rank 0's node can write to"
            )

    def _sum_up(self) -> None:
        phases, found = self._phases, self._found
        for phase in PHASES:
            unseen = f"the {phase} phase could not be told from the others"
            found[f"phase_{phase}_s"] = phases.seconds(phase) if phase in self._seen else unseen
        if "input" not in self._seen:
            found["phase_input_s"] = "the script has no loader, so other phases include its input"
        if self._exchange and self._exchange.seen and not self._exchange.hidden:
            found["exposed_communication"] = median(self._exposed)
            found["compute_step_s"] = median(update.compute_s for update in phases.updates)
        else:
            unseen = (
                "the ranks use neither DDP, FSDP2 nor the collectives of torch.distributed alone"
            )
            found |= dict.fromkeys(("exposed_communication", "compute_step_s"), unseen)
        if self._waits.updates < 2:
            return  # One update cannot tell what each does.
        self._lines = self._waits.in_each_update(os.path.dirname(self._script["path"]))
        found["waits_per_step"] = sum(count for count, _ in self._lines.values())
        if self._waits.interrupts_queueing:
            found["host_step_s"] = "each step waits for the device"
        else:
            found["host_step_s"] = phases.host_seconds() or "the host waits for room in the queue"

    def close(self, problem: str = "") -> dict[str, int | None]:
        """Sends the metrics, and returns the fields for Finished. It waits for no other rank."""
        for remove in (self._undo_exchange.close, self._undo.close):
            with self._guard():
                remove()
        with self._guard():
            if self._profile:
                self._profile.close()
            if self._exposed:
                self._sum_up()
        reason = self._problem or problem or "the extra steps were cut short"
        if self._trace:
            cause = (self._profile and self._profile.problem) or reason
            self._events.warn(f"no trace was saved: {cause}; change that, and run it again")
        units = {f"phase_{phase}_s": "s" for phase in PHASES} | {"traffic_per_step": "B"}
        if self._group.size > 1:
            units |= {"exposed_communication": "fraction", "compute_step_s": "s"}
        if self._on_gpu:
            units |= {"host_step_s": "s", "waits_per_step": "waits", "cudnn_share": "fraction"}
        totals: dict[str, int | None] = {}
        for name, unit in (units | {"param_count": ""} | dict.fromkeys(FLOPS, "FLOP")).items():
            value = self._found.get(name, reason)
            if isinstance(value, str):
                self._events.metric(name, None, unit, value)
            elif name in units:
                self._events.metric(name, value, unit)
            if name not in units:
                totals[name] = None if isinstance(value, str) else int(value)
        for name, share in self._types.items():
            self._events.metric(f"products:{name}", share, "fraction")
        for name, seconds in self._operators.items():
            self._events.metric(f"operator:{name}", seconds, "s")
        for line, (count, call) in self._lines.items():
            self._events.metric(f"wait:{line}", count, call)
        self._profile = None
        return totals
