"""Counts the arithmetic and the outputs of a recorded forward pass, as the catalog does for its
models: only products count. Attention is counted twice, whole and as far as its mask allows."""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import Any

from trainbench._explain.masks import causal_share
from trainbench._explain.product_types import product_type
from trainbench._explain.profile import BACKWARD, COMPILED, Call, Profile

Shapes = list[list[int]]


def _product(left: list[int], right: list[int]) -> int:
    return prod(left) * (right[-1] if len(right) > 1 else 1)


def _attention(shapes: Shapes, _: list[Any]) -> int:
    query, key, value = shapes[:3]
    return prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _convolution(shapes: Shapes, values: list[Any]) -> int:
    image, weight = shapes[:2]
    sides, kernel = image[2:], weight[2:]
    if not values[6]:  # A transposed one applies its kernel once for each place of its input.
        strides, paddings, dilations = (value * len(kernel) for value in values[3:6])
        sides = [
            (side + 2 * padding - dilation * (size - 1) - 1) // stride + 1
            for side, size, stride, padding, dilation in zip(
                sides, kernel, strides, paddings, dilations
            )
        ]
    return image[0] * prod(sides) * prod(weight)


def _cudnn_rnn(shapes: Shapes, values: list[Any]) -> int:
    mode, hidden, projected, layers = values[6:10]
    gates, directions = {2: 4, 3: 3}.get(mode, 1), 2 if values[13] else 1
    state = projected or hidden
    inputs = shapes[0][-1] + (layers - 1) * directions * state
    weights = gates * hidden * (inputs + layers * state) + layers * hidden * projected
    return prod(shapes[0][:-1]) * directions * weights


# These are the places of the mask, if it takes one, and of is_causal among the arguments.
ATTENTIONS: dict[str, tuple[int | None, int]] = {
    "scaled_dot_product_attention": (3, 5),
    "_scaled_dot_product_cudnn_attention": (3, 6),
    "_scaled_dot_product_efficient_attention": (3, 6),
    "_scaled_dot_product_flash_attention": (None, 4),
    "_scaled_dot_product_flash_attention_for_cpu": (5, 4),
}
# Each gives the multiply-adds, from the shapes of the tensors and the values of other arguments.
FORMULAS: dict[str, Callable[[Shapes, list[Any]], int]] = {
    **dict.fromkeys(
        ("mm", "bmm", "mv", "dot", "_int_mm", "_scaled_mm"), lambda s, _: _product(s[0], s[1])
    ),
    **dict.fromkeys(
        ("addmm", "addmm_", "_addmm_activation", "baddbmm", "baddbmm_", "addbmm", "addmv"),
        lambda s, _: _product(s[1], s[2]),
    ),
    **dict.fromkeys(ATTENTIONS, _attention),
    "convolution": _convolution,
    "_convolution": _convolution,
    "mkldnn_rnn_layer": lambda s, _: prod(s[0][:-1]) * (prod(s[1]) + prod(s[2])),
    "_cudnn_rnn": _cudnn_rnn,
}
IN_CUDNN = re.compile(r"aten::(_?convolution|_cudnn_rnn|lstm|gru|rnn_)")
# These multiply matrices, so the count would be too low if we saw no product inside them.
MULTIPLIES = re.compile(
    r"aten::.*(attention|_mm$|rnn$)|triton_tem"
    r"|(?!aten::|triton_|torchvision::roi).*(attn|attention|gemm|matmul|conv\dd)",
    re.IGNORECASE,
)
MASKS = re.compile(r"aten::(masked_fill_?|where|add_?|_masked_softmax)$")
SPARSE = re.compile(r"aten::(_nnz|_values|_indices|crow_indices|ccol_indices|_sparse_.*mm)")
# The catalog takes an activation as fused with the layer before it, and has no casts or loss.
MOVES_NOTHING = re.compile(
    r"aten::(relu6?|leaky_relu|gelu|silu|elu|mish|tanh|sigmoid|hard(tanh|swish|sigmoid)"
    r"|to|contiguous|reshape|flatten|log_softmax|\w+_loss(_nd)?|binary_cross_entropy\w*)$"
)
# These keep so many times their output for the backward pass, as the catalog has it.
KEEPS = {"lstm": 18, "gru": 10, "rnn_tanh": 3, "rnn_relu": 3, "max_pool2d": 3, "dropout": 2}


class Uncountable(Exception):
    """Says why the count would be wrong."""


def _output_bytes(call: Call) -> int:
    def kept(part: Call) -> int:
        if MOVES_NOTHING.match(part.name):
            return 0
        return part.allocated + sum(map(kept, part.children))

    return max(0, kept(call)) // KEEPS.get(call.name.removeprefix("aten::"), 1)


def _has_compiled_products() -> bool:
    """With max-autotune Inductor may write its own for a CPU, which leave no mark in a profile."""
    cache = getattr(sys.modules.get("torch._inductor.codecache"), "PyCodeCache", None)
    sources = (Path(module.__file__) for module in getattr(cache, "modules", ()))
    return any(b"micro_gemm" in source.read_bytes() for source in sources if source.exists())


class Work:
    """What the profiled passes cost. Raises Uncountable."""

    def __init__(self, profile: Profile, *, on_gpu: bool) -> None:
        self.flops = self.cudnn_flops = self.moved_bytes = 0
        self.flops_by_type: dict[str, int] = defaultdict(int)
        self._on_gpu = on_gpu
        self._allowed_shares = profile.masks.allowed_shares()
        self._hidden_flops = 0.0
        self._mask_problem = ""
        # The shape of the latest batched product, and whether it may have been masked since.
        self._scores: list[int] = []
        self._scores_masked = False
        if profile.replayed_graph:
            raise Uncountable("the step replays a CUDA graph, which hides its operators")
        if _has_compiled_products():
            raise Uncountable("the compiler wrote its own matrix products, which hide their sizes")
        for call in profile.calls:
            self._add(call)
        if self.flops == 0:
            raise Uncountable("the forward pass has no matrix product, convolution or attention")

    def unmasked_flops(self, scale: float) -> float | str:
        """Returns them times `scale`, or the reason why they are not known."""
        return self._mask_problem or scale * (self.flops - self._hidden_flops)

    def _add(self, call: Call) -> None:
        if call.name.startswith((BACKWARD, "FSDP::")):
            return
        if call.is_label or call.name.startswith("Torch-Compiled Region"):
            for child in call.children:
                self._add(child)
            return
        # Autograd numbers the operators that it records. The others have no backward pass, and
        # outside the forward pass they are no part of training.
        trained = call.event.sequence_nr() >= 0
        if call.phase == "forward" or (trained and call.phase == "other"):
            compiled = any(COMPILED.match(it.name) for it in call.walk())
            self._count(call, 6 if trained else 2, in_cudnn=False, compiled=compiled)
            # An output is written and read. Training reads it again, and writes and reads its
            # gradient.
            self.moved_bytes += _output_bytes(call) * (5 if trained else 2)

    def _count(self, call: Call, flops_per_mac: int, *, in_cudnn: bool, compiled: bool) -> None:
        in_cudnn = in_cudnn or bool(IN_CUDNN.match(call.name))
        self._follow_scores(call, compiled=compiled)
        if formula := FORMULAS.get(call.name.removeprefix("aten::")):
            shapes = call.event.shapes()
            if not all(shapes[:2][-1:]) or any(SPARSE.match(it.name) for it in call.walk()):
                raise Uncountable(f"{call.name} is given a sparse or nested tensor")
            flops = flops_per_mac * formula(shapes, call.event.concrete_inputs())
            self.flops += flops
            self.cudnn_flops += flops if in_cudnn else 0
            self._hidden_flops += flops * (1 - self._allowed_share(call))
            # Autocast calls an operator again, with narrower arguments.
            *_, inner = (it for it in call.walk() if it.name.removeprefix("aten::") in FORMULAS)
            self.flops_by_type[product_type(inner.event, on_gpu=self._on_gpu)] += flops
            return
        before = self.flops
        for child in call.children:
            self._count(child, flops_per_mac, in_cudnn=in_cudnn, compiled=compiled)
        if self.flops == before and not call.is_label and MULTIPLIES.match(call.name):
            raise Uncountable(f"the arithmetic of {call.name} is not known")

    def _allowed_share(self, call: Call) -> float:
        if not (places := ATTENTIONS.get(call.name.removeprefix("aten::"))):
            return 1
        (mask, is_causal), shapes = places, call.event.shapes()
        if mask is None or not shapes[mask]:
            causal = call.event.concrete_inputs()[is_causal]
            return causal_share(shapes[0][-2], shapes[1][-2]) if causal else 1
        if tuple(shapes[mask]) not in self._allowed_shares:
            self._mask_problem = (
                "its attention is given a mask that could not be read, as in compiled code; "
                "is_causal=True can always be counted"
            )
        return self._allowed_shares.get(tuple(shapes[mask]), 1)

    def _follow_scores(self, call: Call, *, compiled: bool) -> None:
        """Notices attention that is written out, as two batched products with a mask between."""
        if MASKS.match(call.name) and self._scores:
            shapes = call.event.shapes()
            self._scores_masked |= any(prod(it) == prod(self._scores) for it in shapes[:3])
        if call.name not in ("aten::bmm", "aten::baddbmm"):
            return
        adds = call.name == "aten::baddbmm"
        left, right = call.event.shapes()[adds : adds + 2]
        if left == self._scores and self._scores_masked:
            self._mask_problem = (
                "its attention is written out, so what its mask hides is not known; "
                "scaled_dot_product_attention can be counted"
            )
        # A compiler hides whatever lies between the products.
        self._scores, self._scores_masked = [*left[:-1], right[-1]], adds or compiled
