"""The optimizer of torch.optim that a model describes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from trainbench._rank.events import Message


def by_mesh(tensors: Iterable[Any]) -> list[list[Any]]:
    """An operator on lists takes only tensors of one device mesh, or of none."""
    groups: dict[Any, list[Any]] = {}
    for tensor in tensors:
        groups.setdefault(getattr(tensor, "device_mesh", None), []).append(tensor)
    return list(groups.values())


def make_optimizer(it: Message, weights: list[nn.Parameter], tuned: bool) -> torch.optim.Optimizer:
    rate = it["learning_rate"]
    groups = [{"params": group} for group in by_mesh(weights)]
    if it["algorithm"] == "sgd":
        return torch.optim.SGD(groups, rate, it["momentum"])
    if it["algorithm"] == "rms_prop":
        momentum = it["momentum"]
        return torch.optim.RMSprop(groups, rate, it["decay"], it["epsilon"], momentum=momentum)
    settings = {"lr": rate, "betas": (it["beta1"], it["beta2"]), "eps": it["epsilon"]}
    settings["fused"] = tuned or None  # False would also turn PyTorch's own choice off.
    if not it.get("weight_decay"):
        return torch.optim.Adam(groups, **settings)
    decaying = [
        {"params": group, "weight_decay": it["weight_decay"] if matrices else 0}
        for matrices in (True, False)
        for group in by_mesh(weight for weight in weights if (weight.ndim >= 2) == matrices)
    ]
    return torch.optim.AdamW(decaying, **settings)


def state_bytes(optimizer: torch.optim.Optimizer) -> int:
    """Counts this rank's memory for the weights, their gradients and the optimizer's state."""
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    states = [value for state in optimizer.state.values() for value in state.values()]
    tensors: Any = filter(torch.is_tensor, [*weights, *(it.grad for it in weights), *states])
    # A shard that is only a view of the whole must count as the whole.
    storages = [getattr(it, "_local_tensor", it).untyped_storage() for it in tensors]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
