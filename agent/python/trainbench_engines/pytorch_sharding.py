"""Lays a network out over the ranks, with PyTorch's FSDP2 and DTensor."""

from __future__ import annotations

import ctypes
import datetime
from typing import Any

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Replicate, distribute_tensor, parallel

from trainbench_engines.job import Job
from trainbench_engines.pytorch_layers import Attention, GatedDense, GroupedAttention, RmsNorm
from trainbench_engines.pytorch_network import Network
from trainbench_engines.pytorch_optimizer import by_mesh

# These are the values of model::Split.
COLUMNS, ROWS, HEADS = 1, 2, 3
M_MMAP_THRESHOLD, LEAST_MAPPED_BYTES = -3, 1 << 19


def split_layer(layer: nn.Module, split: int, mesh: Any) -> None:
    plan: Any
    if isinstance(layer, (GatedDense, GroupedAttention)):
        # The projections then add up their input's gradient before one all-reduce, and not after.
        style = parallel.PrepareModuleInput(
            input_layouts=Replicate(), desired_input_layouts=Replicate()
        )
        parallel.parallelize_module(layer, mesh, style)
    if isinstance(layer, GatedDense):
        plan = {name: parallel.ColwiseParallel() for name in ("gate", "up")}
    elif isinstance(layer, GroupedAttention):
        plan = {name: parallel.ColwiseParallel() for name in "qkv"}
        if isinstance(layer.q_norm, RmsNorm):  # All heads share these weights.
            for name in ("q_norm", "k_norm"):
                plan[name] = parallel.SequenceParallel(sequence_dim=2, use_local_output=True)
    elif isinstance(layer, Attention):
        plan = {"qkv": parallel.ColwiseParallel()}
    else:
        plan = parallel.ColwiseParallel() if split == COLUMNS else parallel.RowwiseParallel()
    if split == HEADS:
        plan["out"] = parallel.RowwiseParallel()
    parallel.parallelize_module(layer, mesh, plan, src_data_rank=None)


def swap_groups(rows: torch.Tensor, outer: int, inner: int) -> torch.Tensor:
    return rows.unflatten(0, (outer, inner, -1)).transpose(0, 1).flatten(0, 2)


@torch.library.impl("_c10d_functional::all_gather_into_tensor", "CPU")
def _gather_without_coalescing(own: torch.Tensor, ranks: int, name: Any) -> torch.Tensor:
    """DTensor would use Gloo's coalesced gather. Gloo's two threads note the name of each operation
    without a lock, and one as long as that corrupts the heap."""
    result = own.new_empty((ranks * len(own), *own.shape[1:]))
    group = torch.distributed.distributed_c10d._resolve_process_group(name)
    torch.distributed.all_gather_into_tensor(result, own.contiguous(), group)
    return result


def whole(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


class Sharding:
    """It changes a network whose parameters have no memory yet."""

    def __init__(self, job: Job, network: Network, device: torch.device) -> None:
        self._job, self._network = job, network
        # These modules are FSDP's, and the last is the root.
        self._units: list[Any] = []
        # FSDP also replicates, since DistributedDataParallel takes no DTensor.
        sizes = {"replicate": job.replicas, "shard": job.shards, "tensor": job.tensor_parallel}
        sizes = {
            name: size
            for name, size in sizes.items()
            if size > 1 or (name == "shard" and job.replicas > 1)
        }
        mesh = init_device_mesh(device.type, tuple(sizes.values()), mesh_dim_names=tuple(sizes))
        for group in mesh.get_all_groups():  # They do not inherit the default group's.
            timeout = datetime.timedelta(seconds=job.timeout_s)
            torch.distributed.distributed_c10d._set_pg_timeout(timeout, group)
        self._packed: set[int] = set()
        if job.tensor_parallel > 1:
            for at, split in enumerate(job.inputs.ask("splits").tolist()):
                if split in (COLUMNS, ROWS, HEADS):
                    split_layer(network.operators[at], split, mesh["tensor"])
                if split == HEADS and isinstance(network.operators[at], Attention):
                    self._packed.update(job.network["operators"][at]["parameters"][:2])
        network.tie()
        if job.shards > 1 and device.type == "cpu":
            # The heap would keep what FSDP frees, and grow larger than it does without sharding.
            ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, LEAST_MAPPED_BYTES)
        if "shard" in sizes:
            self._shard(mesh[tuple(name for name in sizes if name != "tensor")])
        if job.tuned:
            self._compile()

    def _shard(self, mesh: Any) -> None:
        network = self._network
        # A block gathers its weights in the type that autocast would give them. The root keeps
        # those that stay in fp32, such as a norm's, and those that several layers share.
        low = torch.bfloat16 if network.low else None
        policy = MixedPrecisionPolicy(low, torch.float32, cast_forward_inputs=False)
        tied = {module for places in network.places if places[1:] for module, _ in places}
        network.of_root = nn.ModuleList(
            module
            for block in network.blocks()
            for module in block.modules()
            if list(module.parameters(recurse=False))
            and (module in tied or (low and not isinstance(module, (nn.Linear, nn.Conv2d))))
        )
        of_root = set(network.of_root.parameters())
        for block in network.blocks():
            fully_shard(
                block,
                mesh=mesh,
                reshard_after_forward=self._job.regathers,
                mp_policy=policy,
                ignored_params=of_root,
            )
        fully_shard(network, mesh=mesh, reshard_after_forward=False)
        self._units = [*network.blocks(), network]

    def _compile(self) -> None:
        """FSDP's hooks run between the blocks, so each is compiled alone. Alike ones share code."""
        blocks = self._network.blocks()
        torch._dynamo.config.cache_size_limit = 8 + 2 * len(blocks)
        torch._dynamo.config.accumulated_cache_size_limit = 256 + 2 * len(blocks)
        for block in blocks:
            block.forward = torch.compile(block.forward, dynamic=False)  # type: ignore[method-assign]
        self._network.compiles_loss = True

    def own_part(self, index: int, weight: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        """Returns what to copy into a weight that is to have these values."""
        if index in self._packed:  # A rank's rows are its queries, then its keys and values.
            values = swap_groups(values, 3, self._job.tensor_parallel)
        if not isinstance(weight, DTensor):
            return values
        return distribute_tensor(values, weight.device_mesh, weight.placements, src_data_rank=None)

    def gathered(self, index: int, weight: torch.Tensor) -> torch.Tensor:
        """Undoes `own_part`. All ranks must call it."""
        values = whole(weight)
        if index in self._packed:
            return swap_groups(values, self._job.tensor_parallel, 3)
        return values

    def start_micro_batch(self, last: bool) -> None:
        """Each one's gradients are scattered at once, and only the last's cross the replicas."""
        if self._units and self._job.accumulate > 1:
            self._network.set_requires_all_reduce(last)
            self._network.set_reshard_after_backward(last, recurse=not self._job.regathers)

    def reshard(self) -> None:
        """Without a backward pass, gathered weights would outlive the next change of the shards."""
        for unit in self._units:
            unit.reshard()

    def finish_gradients(self, weights: list[nn.Parameter]) -> None:
        """Adds up what each rank has found for a weight that its heads share, unless FSDP has."""
        for weight in weights if not self._units else ():
            if isinstance(weight, DTensor) and weight.grad.placements != weight.placements:
                weight.grad = weight.grad.redistribute(placements=weight.placements)

    def clip(self, weights: list[nn.Parameter], most: float) -> None:
        groups = by_mesh(weights)
        norms = [whole(nn.utils.get_total_norm([it.grad for it in group])) for group in groups]
        norm = torch.linalg.vector_norm(torch.stack(norms))
        for group in groups:
            nn.utils.clip_grads_with_norm_(group, most, norm)
