"""A script's parameters: how many there are, and how many bytes an update moves for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch


def _local_bytes(tensor: Any) -> int:
    local = getattr(tensor, "_local_tensor", tensor)
    return local.numel() * local.element_size()


class Weights:
    def __init__(self, modules: Sequence[Any], optimizers: Sequence[Any]) -> None:
        self._modules, self.optimizers = modules, optimizers
        owned = {id(it): it for module in modules for it in module.parameters()}
        groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        self._updated = {id(it): it for group in groups for it in group["params"]}
        # An optimizer that has none of the model's parameters works on copies of them.
        copies = owned and owned.keys().isdisjoint(self._updated)
        self.tensors = list((owned if copies else owned | self._updated).values())

    def count(self) -> int:
        """A DTensor tells its whole size. The first FSDP and DeepSpeed keep it apart."""
        parts = {id(it): it for module in self._modules for it in module.modules()}.values()
        flat = [getattr(vars(part).get("_handle"), "flat_param", None) for part in parts]
        return sum(sum(it._numels) for it in flat if it is not None) + sum(
            getattr(it, "ds_numel", it.numel())
            for it in self.tensors
            if not hasattr(it, "_fsdp_flattened") and not torch.nn.parameter.is_lazy(it)
        )

    def state(self) -> list[Any]:
        states = [state for optimizer in self.optimizers for state in optimizer.state.values()]
        values = [it for state in states if isinstance(state, dict) for it in state.values()]
        return [it for it in values if isinstance(it, torch.Tensor)]

    def moved_bytes(self, backward_passes: int) -> float:
        """Both passes read a weight and one writes its gradient. The update reads both, writes
        the weight, and reads and writes its own state."""
        micro_batches = max(1, backward_passes / max(1, len(self.optimizers)))
        used = [it for it in self.tensors if not torch.nn.parameter.is_lazy(it)]
        passes = sum(it.numel() * it.element_size() * (2 + it.requires_grad) for it in used)
        trained = [it for it in self._updated.values() if it.requires_grad]
        update = 3 * sum(map(_local_bytes, trained)) + 2 * sum(map(_local_bytes, self.state()))
        return micro_batches * passes + update
