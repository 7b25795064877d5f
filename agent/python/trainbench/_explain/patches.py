"""Wraps parts of PyTorch for a few steps, and puts them back."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch


def patch(undo: ExitStack, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Until `undo` closes, a call of `owner.name(...)` is one of `wrapper(original, ...)`."""
    original = getattr(owner, name)

    # Otherwise a call from compiled code would get the wrapper compiled.
    @torch.compiler.disable
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    if name in vars(owner):
        undo.callback(setattr, owner, name, vars(owner)[name])
    else:
        undo.callback(delattr, owner, name)
    setattr(owner, name, functools.update_wrapper(replacement, original, updated=()))
