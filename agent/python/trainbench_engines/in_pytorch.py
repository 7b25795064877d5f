"""Stock uses modules, torch.optim, and DistributedDataParallel or FSDP2. Tuned adds
torch.compile."""

from __future__ import annotations

import contextlib
import datetime
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from trainbench_engines.engine import Engine, Tally
from trainbench_engines.inputs import UNSCORED, Array, Batch
from trainbench_engines.job import Job
from trainbench_engines.pytorch_layers import BatchNorm
from trainbench_engines.pytorch_network import Network
from trainbench_engines.pytorch_optimizer import make_optimizer, state_bytes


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
            # A launcher may show each rank only its own GPU.
            gpus = torch.cuda.device_count()
            self._device = torch.device("cuda", job.rank % job.ranks_per_node if gpus > 1 else 0)
            torch.cuda.set_device(self._device)
            job.resolve_precision(torch.cuda.get_device_capability()[0])
            torch.backends.cudnn.allow_tf32 = job.precision != "ieee"
            torch.backends.cuda.matmul.allow_tf32 = job.precision == "tf32"
        else:
            job.resolve_precision(None)
        torch.set_num_threads(job.threads)
        if job.exchanges:
            backend = "nccl" if job.device == "cuda" else "gloo"
            timeout = datetime.timedelta(seconds=job.timeout_s)
            torch.distributed.init_process_group(backend, timeout=timeout)
        self._network = Network(job, self._device)
        self._sharding = None
        if job.sharded:
            from trainbench_engines.pytorch_sharding import Sharding  # It is slow to import.

            self._sharding = Sharding(job, self._network, self._device)
        self._network.allocate(self._device)
        self._weights = self._network.weights()
        self._optimizer = make_optimizer(job.model["optimizer"], self._weights, job.tuned)
        self.reset()
        self._eager: Any = self._network
        self._without_exchange: Any = contextlib.nullcontext
        if job.exchanges and not job.sharded:
            self._eager = nn.parallel.DistributedDataParallel(self._network)
            self._without_exchange = self._eager.no_sync
        self._compiled = self._eager
        if job.tuned and not job.sharded:
            self._compiled = torch.compile(self._eager, dynamic=False)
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
            for index, weight in enumerate(self._weights):
                values = torch.from_numpy(self.job.inputs.ask(f"weights {index}"))
                if self._sharding:
                    values = self._sharding.own_part(index, weight, values)
                weight.copy_(values)
                del values  # It would otherwise lie beside the next.
        for layer in self._network.modules():
            if isinstance(layer, BatchNorm):
                layer.reset_running_stats()
        # Ranks that read the same samples must drop the same values.
        torch.manual_seed(self.job.seed + self.job.data_rank)

    @contextlib.contextmanager
    def _micro_batches(self, *arrays: Array, training: bool) -> Iterator[tuple[Any, list[Any]]]:
        """Yields the form of the network that suits a share, and the share's micro-batches."""
        if self._network.training != training:
            self._network.train(training)
        samples = len(arrays[0])
        # Compiling again for an epoch's last batch, or for the test, would take too long.
        usual = samples == self._full_share and training == self.job.trains
        count = min(samples, self.job.accumulate)
        if self._sharding:  # Each micro-batch needs all ranks, so none may have fewer.
            count = min(self.job.largest_share, self.job.accumulate)
            if samples < count:
                arrays = tuple(np.concatenate([array, array[:1]]) for array in arrays)
                arrays[1][-1] = UNSCORED
        tensors = [torch.from_numpy(array).to(self._device) for array in arrays]
        parts = [tensors] if count == 1 else list(zip(*(it.tensor_split(count) for it in tensors)))
        self.job.mark("input")
        with contextlib.ExitStack() as stack:
            if self._sharding and self.job.tuned and not usual:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            yield self._compiled if usual else self._eager, parts

    def _add_gradients(self, network: Any, part: Any, targets: int, last: bool) -> Tally:
        if self._sharding:
            self._sharding.start_micro_batch(last)
        with contextlib.nullcontext() if self.job.exchanges and last else self._without_exchange():
            loss, correct = network(*part)
            self.job.mark("forward")
            (loss * (self.job.data_ranks / targets)).backward()  # The gradients are averaged.
        self.job.mark("backward")
        return loss.detach(), correct

    def train(self, batches: list[Batch], targets: int) -> Tally:
        with self._micro_batches(*batches[0], training=True) as (network, parts):
            tallies = [self._add_gradients(network, it, targets, it is parts[-1]) for it in parts]
        if self._sharding:
            self._sharding.finish_gradients(self._weights)
        if clip_norm := self.job.model["optimizer"].get("clip_norm"):
            clip = self._sharding.clip if self._sharding else nn.utils.clip_grad_norm_
            clip(self._weights, clip_norm)
        self._optimizer.step()
        if self.state_bytes is None:
            self.state_bytes = state_bytes(self._optimizer)
        self._optimizer.zero_grad()
        return summed(tallies)

    def test(self, batches: list[Batch]) -> Tally:
        with self._micro_batches(*batches[0], training=False) as (network, parts), torch.no_grad():
            tally = summed([network(*part) for part in parts])
        if self._sharding:
            self._sharding.reshard()
        return tally

    def infer(self, batches: list[Batch]) -> None:
        inputs = batches[0].inputs
        with self._micro_batches(inputs, training=False) as (network, parts), torch.no_grad():
            for part in parts:
                network(*part)

    def seconds_blocked(self, steps: Callable[[], object]) -> float | None:
        from trainbench._explain.exchange import Exchange

        with contextlib.ExitStack() as undo:
            exchange = Exchange(
                undo, [self._network], self._weights, on_gpu=self.job.device != "cpu"
            )
            exchange.time_dtensors(undo)
            undo.callback(setattr, self.job, "mark", self.job.mark)
            self.job.mark = lambda done: exchange.end_phase("backward" if done == "forward" else "")
            steps()
            self.wait()
            seen = exchange.seen_dtensors if self.job.tensor_parallel > 1 else exchange.seen
            return exchange.take_seconds() if seen else None

    def wait(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize()

    def weights(self) -> Iterator[Array]:
        for index, weight in enumerate(self._weights):
            values = weight.detach()
            if self._sharding:
                values = self._sharding.gathered(index, values)
            yield values.cpu().numpy()
