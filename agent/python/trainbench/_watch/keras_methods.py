"""Finds the calls of `model.fit` in a script, in Keras 3 and in Keras 2."""

from __future__ import annotations

import functools
import importlib
import inspect
import os
import sys
import threading
from collections.abc import Callable
from time import perf_counter
from types import ModuleType
from typing import TYPE_CHECKING, Any

from trainbench._rank.imports import after_import
from trainbench._watch.interruptions import CHECKPOINT, VALIDATION
from trainbench._watch.keras_batches import Batches, GraphBatches
from trainbench._watch.keras_fit import Fit

if TYPE_CHECKING:
    from trainbench._watch.script import Script

APART = {
    "evaluate": VALIDATION,
    "predict": VALIDATION,
    "save": CHECKPOINT,
    "save_weights": CHECKPOINT,
}


def _around(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    """The wrapper gets the method, and then its arguments."""
    method = getattr(owner, name)

    @functools.wraps(method)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        return wrapper(method, *arguments, **options)

    setattr(owner, name, wrapped)


class _Watch:
    def __init__(self, script: Script) -> None:
        self._script = script
        self._process = os.getpid()
        self._fit: Fit | None = None
        # These belong to that fit. A callback may use another model, with callbacks of its own.
        self._callbacks: object = None
        self._thread: int | None = None
        self._is_apart = False
        self._graph_batches: GraphBatches | None = None

    def attach(self, keras: ModuleType) -> None:
        _around(keras.Model, "fit", functools.partial(self._run_fit, keras))
        for name, kind in APART.items():
            _around(keras.Model, name, functools.partial(self._run_apart, kind))
        callbacks = keras.callbacks.CallbackList
        _around(callbacks, "on_train_begin", self._on_train_begin)
        _around(callbacks, "on_epoch_begin", self._on_epoch_begin)
        _around(callbacks, "on_train_batch_begin", self._on_train_batch_begin)
        _around(callbacks, "on_train_batch_end", self._on_train_batch_end)
        _around(callbacks, "on_epoch_end", self._on_epoch_end)

    def _batches_for(self, keras: ModuleType) -> Batches:
        option = self._script.count_option
        dim = int(option[3:]) if option.startswith("dim") else 0
        if keras.backend.backend() != "tensorflow":
            return Batches(dim)
        self._graph_batches = self._graph_batches or GraphBatches(dim)
        return self._graph_batches

    def _run_fit(self, keras: ModuleType, fit: Any, /, *arguments: Any, **options: Any) -> Any:
        model = arguments[0]
        if self._fit or os.getpid() != self._process or not getattr(model, "optimizer", None):
            return fit(*arguments, **options)
        given = dict(zip(inspect.signature(fit).parameters, arguments)) | options
        batches = self._batches_for(keras)
        self._fit = timed = Fit(self._script, model, given, batches, self._script.count_option)
        try:
            return fit(*arguments, **options)
        finally:
            self._fit = self._callbacks = None
            timed.close()

    def _run_apart(self, kind: str, method: Any, /, *arguments: Any, **options: Any) -> Any:
        if self._is_apart or threading.get_ident() != self._thread or os.getpid() != self._process:
            return method(*arguments, **options)
        fit, timer = self._fit, self._script.timer
        if fit and self._callbacks and options.get("callbacks") is self._callbacks:
            fit.end_epoch()
        in_epoch = fit is not None and fit.in_epoch
        if in_epoch:
            timer.pause()
        self._is_apart, start = True, perf_counter()
        try:
            return method(*arguments, **options)
        finally:
            self._is_apart = False
            self._script.interruptions.add(kind, perf_counter() - start)
            if in_epoch:
                timer.resume()

    def _on_train_begin(self, method: Any, callbacks: Any, /, *more: Any, **named: Any) -> None:
        if self._fit and self._callbacks is None:
            stated = max(
                (getattr(it, "trainbench_batch", 0) for it in callbacks.callbacks), default=0
            )
            # A script that marks what is to be timed may fit other models too.
            if stated or not self._script.is_marked:
                self._callbacks, self._thread = callbacks, threading.get_ident()
                self._fit.stated_batch = stated
                self._fit.begin((getattr(callbacks, "params", None) or {}).get("steps"))
        method(callbacks, *more, **named)

    def _on_epoch_begin(self, method: Any, callbacks: Any, /, *more: Any, **named: Any) -> None:
        method(callbacks, *more, **named)
        if self._fit and callbacks is self._callbacks:
            self._fit.on_epoch_begin()

    def _on_train_batch_begin(
        self, method: Any, callbacks: Any, /, *more: Any, **named: Any
    ) -> None:
        if self._fit and callbacks is self._callbacks:
            self._fit.on_train_batch_begin()
        method(callbacks, *more, **named)

    def _on_train_batch_end(
        self, method: Any, callbacks: Any, batch: int, logs: Any = None
    ) -> None:
        method(callbacks, batch, logs)
        if self._fit and callbacks is self._callbacks:
            self._fit.on_train_batch_end(logs)

    def _on_epoch_end(self, method: Any, callbacks: Any, epoch: int, logs: Any = None) -> None:
        if self._fit and callbacks is self._callbacks:
            self._fit.on_epoch_end(logs)
        method(callbacks, epoch, logs)


def watch(script: Script) -> None:
    watcher = _Watch(script)
    for name in ("keras", "tf_keras"):
        after_import(name, watcher.attach)


def callback(script: Script | None, batch_size: int) -> Any:
    """It only marks a fit, and has no hooks. Both Keras 3 and Keras 2 accept it."""
    only_legacy = "tf_keras" in sys.modules and "keras" not in sys.modules
    base: Any = importlib.import_module("tf_keras" if only_legacy else "keras").callbacks.Callback

    class TimedFit(base):
        trainbench_batch = batch_size if script else 0

        def _implements_train_batch_hooks(self) -> bool:
            return False

        _implements_test_batch_hooks = _implements_train_batch_hooks
        _implements_predict_batch_hooks = _implements_train_batch_hooks

    return TimedFit()
