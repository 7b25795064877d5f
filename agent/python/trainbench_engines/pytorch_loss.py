"""Cross-entropy in PyTorch: of a whole output, or of a language model's logits in chunks."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import nn

from trainbench_engines.engine import Tally
from trainbench_engines.inputs import UNSCORED

# So few logits are smaller than a usual chunk, and splitting them would only cost time.
MOST_WHOLE_LOGITS = 1 << 22
# Each chunk reads the head's weight and writes its gradient, so it needs enough tokens.
MOST_CHUNK_TOKENS = {"cpu": 512, "cuda": 4096}


def tally(logits: torch.Tensor, labels: torch.Tensor) -> Tally:
    loss = nn.functional.cross_entropy(
        logits.float(), labels, reduction="sum", ignore_index=UNSCORED
    )
    return loss, (logits.argmax(1) == labels).sum()


def tally_and_gradient(logits: torch.Tensor, labels: torch.Tensor) -> tuple[Tally, torch.Tensor]:
    is_label = torch.arange(logits.shape[1], device=logits.device) == labels[:, None]
    gradient = (logits.float().softmax(1) - is_label.float()) * (labels != UNSCORED)[:, None]
    return tally(logits, labels), gradient.to(logits.dtype)


compiled_tally_and_gradient = torch.compile(tally_and_gradient, dynamic=False)


class ChunkedLoss(torch.autograd.Function):
    """It finds a chunk's gradients as soon as it has its logits, which are thus neither kept nor
    computed twice. `score` yields the logits' gradient, or is None if none is needed."""

    @staticmethod
    def forward(
        context: Any,
        states: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        labels: torch.Tensor,
        score: Any,
    ) -> Tally:
        count = max(2, math.ceil(len(states) / MOST_CHUNK_TOKENS[states.device.type]))
        size = math.ceil(len(states) / count)
        head = [it if it is None else it.to(states.dtype) for it in (weight, bias)]
        context.gradients = [
            torch.zeros_like(it) if score and it is not None else None
            for it in (states, weight, bias)
        ]
        of_states, of_weight, of_bias = context.gradients
        tallies = []
        for first in range(0, len(states), size):
            rows = slice(first, first + size)
            if not score:
                tallies.append(tally(nn.functional.linear(states[rows], *head), labels[rows]))
                continue
            own, gradient = score(nn.functional.linear(states[rows], *head), labels[rows])
            tallies.append(own)
            torch.mm(gradient, head[0], out=of_states[rows])
            if gradient.dtype == weight.dtype:
                of_weight.addmm_(gradient.T, states[rows])
            else:
                of_weight.add_(gradient.T @ states[rows])
            if bias is not None:
                of_bias.add_(gradient.sum(0, dtype=bias.dtype))
            del gradient  # It would otherwise lie beside the next chunk's logits.
        loss, correct = (torch.stack(parts).sum() for parts in zip(*tallies))
        return loss, correct

    @staticmethod
    def backward(context: Any, factor: torch.Tensor, _: torch.Tensor) -> tuple[Any, ...]:
        gradients, context.gradients = context.gradients, None
        return *(it if it is None else it.mul_(factor) for it in gradients), None, None


# The compiler would unroll the loop, and be free to keep every chunk.
@torch.compiler.disable
def in_chunks(states: torch.Tensor, head: nn.Linear, labels: torch.Tensor, compiled: bool) -> Tally:
    """Returns tally(head(states), labels), with the products in the type of `states`."""
    score = compiled_tally_and_gradient if compiled else tally_and_gradient
    return ChunkedLoss.apply(
        states.flatten(0, -2),
        head.weight,
        head.bias,
        labels.flatten(),
        score if torch.is_grad_enabled() else None,
    )
