"""A lowered model as one PyTorch module, with a child for each of its blocks."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from trainbench._rank.events import Message
from trainbench_engines import pytorch_loss
from trainbench_engines.inputs import UNSCORED
from trainbench_engines.job import Job
from trainbench_engines.pytorch_layers import BatchNorm, make_layer, parameter_places


class Node(NamedTuple):
    """A value is known by the index of the operator that yields it."""

    module: nn.Module
    inputs: list[int]
    output: int


class Graph(nn.Module):
    """Runs its nodes in order on the values `given`, and yields the last node's. It numbers its
    values from 0, so that alike graphs are the same to the compiler."""

    def __init__(self, nodes: list[Node], given: list[int]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(node.module for node in nodes)
        self.given = given
        own = {index: at for at, index in enumerate([*given, *(node.output for node in nodes)])}
        last_reader = {index: node.output for node in nodes for index in node.inputs}
        self.links = [
            (
                [own[index] for index in inputs],
                own[made],
                sorted({own[index] for index in inputs if last_reader[index] == made}),
            )
            for _, inputs, made in nodes
        ]

    def forward(self, *given: torch.Tensor) -> torch.Tensor:
        values = dict(enumerate(given))
        for layer, (inputs, made, spent) in zip(self.layers, self.links):
            values[made] = layer(*[values[index] for index in inputs])
            for index in spent:
                del values[index]
        return values[len(given) + len(self.links) - 1]


class Block(Graph):
    """The operators that have one number in Operator::block."""

    def __init__(self, nodes: list[Node], recomputes: bool) -> None:
        read = {index for node in nodes for index in node.inputs}
        super().__init__(nodes, sorted(read - {node.output for node in nodes}))
        self.recomputes = recomputes

    def forward(self, *given: torch.Tensor) -> torch.Tensor:
        if not (self.recomputes and self.training):
            return self._compute(*given)
        if torch.compiler.is_compiling():  # The compiler never repeats an update of statistics.
            return checkpoint(self._compute, *given, use_reentrant=False)
        return checkpoint(
            self._compute,
            *given,
            use_reentrant=False,
            context_fn=lambda: (contextlib.nullcontext(), self._recomputing()),
        )

    def _compute(self, *given: torch.Tensor) -> torch.Tensor:
        return Graph.forward(self, *given)

    @contextlib.contextmanager
    def _recomputing(self) -> Iterator[None]:
        norms = [layer for layer in self.layers if isinstance(layer, BatchNorm)]
        for norm in norms:
            norm.recomputing = True
        try:
            yield
        finally:
            for norm in norms:
                norm.recomputing = False


def in_blocks(nodes: list[Node], operators: list[Message], recomputes: bool) -> Iterator[Node]:
    for number, group in itertools.groupby(nodes, lambda node: operators[node.output]["block"]):
        if number == 0:
            yield from group
        else:
            members = list(group)
            block = Block(members, recomputes)
            yield Node(block, block.given, members[-1].output)


class Network(nn.Module):
    """Yields the tally of a batch, or without labels the output. Its parameters have no memory
    until `allocate`, and no values after it."""

    def __init__(self, job: Job, device: torch.device) -> None:
        super().__init__()
        operators = job.network["operators"]
        self.job = job
        self.data = job.model["data"]
        self.low = job.precision == "bf16"
        # A tied parameter has several places.
        self.places: list[list[tuple[nn.Module, str]]] = [[] for _ in job.network["parameters"]]
        nodes, inputs = [], []
        for at, op in enumerate(operators):
            if op["type"] == "input":
                inputs.append(at)
                continue
            with torch.device("meta"):
                layer = make_layer(op, job.network, device)
            for index, place in zip(op["parameters"], parameter_places(layer)):
                self.places[index].append(place)
            nodes.append(Node(layer, op["inputs"], at))
        self.operators = {node.output: node.module for node in nodes}
        self.reads_source = [operators[at]["source"] for at in inputs]
        # A language model's last layer stands apart, so that it can be computed with the loss.
        last = operators[-1]
        has_head = job.model["objective"] == "next_token" and last["type"] == "dense"
        head = nodes.pop().module if has_head and not last["block"] else None
        self.body = Graph(list(in_blocks(nodes, operators, job.recomputes)), inputs)
        self.head = head
        # It is set if the network is compiled in parts, of which the loss is to be one.
        self.compiles_loss = False

    def blocks(self) -> list[Block]:
        return [layer for layer in self.body.layers if isinstance(layer, Block)]

    def allocate(self, device: torch.device) -> None:
        self.to_empty(device=device)
        self.tie()

    def tie(self) -> None:
        for first, *others in self.places:
            for module, name in others:
                setattr(module, name, getattr(*first))

    def weights(self) -> list[nn.Parameter]:
        """Returns them in the model's order."""
        return [getattr(*places[0]) for places in self.places]

    def chunks_loss(self, samples: int) -> bool:
        if not self.job.tuned or self.head is None:
            return False
        logits = samples * self.data["shape"][0] * self.head.out_features
        return logits > pytorch_loss.MOST_WHOLE_LOGITS

    def forward(self, x: torch.Tensor, labels: torch.Tensor | None = None) -> Any:
        if x.dtype == torch.uint8:
            x = x.permute(0, 3, 1, 2).contiguous() / 255
            x = ((x - self.data["mean"]) / self.data["deviation"]).reshape(-1, *self.data["shape"])
        if self.data["source_tokens"]:
            steps = self.data["shape"][0]
            given = [x[:, steps:] if source else x[:, :steps] for source in self.reads_source]
        else:
            given = [x.bfloat16() if self.low and x.is_floating_point() else x]
        if not self.job.tuned:  # A mark would split the compiled graph.
            self.job.mark("input")
        chunks = labels is not None and self.chunks_loss(len(x))
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.low):
            output = self.body(*given)
            if self.head is not None and not chunks:
                output = self.head(output)
        if labels is None:
            return output
        if chunks:
            output = output.bfloat16() if self.low else output
            compiled = self.compiles_loss or torch.compiler.is_compiling()
            return pytorch_loss.in_chunks(output, self.head, labels, compiled)
        if self.job.has_accuracy:
            return pytorch_loss.tally(output.flatten(0, -2), labels.flatten())
        errors = (output.float() - x).square().flatten(1).sum(1)
        return (errors * (labels != UNSCORED)).sum(), None
