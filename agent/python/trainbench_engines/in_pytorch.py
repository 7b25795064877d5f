"""Stock uses modules, torch.optim and DistributedDataParallel. Tuned adds torch.compile."""

from __future__ import annotations

import contextlib
import datetime
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from trainbench._rank.events import Message
from trainbench_engines.engine import Engine, Tally
from trainbench_engines.inputs import Array, Batch
from trainbench_engines.job import Job
from trainbench_engines.pytorch_layers import BatchNorm
from trainbench_engines.pytorch_network import Network


def make_optimizer(it: Message, weights: list[nn.Parameter], tuned: bool) -> torch.optim.Optimizer:
    rate = it["learning_rate"]
    if it["algorithm"] == "sgd":
        return torch.optim.SGD(weights, rate, it["momentum"])
    if it["algorithm"] == "rms_prop":
        momentum = it["momentum"]
        return torch.optim.RMSprop(weights, rate, it["decay"], it["epsilon"], momentum=momentum)
    settings = {"lr": rate, "betas": (it["beta1"], it["beta2"]), "eps": it["epsilon"]}
    settings["fused"] = tuned or None  # False would also turn PyTorch's own choice off.
    if not it.get("weight_decay"):
        return torch.optim.Adam(weights, **settings)
    groups = [
        {"params": [weight for weight in weights if weight.ndim >= 2]},
        {"params": [weight for weight in weights if weight.ndim < 2], "weight_decay": 0},
    ]
    return torch.optim.AdamW(groups, weight_decay=it["weight_decay"], **settings)


def summed(tallies: list[Tally]) -> Tally:
    loss, correct = (None if it[0] is None else sum(it[1:], it[0]) for it in zip(*tallies))
    return loss, correct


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
        self._network = Network(job, self._device)
        self._network.allocate(self._device)
        self._weights = self._network.weights()
        self._optimizer = make_optimizer(job.model["optimizer"], self._weights, job.tuned)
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
        recurrent = any(isinstance(layer, nn.RNNBase) for layer in self._network.modules())
        if recurrent and (job.precision, job.device) == ("bf16", "cuda"):
            job.precision = "bf16+fp16"
            job.warn(
                "cuDNN computes recurrent layers in fp16 when asked for bf16, and without loss "
                "scaling; use --engine libtorch --precision fp16"
            )

    def optimisations(self) -> list[str]:
        job = self.job
        compiled = job.tuned and torch._dynamo.utils.counters["stats"]["unique_graphs"] > 0
        if job.tuned and not compiled:
            job.warn("torch.compile compiled nothing, so this tuned run's layers are as in stock")
        chunks = self._network.chunks_loss(math.ceil(self._full_share / job.accumulate))
        in_force = {
            "torch.compile": compiled,
            "fused optimiser": job.trains and self._optimizer.defaults.get("fused"),
            "loss in chunks": job.trains and chunks,
        }
        return [name for name, holds in in_force.items() if holds]

    def reset(self) -> None:
        self._optimizer.state.clear()
        with torch.no_grad():
            for weight, values in zip(self._weights, self.job.inputs.weights(self.job.network)):
                weight.copy_(torch.from_numpy(values))
        for layer in self._network.modules():
            if isinstance(layer, BatchNorm):
                layer.reset_running_stats()
        torch.manual_seed(self.job.seed + self.job.rank)

    def _micro_batches(self, *arrays: Array, training: bool) -> tuple[Any, list[Any]]:
        """Returns the form of the network that suits a share, and the share's micro-batches."""
        if self._network.training != training:
            self._network.train(training)
        samples = len(arrays[0])
        # Compiling again for an epoch's last batch, or for the test, would take too long.
        usual = samples == self._full_share and training == self.job.trains
        count = min(samples, self.job.accumulate)
        tensors = [torch.from_numpy(array).to(self._device) for array in arrays]
        parts = [tensors] if count == 1 else list(zip(*(it.tensor_split(count) for it in tensors)))
        self.job.mark("input")
        return self._compiled if usual else self._eager, parts

    def train(self, batches: list[Batch], targets: int) -> Tally:
        network, parts = self._micro_batches(*batches[0], training=True)
        tallies = []
        for part in parts:
            exchanges = self.job.exchanges and part is parts[-1]
            with contextlib.nullcontext() if exchanges else self._without_exchange():
                loss, correct = network(*part)
                self.job.mark("forward")
                (loss * (self.job.ranks / targets)).backward()  # The ranks' gradients are averaged.
            self.job.mark("backward")
            tallies.append((loss.detach(), correct))
        if clip_norm := self.job.model["optimizer"].get("clip_norm"):
            nn.utils.clip_grad_norm_(self._weights, clip_norm)
        self._optimizer.step()
        self._optimizer.zero_grad()
        return summed(tallies)

    def test(self, batches: list[Batch]) -> Tally:
        network, parts = self._micro_batches(*batches[0], training=False)
        with torch.no_grad():
            return summed([network(*part) for part in parts])

    def infer(self, batches: list[Batch]) -> None:
        network, parts = self._micro_batches(batches[0].inputs, training=False)
        with torch.no_grad():
            for part in parts:
                network(*part)

    def wait(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize()

    def weights(self) -> Iterator[Array]:
        return (weight.detach().cpu().numpy() for weight in self._weights)
