"""Watches the outermost calls of a script's PyTorch models, from outside whatever is compiled.

Module hooks would be traced by torch.compile, miss keyword arguments, and be saved with a model. So
`Module.__call__` is replaced only until the models are known, and never during their calls. Each
then keeps a watcher in `_compiled_call_impl`, which PyTorch calls first, and never copies."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from time import perf_counter
from typing import Any

from trainbench._watch.counting import UNKNOWN_DIM, Call
from trainbench._watch.interruptions import CHECKPOINT, VALIDATION
from trainbench._watch.loop import Loop
from trainbench._watch.samples import INPUT_NAMES, Input, first_input
from trainbench._watch.timeline import Aside

SLOT = "_compiled_call_impl"
INFERENCE = {True: Aside(VALIDATION, in_step=True), False: Aside(VALIDATION, in_step=None)}
READING_WEIGHTS = Aside(CHECKPOINT, in_step=True)


class Watcher:
    def __init__(self, models: Models, module: Any) -> None:
        self.batch_dim: int | None = None
        self.probed = False
        self._models = models
        self._module = weakref.ref(module)
        self._compiled = vars(module).get(SLOT)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        module: Any = self._module()
        call = self._compiled or module._call_impl
        models = self._models
        if models.is_compiling() or models.inside:
            return call(*args, **kwargs)
        return models.observe(self, module, module.training, call, args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """Wrappers such as DDP copy all their attributes."""
        return type(None), ()


class Models:
    def __init__(self, torch: Any, loop: Loop) -> None:
        # A model is being called, or its gradients computed.
        self.inside = False
        self.is_compiling = torch.compiler.is_dynamo_compiling
        self.trained: weakref.WeakSet[Any] = weakref.WeakSet()
        self._torch = torch
        self._loop = loop
        self._module_type = torch.nn.Module
        self._plain_call = torch.nn.Module.__call__
        self._searching = self._compiles = False
        self._watch_compiling()

    def search(self) -> None:
        """Finds the models among the modules that are called from now on."""
        plain = self._plain_call

        @functools.wraps(plain)
        def find(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not (self.is_compiling() or self.inside) and self._loop.is_watching():
                self._adopt(module)
            return plain(module, *args, **kwargs)

        self._find = self._module_type.__call__ = find
        self._searching = True
        self._watch_modes()

    def end_search(self) -> None:
        if self._searching:
            self._searching = False
            self._module_type.__call__ = self._plain_call

    def unseen(self, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """No module that this calls is taken for a model, and none is slowed."""
        before, self.inside = self.inside, True
        if self._searching:
            self._module_type.__call__ = self._plain_call
        try:
            return call(*args, **kwargs)
        finally:
            self.inside = before
            if self._searching and not before:
                self._module_type.__call__ = self._find

    def _adopt(self, module: Any) -> None:
        if isinstance(vars(module).get(SLOT), Watcher):
            return
        if not any(weight.requires_grad for weight in module.parameters()):
            return
        vars(module)[SLOT] = Watcher(self, module)
        nn = self._torch.nn
        if isinstance(module, nn.parallel.DistributedDataParallel):
            self._adopt(module.module)  # Scripts validate without the wrapper.
        elif isinstance(module, nn.DataParallel):
            # Its replicas would copy a watcher, and call the original module through it.
            for part in module.module.modules():
                if isinstance(watcher := vars(part).get(SLOT), Watcher):
                    vars(part)[SLOT] = watcher._compiled

    def observe(
        self, watcher: Any, model: Any, mode: bool, call: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        loop = self._loop
        if not loop.is_watching():
            return call(*args, **kwargs)
        subject = (id(model), mode)
        if not self._torch.is_grad_enabled():
            if loop.is_routine(subject):
                loop.mark("forward")
                loop.explain_call(model, args, kwargs)
            event = loop.aside(subject, INFERENCE[mode])
            try:
                return self.unseen(call, args, kwargs)
            finally:
                event.end = perf_counter()
        given = _input_of(args, kwargs)
        if given is None:
            if isinstance(model, self._module_type):
                self.trained.add(model)
                loop.mark("forward")
                loop.explain_call(model, args, kwargs)
            return self.unseen(call, args, kwargs)
        continues = loop.continues() and any(getattr(it, "grad_fn", None) for it in args)
        event = loop.call(subject, Call(given, continues, watcher and watcher.batch_dim))
        loop.explain_call(model, args, kwargs)
        if watcher is None or watcher.probed:
            return self.unseen(call, args, kwargs)
        self.trained.add(model)
        result = self._probe(watcher, model, given, lambda: self.unseen(call, args, kwargs))
        event.detail = event.detail._replace(batch_dim=watcher.batch_dim)
        return result

    def _probe(self, watcher: Watcher, model: Any, given: Input, run: Callable[[], Any]) -> Any:
        """Sees what the model's first layer for sequences takes for the batch. That it takes time
        first says nothing by itself, since the model may transpose its input."""
        watcher.probed = True
        nn, shape = self._torch.nn, tuple(given.shape[:2])
        kinds = (nn.RNNBase, nn.MultiheadAttention)
        layer = next((it for it in model.modules() if isinstance(it, kinds)), None)
        if layer is None or len(shape) < 2:
            return run()
        dim = 0 if layer.batch_first else 1
        if layer is model:
            watcher.batch_dim = dim if len(given.shape) == 3 else None
            return run()
        if self._compiles:
            watcher.batch_dim = None if layer.batch_first else UNKNOWN_DIM
            return run()

        def note(_: Any, args: Any) -> None:
            hook.remove()
            inner = getattr(args[0], "shape", ()) if args else ()
            if len(inner) == 3 and inner[dim] in shape and shape[0] != shape[1]:
                watcher.batch_dim = shape.index(inner[dim])

        with layer.register_forward_pre_hook(note) as hook:
            return run()

    def _watch_compiling(self) -> None:
        """A model within a compiled function is out of sight, so that function stands for it."""
        compile_it = self._torch.compile

        @functools.wraps(compile_it)
        def compile_and_watch(*args: Any, **kwargs: Any) -> Any:
            if self.is_compiling():
                return compile_it(*args, **kwargs)
            self._compiles = True
            compiled = self.unseen(compile_it, args, kwargs)
            is_decorator = (args[0] if args else kwargs.get("model")) is None
            if is_decorator or isinstance(compiled, (self._module_type, type)):
                return compiled

            @functools.wraps(compiled)
            def watched(*args: Any, **kwargs: Any) -> Any:
                if self.is_compiling() or self.inside:
                    return compiled(*args, **kwargs)
                return self.observe(None, compiled, True, compiled, args, kwargs)

            return watched

        self._torch.compile = compile_and_watch

    def _watch_modes(self) -> None:
        """A validation begins with `eval`, and a checkpoint with `state_dict`."""
        kind, loop = self._module_type, self._loop
        train, state_dict = kind.train, kind.state_dict

        def is_model(module: Any) -> bool:
            if self.is_compiling() or self.inside or not loop.is_watching():
                return False
            return isinstance(vars(module).get(SLOT), Watcher)

        @functools.wraps(train)
        def set_mode(module: Any, mode: bool = True) -> Any:
            if is_model(module) and module.training and not mode:
                loop.aside((id(module), False), INFERENCE[False])
            return train(module, mode)

        @functools.wraps(state_dict)
        def read_weights(module: Any, *args: Any, **kwargs: Any) -> Any:
            if is_model(module):
                loop.aside((id(module), CHECKPOINT), READING_WEIGHTS)
            return state_dict(module, *args, **kwargs)

        kind.train, kind.state_dict = set_mode, read_weights


def _input_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Input | None:
    if kwargs and (not args or any(name in kwargs for name in INPUT_NAMES)):
        return first_input(kwargs)
    for argument in args:
        if found := first_input(argument):
            return found
    return first_input(kwargs)
