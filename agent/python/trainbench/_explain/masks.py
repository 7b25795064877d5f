"""Finds how much of a script's attention its masks allow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from statistics import fmean
from typing import Any

import torch
from torch.nn import functional

from trainbench._explain.patches import patch

# Older code hides a score by adding -10,000, which bf16 rounds to -9,984.
HIDING = -9000.0


def causal_share(queries: int, keys: int) -> float:
    """PyTorch lets query i see the keys up to number i."""
    side = min(queries, keys)
    return (side * (side + 1) / 2 + (queries - side) * keys) / (queries * keys)


class Masks:
    """Counts the masks that scaled_dot_product_attention is given, of which a profile has only
    the shapes."""

    def __init__(self) -> None:
        self._shares: dict[tuple[int, ...], list[torch.Tensor]] = defaultdict(list)

    def watch(self, undo: ExitStack) -> None:
        patch(undo, functional, "scaled_dot_product_attention", self._note)

    def _note(self, attend: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        mask: Any = args[3] if len(args) > 3 else kwargs.get("attn_mask")
        # Under vmap, no value could be read from it later.
        if type(mask) is torch.Tensor and not torch._C._are_functorch_transforms_active():
            torch.autograd._enable_record_function(False)  # These are not the script's operators.
            try:
                allowed = mask if mask.dtype == torch.bool else mask.detach() > HIDING
                self._shares[tuple(mask.shape)].append(allowed.count_nonzero() / mask.numel())
            finally:
                torch.autograd._enable_record_function(True)
        # A subclass of Tensor, such as CausalBias, knows the function by looking it up there.
        watcher, functional.scaled_dot_product_attention = (
            functional.scaled_dot_product_attention,
            attend,
        )
        try:
            return attend(*args, **kwargs)
        finally:
            functional.scaled_dot_product_attention = watcher

    def allowed_shares(self) -> dict[tuple[int, ...], float]:
        """Returns the mean of the masks of each shape."""
        return {shape: fmean(map(float, shares)) for shape, shares in self._shares.items()}
