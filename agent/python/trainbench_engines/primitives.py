"""What `functional` needs of a framework."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from trainbench_engines.seeded import Array

Carry = tuple[Array, ...]


@dataclass(frozen=True)
class LikeNumpy:
    """Functions that are called as NumPy's are."""

    argmax: Callable[..., Array]
    concatenate: Callable[..., Array]
    maximum: Callable[..., Array]
    mean: Callable[..., Array]
    reshape: Callable[..., Array]
    split: Callable[..., Sequence[Array]]
    sqrt: Callable[..., Array]
    stack: Callable[..., Array]
    sum: Callable[..., Array]
    transpose: Callable[..., Array]
    zeros: Callable[..., Array]


def like_numpy(module: Any, **renamed: str) -> dict[str, Any]:
    """The fields of LikeNumpy, from a module that has them by these names or NumPy's."""
    return {it.name: getattr(module, renamed.get(it.name, it.name)) for it in fields(LikeNumpy)}


@dataclass(frozen=True)
class Primitives(LikeNumpy):
    """A framework's own functions."""

    # relu, leaky_relu, gelu, tanh and sigmoid.
    activations: dict[str, Callable[..., Array]]
    # (x, the name of a type)
    cast: Callable[[Array, str], Array]
    # (x, weight [units, in])
    linear: Callable[[Array, Array], Array]
    # (x, weight [height, width, in, out], stride, pad)
    conv: Callable[[Array, Array, int, int], Array]
    # (x, kernel, stride, pad)
    max_pool: Callable[[Array, int, int, int], Array]
    # (x, kernel, stride)
    avg_pool: Callable[[Array, int, int], Array]
    # (x, rate, a number that differs for each layer, replica and step)
    dropout: Callable[[Array, float, Array], Array]
    # (table, tokens)
    embed: Callable[[Array, Array], Array]
    # (logits, labels): a loss for each label.
    cross_entropy: Callable[[Array, Array], Array]
    # (step, carry, sequence): the first part of each carry, stacked.
    scan: Callable[[Callable[[Carry, Array], Carry], Carry, Array], Array]
    # (x): its rows.
    unstack: Callable[[Array], Sequence[Array]]
