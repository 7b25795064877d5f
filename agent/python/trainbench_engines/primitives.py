"""What `functional` needs of a framework."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from trainbench_engines.inputs import Array

Carry = tuple[Array, ...]


@dataclass(frozen=True)
class Primitives:
    """A framework's own functions."""

    # This module has the other functions, with NumPy's arguments: argmax, concatenate, maximum,
    # mean, reshape, split, sqrt, stack, sum, transpose, where and zeros.
    module: Any
    # The module's own names for some of those.
    renamed: dict[str, str]
    # relu, leaky_relu, gelu, gelu_tanh, silu, tanh and sigmoid.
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
    # (x) gives x, through which no gradient passes.
    stop_gradient: Callable[[Array], Array]
    # (logits, labels) gives a loss for each label.
    cross_entropy: Callable[[Array, Array], Array]
    # (step, carry, sequence) gives the first part of each carry, stacked.
    scan: Callable[[Callable[[Carry, Array], Carry], Carry, Array], Array]
    # (x) gives its rows.
    unstack: Callable[[Array], Sequence[Array]]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.module, self.renamed.get(name, name))
