"""Watches a PyTorch script: its backward passes, optimizers and checkpoints here, and its models
and loaders in the files beside this one. Nothing that it computes is changed."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable
from time import perf_counter
from typing import Any

from trainbench._rank.imports import after_import
from trainbench._watch.interruptions import CHECKPOINT
from trainbench._watch.loop import Loop
from trainbench._watch.timeline import Aside
from trainbench._watch.torch_loaders import watch_loaders
from trainbench._watch.torch_models import Models

OLDEST = (2, 3)
SAVING = Aside(CHECKPOINT, in_step=False)
SAVERS = {
    "torch": "save",
    "safetensors.torch": "save_file",
    "torch.distributed.checkpoint": "save",
}


def is_too_old(torch: Any) -> bool:
    return tuple(map(int, torch.__version__.split(".")[:2])) < OLDEST


class TorchWatch:
    """`explain` makes an Anatomy from the models and the optimizers."""

    def __init__(self, torch: Any, loop: Loop, explain: Callable[..., Any]) -> None:
        self._torch = torch
        self._loop = loop
        self._models = Models(torch, loop)
        self._optimizers: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()
        self._steps_open = self._steps_done = 0
        self._step_began = 0.0
        self._in_backward = self._stepped_in_backward = False
        loop.on_learnt = self._models.end_search
        loop.explain = lambda profile: explain(
            modules=list(self._models.trained), optimizers=list(self._optimizers), profile=profile
        )
        os.register_at_fork(after_in_child=self._models.end_search)
        watch_loaders(torch, loop)
        for module, name in SAVERS.items():
            after_import(module, functools.partial(self._watch_saver, name))
        self._await_optimizer()

    def _await_optimizer(self) -> None:
        """Making one imports torch.compile's parts, which must not find our replacements."""
        optimizer = self._torch.optim.Optimizer
        make = optimizer.__init__

        @functools.wraps(make)
        def make_and_watch(*args: Any, **kwargs: Any) -> None:
            make(*args, **kwargs)
            if self._loop.active and not self._loop.has_optimizer:
                self._loop.has_optimizer = True
                self._watch_training()

        optimizer.__init__ = make_and_watch

    def _watch_training(self) -> None:
        torch = self._torch
        from torch.optim.optimizer import (
            register_optimizer_step_post_hook,
            register_optimizer_step_pre_hook,
        )

        # A compiled function leaves its graph for these in any case.
        uncompiled = torch.compiler.disable
        register_optimizer_step_pre_hook(uncompiled(self._before_step))
        register_optimizer_step_post_hook(uncompiled(self._after_step))
        torch.autograd.backward = uncompiled(self._watched_backward(torch.autograd.backward))
        scaler = torch.amp.GradScaler
        scaler._maybe_opt_step = self._watched_scaling(scaler._maybe_opt_step)
        self._models.search()

    def _watched_backward(self, backward: Callable[..., Any]) -> Callable[..., Any]:
        loop = self._loop

        @functools.wraps(backward)
        def watched(tensors: Any, *args: Any, **kwargs: Any) -> Any:
            # Activation checkpointing starts a backward pass within another.
            if self._in_backward or loop.fetching or not loop.active:
                return backward(tensors, *args, **kwargs)
            loop.mark("backward")
            self._in_backward, start = True, perf_counter()
            try:
                self._models.unseen(backward, (tensors, *args), kwargs)
            finally:
                self._in_backward = False
            loss = tensors[0] if isinstance(tensors, (list, tuple)) and tensors else tensors
            loop.backward(start, "cpu" if getattr(loss, "is_cpu", False) else "")
            if self._stepped_in_backward:
                self._stepped_in_backward = False
                loop.update(perf_counter(), "within the backward pass")
            elif self._steps_open:  # The optimizer has called a closure, as in Lightning.
                self._step_began = perf_counter()
                loop.mark("update")
            return None

        return watched

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        self._steps_open += 1
        if self._steps_open == 1 and not self._in_backward:
            self._step_began = perf_counter()
            self._loop.mark("update")

    def _after_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        self._steps_open -= 1
        self._steps_done += 1
        self._optimizers[optimizer] = None
        if self._in_backward:
            self._stepped_in_backward = True
        elif self._steps_open == 0 and self._loop.active and not self._loop.fetching:
            self._loop.update(self._step_began, id(optimizer))

    def _watched_scaling(self, maybe_step: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(maybe_step)
        def watched(scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            before = self._steps_done
            result = maybe_step(scaler, optimizer, *args, **kwargs)
            # An update that is skipped for an overflow has still used its batches.
            if self._steps_done == before and self._loop.active:
                self._loop.update(perf_counter(), id(optimizer))
            return result

        return self._torch.compiler.disable(watched, recursive=False)

    def _watch_saver(self, name: str, module: Any) -> None:
        loop, save = self._loop, getattr(module, name)

        @functools.wraps(save)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if not loop.is_watching():
                return save(*args, **kwargs)
            event = loop.aside(CHECKPOINT, SAVING)
            try:
                return save(*args, **kwargs)
            finally:
                event.end = perf_counter()

        setattr(module, name, watched)
