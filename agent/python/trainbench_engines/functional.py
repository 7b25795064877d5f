"""The model and its optimizer as pure functions, which TensorFlow and JAX share.

Keras's layers would be another model: its recurrent ones have one bias where the catalog has two,
and its optimizers put epsilon elsewhere. Images have their channels last, as both prefer."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from trainbench._rank.events import Message
from trainbench_engines.inputs import UNSCORED, Array, Batch
from trainbench_engines.job import Job
from trainbench_engines.primitives import Carry, Primitives

CHANNELS_FIRST, CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


class State(NamedTuple):
    weights: list[Array]
    # What the optimizer keeps for each weight.
    slots: list[list[Array]]
    # The running mean and variance of each batch norm, by its name.
    statistics: dict[str, list[Array]]
    steps: Array


def initial_state(job: Job) -> State:
    weights = [
        values.transpose(2, 3, 1, 0) if values.ndim == 4 else values
        for values in job.inputs.weights(job.network)
    ]
    optimizer = job.model["optimizer"]
    count = {"sgd": 0, "rms_prop": 1}.get(optimizer["algorithm"], 2)
    count += optimizer["algorithm"] != "adam" and optimizer["momentum"] > 0
    slots = [[np.zeros_like(weight) for _ in range(count * job.trains)] for weight in weights]
    statistics = {
        op["name"]: [np.full(op["shape"][0], start, np.float32) for start in (0, 1)]
        for op in job.network["operators"]
        if op["type"] == "batch_norm"
    }
    return State(weights, slots, statistics, np.int32(0))


def in_model_layout(weights: Sequence[Array]) -> list[Array]:
    return [w.transpose(3, 2, 0, 1) if w.ndim == 4 else w for w in map(np.asarray, weights)]


class Forward:
    """One forward pass. Afterwards `statistics` holds the new running statistics."""

    def __init__(self, xp: Primitives, job: Job, state: State, *, training: bool) -> None:
        self.statistics = dict(state.statistics)
        self._xp = xp
        self._job = job
        self._state = state
        self._training = training
        self._type = "bfloat16" if job.precision == "bf16" else "float32"
        self._draws: Any = None

    def output(self, inputs: Array, rank: Array = 0) -> tuple[Array, Array]:
        """Returns the output, and the input as the network read it."""
        xp, data, operators = self._xp, self._job.model["data"], self._job.network["operators"]
        first_draw = (self._state.steps * self._job.ranks + rank) * len(operators)
        self._draws = (first_draw + index for index in itertools.count())
        if data["kind"] == "images":
            inputs = (xp.cast(inputs, "float32") / 255 - data["mean"]) / data["deviation"]
            if len(data["shape"]) != 3:
                inputs = xp.reshape(self._plain(inputs), [-1, *data["shape"]])
        else:
            inputs = self._stored(inputs)
        values = [inputs if data["kind"].endswith("tokens") else xp.cast(inputs, self._type)]
        self._job.mark("input")
        last_reader = {index: op["name"] for op in operators for index in op["inputs"]}
        for op in operators[1:]:
            given = [values[index] for index in op["inputs"]]
            for index in op["inputs"]:
                if last_reader[index] == op["name"]:
                    values[index] = None
            weights = [self._state.weights[index] for index in op["parameters"]]
            if not op["type"].endswith("_norm"):
                weights = [xp.cast(weight, self._type) for weight in weights]
            values.append(getattr(self, f"_{op['type']}")(op, *given, *weights))
        return xp.cast(values[-1], "float32"), inputs

    def tally(self, batch: Batch, rank: Array = 0) -> tuple[Array, Array]:
        xp = self._xp
        output, inputs = self.output(batch.inputs, rank)
        scored = xp.cast(batch.labels != UNSCORED, "float32")
        if not self._job.has_accuracy:
            errors = xp.sum((output - inputs) ** 2, tuple(range(1, len(output.shape))))
            return xp.sum(errors * scored), xp.zeros((), "float32")
        losses = xp.cross_entropy(output, xp.maximum(batch.labels, 0))
        right = xp.cast(xp.argmax(output, -1), "int32") == xp.cast(batch.labels, "int32")
        return xp.sum(losses * scored), xp.sum(xp.cast(right, "float32"))

    def _plain(self, x: Array) -> Array:
        """Returns `x` in the model's own order of dimensions."""
        return self._xp.transpose(x, CHANNELS_FIRST) if len(x.shape) == 4 else x

    def _stored(self, x: Array) -> Array:
        return self._xp.transpose(x, CHANNELS_LAST) if len(x.shape) == 4 else x

    def _dense(self, op: Message, x: Array, weight: Array, bias: Array = None) -> Array:
        y = self._xp.linear(x, weight)
        return y if bias is None else y + bias

    def _conv(self, op: Message, x: Array, weight: Array, bias: Array = None) -> Array:
        y = self._xp.conv(x, weight, op["stride"], op["pad"])
        return y if bias is None else y + bias

    def _max_pool(self, op: Message, x: Array) -> Array:
        return self._xp.max_pool(x, op["kernel"], op["stride"], op["pad"])

    def _avg_pool(self, op: Message, x: Array) -> Array:
        return self._xp.avg_pool(x, op["kernel"], op["stride"])

    def _adaptive_avg_pool(self, op: Message, x: Array) -> Array:
        size, (_, height, width, channels) = op["size"], x.shape
        cells = self._xp.reshape(x, [-1, size, height // size, size, width // size, channels])
        return self._xp.mean(cells, (2, 4))

    def _moments(self, x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
        mean = self._xp.mean(x, axes, keepdims=True)
        centred = x - mean
        return mean, self._xp.mean(centred * centred, axes, keepdims=True)

    def _batch_norm(self, op: Message, x: Array, weight: Array, bias: Array) -> Array:
        xp, rate = self._xp, op["momentum"]
        x = xp.cast(x, "float32")
        mean, variance = before = self.statistics[op["name"]]
        count = int(np.prod(x.shape[:-1]))
        if self._training and count > 1:
            moments = self._moments(x, tuple(range(len(x.shape) - 1)))
            mean, variance = (xp.reshape(moment, [-1]) for moment in moments)
            self.statistics[op["name"]] = [
                (1 - rate) * before[0] + rate * mean,
                (1 - rate) * before[1] + rate * count / (count - 1) * variance,
            ]
        scale = weight / xp.sqrt(variance + op["epsilon"])
        return xp.cast(x * scale + (bias - mean * scale), self._type)

    def _layer_norm(self, op: Message, x: Array, weight: Array, bias: Array) -> Array:
        x = self._xp.cast(x, "float32")
        mean, variance = self._moments(x, (-1,))
        y = (x - mean) / self._xp.sqrt(variance + op["epsilon"]) * weight + bias
        return self._xp.cast(y, self._type)

    def _dropout(self, op: Message, x: Array) -> Array:
        return self._xp.dropout(x, op["rate"], next(self._draws)) if self._training else x

    def _activation(self, op: Message, x: Array) -> Array:
        slope = [op["slope"]] if op["function"] == "leaky_relu" else []
        return self._xp.activations[op["function"]](x, *slope)

    def _embedding(self, op: Message, tokens: Array, table: Array) -> Array:
        xp, rows = self._xp, self._xp.embed(table, tokens)
        if op["padding"] < 0:
            return rows
        return xp.where((tokens == op["padding"])[..., None], xp.stop_gradient(rows), rows)

    def _recurrent(self, op: Message, x: Array, *weights: Array) -> Array:
        xp = self._xp
        start = (xp.zeros((x.shape[0], op["units"]), self._type),) * (1 + (op["cell"] == "lstm"))
        x = xp.transpose(x, (1, 0, 2))
        for first in range(0, len(weights), 4):
            from_input, from_state, input_bias, state_bias = weights[first : first + 4]
            step = self._cell(op["cell"], from_state, state_bias)
            projected = xp.linear(x, from_input) + input_bias
            if self._job.tuned:
                x = xp.scan(step, start, projected)
            else:
                carries = itertools.accumulate(xp.unstack(projected), step, initial=start)
                x = xp.stack([carry[0] for carry in carries][1:])
        return xp.transpose(x, (1, 0, 2))

    def _cell(self, kind: str, weight: Array, bias: Array) -> Callable[[Carry, Array], Carry]:
        xp = self._xp
        tanh, sigmoid = xp.activations["tanh"], xp.activations["sigmoid"]

        def step(carry: Carry, given: Array) -> Carry:
            own = xp.linear(carry[0], weight) + bias
            if kind == "tanh":
                return (tanh(given + own),)
            if kind == "lstm":
                let_in, keep, candidate, let_out = xp.split(given + own, 4, -1)
                memory = sigmoid(keep) * carry[1] + sigmoid(let_in) * tanh(candidate)
                return sigmoid(let_out) * tanh(memory), memory
            a, b = xp.split(given, 3, -1), xp.split(own, 3, -1)
            candidate = tanh(a[2] + sigmoid(a[0] + b[0]) * b[2])
            return (candidate + sigmoid(a[1] + b[1]) * (carry[0] - candidate),)

        return step

    def _add(self, op: Message, a: Array, b: Array) -> Array:
        return a + b

    def _concatenate(self, op: Message, *parts: Array) -> Array:
        return self._xp.concatenate(parts, -1 if len(op["shape"]) == 3 else 1)

    def _reshape(self, op: Message, x: Array) -> Array:
        return self._stored(self._xp.reshape(self._plain(x), [-1, *op["shape"]]))

    def _transpose(self, op: Message, x: Array) -> Array:
        return self._xp.transpose(x, (0, 2, 1))

    def _select(self, op: Message, x: Array) -> Array:
        return x[:, op["step"]]


def descend(xp: Primitives, job: Job, state: State, gradients: Sequence[Array]) -> State:
    """Takes one step of torch.optim's SGD, Adam or RMSprop."""
    it, steps = job.model["optimizer"], state.steps + 1
    rate = it["learning_rate"]
    if it["algorithm"] == "adam":
        count = xp.cast(steps, "float32")
        rate = rate / (1 - it["beta1"] ** count)
        correction = xp.sqrt(1 - it["beta2"] ** count)
    weights, slots = [], []
    for index, gradient in enumerate(gradients):
        kept, direction = list(state.slots[index]), gradient
        if it["algorithm"] == "adam":
            kept[0] = it["beta1"] * kept[0] + (1 - it["beta1"]) * gradient
            kept[1] = it["beta2"] * kept[1] + (1 - it["beta2"]) * gradient * gradient
            direction = kept[0] / (xp.sqrt(kept[1]) / correction + it["epsilon"])
        else:
            if it["algorithm"] == "rms_prop":
                kept[0] = it["decay"] * kept[0] + (1 - it["decay"]) * gradient * gradient
                direction = gradient / (xp.sqrt(kept[0]) + it["epsilon"])
            if it["momentum"] > 0:
                direction = kept[-1] = it["momentum"] * kept[-1] + direction
        weights.append(state.weights[index] - rate * direction)
        slots.append(kept)
    return State(weights, slots, state.statistics, steps)
