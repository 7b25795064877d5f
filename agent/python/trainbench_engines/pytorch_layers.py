"""A PyTorch module for each operator of common/model/model.h."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch
from torch import nn

from trainbench._rank.events import Message

# Tables of positions and masks are no buffers, which DistributedDataParallel would send at every
# step. Layers that need the same table share it.


@functools.cache
def sinusoid_table(steps: int, width: int, device: torch.device) -> torch.Tensor:
    columns = torch.arange(width, dtype=torch.float64, device="cpu")
    angles = torch.arange(steps, device="cpu").outer(10000 ** ((columns % 2 - columns) / width))
    return torch.where(columns % 2 == 0, angles.sin(), angles.cos()).to(device, torch.float32)


@functools.cache
def rotary_tables(
    steps: int, frequencies: tuple[float, ...], scale: float, device: torch.device
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the cosines and the sines, as [steps, 1, head size]."""
    angles = torch.arange(steps, device=device).outer(torch.tensor(frequencies * 2, device=device))
    return angles.cos()[:, None] * scale, angles.sin()[:, None] * scale


@functools.cache
def window_mask(steps: int, window: int, device: torch.device) -> torch.Tensor:
    return torch.ones(steps, steps, dtype=torch.bool, device=device).tril().triu(1 - window)


class Function(nn.Module):
    def __init__(self, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.function(*inputs)


class BatchNorm(nn.BatchNorm2d):
    """It also takes vectors, and a batch with one value in each channel and so no variance."""

    # While it is set, the running statistics stay as they are.
    recomputing = False

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        state = (self.running_mean, self.running_var, self.weight, self.bias)
        measures = self.training and x.numel() > x.shape[1]
        momentum = 0.0 if self.recomputing else self.momentum
        return nn.functional.batch_norm(x, *state, measures, momentum, self.eps)


class RmsNorm(nn.RMSNorm):
    """It normalises in fp32, and casts back before it multiplies by its weight."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed = nn.functional.rms_norm(x.float(), self.normalized_shape, eps=self.eps)
        return self.weight * normed.to(x.dtype)


class Recurrent(nn.Module):
    def __init__(self, op: Message, width: int) -> None:
        super().__init__()
        cell = {"tanh": nn.RNN, "lstm": nn.LSTM, "gru": nn.GRU}[op["cell"]]
        self.cells = cell(width, op["units"], op["layers"], batch_first=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # A CPU picks its kernel before autocast lowers the type.
        return self.cells(x.bfloat16() if torch.is_autocast_enabled(x.device.type) else x)[0]


class Positions(nn.Module):
    def __init__(self, shape: list[int]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(shape))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.weight[: x.shape[1]]


class ClassToken(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(1, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.weight.expand(len(x), 1, -1), x], 1)


class GatedDense(nn.Module):
    def __init__(self, op: Message, width: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width, op["units"], op["bias"])
        self.up = nn.Linear(width, op["units"], op["bias"])
        self.activation = make_activation(op)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.activation(self.gate(x)) * self.up(x)


class Attention(nn.Module):
    def __init__(self, op: Message, width: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.head_size = width // op["heads"]
        self.causal, self.dropout, self.scale = op["causal"], op["dropout"], op["scale"] or None

    def forward(self, x: torch.Tensor, memory: torch.Tensor | None = None) -> torch.Tensor:
        if memory is None:
            parts = self.qkv(x).chunk(3, -1)
        else:
            width, weight, bias = x.shape[-1], self.qkv.weight, self.qkv.bias
            queries = nn.functional.linear(x, weight[:width], bias[:width])
            others = nn.functional.linear(memory, weight[width:], bias[width:])
            parts = (queries, *others.chunk(2, -1))
        mixed = nn.functional.scaled_dot_product_attention(
            *(part.unflatten(-1, (-1, self.head_size)).transpose(1, 2) for part in parts),
            dropout_p=self.dropout if self.training else 0.0,
            is_causal=self.causal,
            scale=self.scale,
        )
        return self.out(mixed.transpose(1, 2).flatten(2))


class GroupedAttention(nn.Module):
    def __init__(self, op: Message, steps: int, width: int, device: torch.device) -> None:
        super().__init__()
        self.head_size, self.dropout = op["head_size"], op["dropout"]
        self.group = op["heads"] // op["key_heads"]
        queries, keys = op["heads"] * self.head_size, op["key_heads"] * self.head_size
        self.q = nn.Linear(width, queries, op["input_bias"])
        self.k = nn.Linear(width, keys, op["input_bias"])
        self.v = nn.Linear(width, keys, op["input_bias"])
        self.out = nn.Linear(queries, width, op["output_bias"])
        norm = RmsNorm if op["norm_epsilon"] else nn.Identity
        self.q_norm = norm(self.head_size, op["norm_epsilon"])
        self.k_norm = norm(self.head_size, op["norm_epsilon"])
        self.mask = window_mask(steps, op["window"], device) if op["window"] else None
        rates = tuple(map(float, op["frequencies"]))
        self.rotary = rotary_tables(steps, rates, op["rotary_scale"], device) if rates else None

    def _turn(self, x: torch.Tensor) -> torch.Tensor:
        if self.rotary is None:
            return x
        (cosines, sines), (first, second) = self.rotary, x.chunk(2, -1)
        return x * cosines + torch.cat([-second, first], -1) * sines

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (it(x).unflatten(-1, (-1, self.head_size)) for it in (self.q, self.k, self.v))
        q, k = self._turn(self.q_norm(q)), self._turn(self.k_norm(k))
        # A GPU's fused kernel for masks and for fp32 takes no groups, and the unfused one would
        # keep every score.
        if self.group > 1 and x.is_cuda and (self.mask is not None or v.dtype == torch.float32):
            k, v = k.repeat_interleave(self.group, 2), v.repeat_interleave(self.group, 2)
        mixed = nn.functional.scaled_dot_product_attention(
            *(part.transpose(1, 2) for part in (q, k, v)),
            attn_mask=self.mask,
            dropout_p=self.dropout if self.training else 0.0,
            is_causal=self.mask is None,
            enable_gqa=k.shape[2] < q.shape[2],
        )
        return self.out(mixed.transpose(1, 2).flatten(2))


def make_activation(op: Message) -> nn.Module:
    functions: dict[str, Callable[[], nn.Module]] = {
        "relu": nn.ReLU,
        "leaky_relu": lambda: nn.LeakyReLU(op.get("slope", 0)),
        "gelu": nn.GELU,
        "gelu_tanh": lambda: nn.GELU("tanh"),
        "silu": nn.SiLU,
        "tanh": nn.Tanh,
        "sigmoid": nn.Sigmoid,
    }
    return functions[op["function"]]()


def make_layer(op: Message, network: Message, device: torch.device) -> nn.Module:
    """Only constant tables go to `device`. Parameters are made on the default device."""
    given = network["operators"][op["inputs"][0]]["shape"]
    shape, step = op["shape"], op.get("step")

    def positions() -> nn.Module:
        if op["learned"]:
            return Positions(network["parameters"][op["parameters"][0]]["shape"])
        table = sinusoid_table(*shape, device)
        return Function(lambda x: x + table)

    makers: dict[str, Callable[[], nn.Module]] = {
        "dense": lambda: nn.Linear(given[-1], op["units"], op["bias"]),
        "gated_dense": lambda: GatedDense(op, given[-1]),
        "conv": lambda: nn.Conv2d(
            given[0], op["filters"], op["kernel"], op["stride"], op["pad"], bias=op["bias"]
        ),
        "max_pool": lambda: nn.MaxPool2d(op["kernel"], op["stride"], op["pad"]),
        "avg_pool": lambda: nn.AvgPool2d(op["kernel"], op["stride"]),
        "adaptive_avg_pool": lambda: nn.AdaptiveAvgPool2d(op["size"]),
        "batch_norm": lambda: BatchNorm(given[0], op["epsilon"], op["momentum"]),
        "layer_norm": lambda: nn.LayerNorm(given[-1], op["epsilon"]),
        "rms_norm": lambda: RmsNorm(given[-1], op["epsilon"]),
        "dropout": lambda: nn.Dropout(op["rate"]),
        "activation": lambda: make_activation(op),
        "embedding": lambda: nn.Embedding(
            op["vocabulary"], op["width"], op["padding"] if op["padding"] >= 0 else None
        ),
        "positions": positions,
        "class_token": lambda: ClassToken(given[-1]),
        "recurrent": lambda: Recurrent(op, given[-1]),
        "attention": lambda: Attention(op, given[-1]),
        "grouped_attention": lambda: GroupedAttention(op, given[0], given[1], device),
        "add": lambda: Function(torch.add),
        "concatenate": lambda: Function(lambda *parts: torch.cat(parts, 1)),
        "reshape": lambda: Function(lambda x: x.reshape(-1, *shape)),
        "transpose": lambda: Function(lambda x: x.transpose(1, 2)),
        "select": lambda: Function(lambda x: x[:, step]),
    }
    return makers[op["type"]]()


def parameter_places(layer: nn.Module) -> list[tuple[nn.Module, str]]:
    """Returns the module and attribute of each of the operator's parameters, in its order."""
    places = [
        (module, name)
        for module in layer.modules()
        for name, _ in module.named_parameters(recurse=False)
    ]
    if isinstance(layer, GroupedAttention):  # Its matrices come first, then biases, then norms.
        places.sort(key=lambda place: (isinstance(place[0], RmsNorm), place[1] == "bias"))
    return places
