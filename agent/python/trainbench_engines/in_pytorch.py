"""Stock uses modules, torch.optim and DistributedDataParallel. Tuned adds torch.compile."""

from __future__ import annotations

import contextlib
import datetime
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from trainbench._rank.events import Message
from trainbench_engines.engine import Engine, Tally
from trainbench_engines.inputs import UNSCORED, Array, Batch
from trainbench_engines.job import Job


class Function(nn.Module):
    def __init__(self, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.function(*inputs)


class BatchNorm(nn.BatchNorm2d):
    """It also takes vectors, and a batch with one value in each channel and so no variance."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        state = (self.running_mean, self.running_var, self.weight, self.bias)
        measures = self.training and x.numel() > x.shape[1]
        return nn.functional.batch_norm(x, *state, measures, self.momentum, self.eps)


def make_layer(op: Message, given: list[int]) -> nn.Module:
    """`given` is the shape of its first input."""
    cells = {"tanh": nn.RNN, "lstm": nn.LSTM, "gru": nn.GRU}
    functions = {"relu": nn.ReLU, "gelu": nn.GELU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}
    functions["leaky_relu"] = lambda: nn.LeakyReLU(op["slope"])
    shape, step = op["shape"], op.get("step")
    makers: dict[str, Callable[[], nn.Module]] = {
        "dense": lambda: nn.Linear(given[-1], op["units"], op["bias"]),
        "conv": lambda: nn.Conv2d(
            given[0], op["filters"], op["kernel"], op["stride"], op["pad"], bias=op["bias"]
        ),
        "max_pool": lambda: nn.MaxPool2d(op["kernel"], op["stride"], op["pad"]),
        "avg_pool": lambda: nn.AvgPool2d(op["kernel"], op["stride"]),
        "adaptive_avg_pool": lambda: nn.AdaptiveAvgPool2d(op["size"]),
        "batch_norm": lambda: BatchNorm(given[0], op["epsilon"], op["momentum"]),
        "layer_norm": lambda: nn.LayerNorm(given[-1], op["epsilon"]),
        "dropout": lambda: nn.Dropout(op["rate"]),
        "activation": lambda: functions[op["function"]](),
        "embedding": lambda: nn.Embedding(op["vocabulary"], op["width"]),
        "recurrent": lambda: cells[op["cell"]](
            given[-1], op["units"], op["layers"], batch_first=True
        ),
        "add": lambda: Function(torch.add),
        "concatenate": lambda: Function(lambda *parts: torch.cat(parts, 1)),
        "reshape": lambda: Function(lambda x: x.reshape(-1, *shape)),
        "transpose": lambda: Function(lambda x: x.transpose(1, 2)),
        "select": lambda: Function(lambda x: x[:, step]),
    }
    return makers[op["type"]]()


class Network(nn.Module):
    """Yields the tally of a batch, or without labels the output."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        operators = job.network["operators"]
        self.job = job
        self.data = job.model["data"]
        self.low = job.precision == "bf16"
        self.inputs = [op["inputs"] for op in operators[1:]]
        last_reader = {index: at for at, inputs in enumerate(self.inputs) for index in inputs}
        self.spent = [
            [index for index in set(inputs) if last_reader[index] == at]
            for at, inputs in enumerate(self.inputs)
        ]
        self.layers = nn.ModuleList()
        # This gives the layer and name of each of the model's parameters.
        self.places: dict[int, tuple[int, str]] = {}
        for op in operators[1:]:
            layer = make_layer(op, operators[op["inputs"][0]]["shape"])
            for at, (name, _) in enumerate(list(layer.named_parameters())):
                index = op["parameters"][at]
                if index in self.places:
                    setattr(layer, name, self.weight(index))  # The weight is tied.
                self.places.setdefault(index, (len(self.layers), name))
            self.layers.append(layer)

    def weight(self, index: int) -> nn.Parameter:
        layer, name = self.places[index]
        return getattr(self.layers[layer], name)

    def forward(self, x: torch.Tensor, labels: torch.Tensor | None = None) -> Any:
        if x.dtype == torch.uint8:
            x = x.permute(0, 3, 1, 2).contiguous() / 255
            x = ((x - self.data["mean"]) / self.data["deviation"]).reshape(-1, *self.data["shape"])
        values: list[Any] = [x.bfloat16() if self.low and x.is_floating_point() else x]
        if not self.job.tuned:  # A mark would split the compiled graph.
            self.job.mark("input")
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.low):
            for at, layer in enumerate(self.layers):
                inputs = [values[index] for index in self.inputs[at]]
                for index in self.spent[at]:
                    values[index] = None
                if isinstance(layer, nn.RNNBase):
                    # A CPU picks its kernel before autocast lowers the type.
                    values.append(layer(inputs[0].bfloat16() if self.low else inputs[0])[0])
                else:
                    values.append(layer(*inputs))
        output = values[-1].float()
        if labels is None:
            return output
        if not self.job.has_accuracy:
            errors = (output - x).square().flatten(1).sum(1)
            return (errors * (labels != UNSCORED)).sum(), None
        output, labels = output.flatten(0, -2), labels.flatten()
        loss = nn.functional.cross_entropy(output, labels, reduction="sum", ignore_index=UNSCORED)
        return loss, (output.argmax(1) == labels).sum()


def make_optimizer(it: Message, weights: Any) -> torch.optim.Optimizer:
    rate = it["learning_rate"]
    if it["algorithm"] == "sgd":
        return torch.optim.SGD(weights, rate, it["momentum"])
    if it["algorithm"] == "adam":
        return torch.optim.Adam(weights, rate, (it["beta1"], it["beta2"]), it["epsilon"])
    return torch.optim.RMSprop(weights, rate, it["decay"], it["epsilon"], momentum=it["momentum"])


class FrameworkEngine(Engine):
    def __init__(self, job: Job) -> None:
        super().__init__(job, f"PyTorch {torch.__version__}", [job.rank])
        self._device = torch.device("cpu")
        if job.device == "cuda":
            if not torch.cuda.is_available():
                raise self.unusable_device()
            self._device = torch.device("cuda", job.rank % job.ranks_per_node)
            torch.cuda.set_device(self._device)
            job.resolve_precision(torch.cuda.get_device_capability()[0])
            torch.backends.cudnn.allow_tf32 = job.precision != "ieee"
            torch.backends.cuda.matmul.allow_tf32 = job.precision == "tf32"
        else:
            job.resolve_precision(None)
        torch.set_num_threads(job.threads)
        self._network = Network(job).to(self._device)
        self._optimizer = make_optimizer(job.model["optimizer"], self._network.parameters())
        self.reset()
        self._eager: Any = self._network
        self._without_exchange: Any = contextlib.nullcontext
        if job.exchanges:
            backend = "nccl" if job.device == "cuda" else "gloo"
            timeout = datetime.timedelta(seconds=job.timeout_s)
            torch.distributed.init_process_group(backend, timeout=timeout)
            self._eager = nn.parallel.DistributedDataParallel(self._network)
            self._without_exchange = self._eager.no_sync
        self._compiled = torch.compile(self._eager, dynamic=False) if job.tuned else self._eager
        self._full_share = job.inputs.train.share(0, job.rank).samples
        recurrent = any(isinstance(layer, nn.RNNBase) for layer in self._network.layers)
        if recurrent and (job.precision, job.device) == ("bf16", "cuda"):
            job.precision = "bf16+fp16"
            job.warn(
                "cuDNN computes recurrent layers in fp16 when asked for bf16, and without loss "
                "scaling; use --engine libtorch --precision fp16"
            )

    def optimisations(self) -> list[str]:
        compiled = self.job.tuned and torch._dynamo.utils.counters["stats"]["unique_graphs"] > 0
        if self.job.tuned and not compiled:
            self.job.warn("torch.compile compiled nothing, so this tuned run is as stock")
        return ["torch.compile"] if compiled else []

    def reset(self) -> None:
        with torch.no_grad():
            for index, values in enumerate(self.job.inputs.weights(self.job.network)):
                self._network.weight(index).copy_(torch.from_numpy(values))
        for layer in self._network.layers:
            if isinstance(layer, BatchNorm):
                layer.reset_running_stats()
        self._optimizer.state.clear()
        torch.manual_seed(self.job.seed + self.job.rank)

    def _forward(self, *arrays: Array, training: bool) -> Any:
        if self._network.training != training:
            self._network.train(training)
        # Compiling again for an epoch's last batch, or for the test, would take too long.
        usual = len(arrays[0]) == self._full_share and training == self.job.trains
        tensors = [torch.from_numpy(array).to(self._device) for array in arrays]
        self.job.mark("input")
        return (self._compiled if usual else self._eager)(*tensors)

    def train(self, batches: list[Batch], targets: int) -> Tally:
        with contextlib.nullcontext() if self.job.exchanges else self._without_exchange():
            loss, correct = self._forward(*batches[0], training=True)
            self.job.mark("forward")
            (loss * (self.job.ranks / targets)).backward()  # The ranks' gradients are averaged.
        self.job.mark("backward")
        self._optimizer.step()
        self._optimizer.zero_grad()
        return loss.detach(), correct

    def test(self, batches: list[Batch]) -> Tally:
        with torch.no_grad():
            return self._forward(*batches[0], training=False)

    def infer(self, batches: list[Batch]) -> None:
        with torch.no_grad():
            self._forward(batches[0].inputs, training=False)

    def wait(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize()

    def weights(self) -> list[Array]:
        network = self._network
        return [network.weight(index).detach().cpu().numpy() for index in sorted(network.places)]
