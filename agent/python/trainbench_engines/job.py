"""What one rank is to do."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path

from trainbench._rank.events import Message
from trainbench_engines.inputs import Inputs


class Job:
    def __init__(self, spec: Message, inputs: Inputs, warn: Callable[[str], None]) -> None:
        run = spec["run"]
        self.inputs = inputs
        several = run.get("nodes", 1) * run.get("ranks_per_node", 1) > 1
        layout: list[int] = inputs.ask("layout").tolist() if several else [1, 1, 1]
        self.model: Message = json.loads(spec["model"])
        self.network: Message = self.model["networks"][0]
        self.has_accuracy = self.model["objective"] != "reconstruct"
        self.trains = run["model"]["task"] == "train"
        self.tuned = run["tuning"] == "tuned"
        self.accumulate: int = run["model"].get("accumulate") or 1
        self.recomputes: bool = run["model"].get("recompute", False)
        self.device: str = run["device"]
        self.threads: int = run["threads"]
        self.seed = int(run.get("seed", 0))
        self.until_accuracy: float = run["length"].get("until_accuracy", 0)
        self.rank: int = spec.get("rank", 0)
        self.ranks_per_node: int = run.get("ranks_per_node", 1)
        self.ranks: int = run.get("nodes", 1) * self.ranks_per_node
        # So many neighbouring ranks split each layer, and read the same samples. Of the groups that
        # they form, `shards` divide the model's state, and there are `replicas` of that.
        self.tensor_parallel, self.shards, self.replicas = layout
        self.data_rank = self.rank // self.tensor_parallel
        self.data_ranks = self.shards * self.replicas
        # Whether a rank holds only a part of the model, and so cannot step without the others.
        self.sharded = self.shards * self.tensor_parallel > 1
        # Whether a block's weights are gathered again for the backward pass.
        self.regathers = self.shards > 1 and run["model"].get("shard") != "zero2"
        # The loop sets it to the most samples that any rank has in the coming step.
        self.largest_share = 0
        self.timeout_s: float = spec.get("rendezvous", {}).get("timeout_s", 0)
        self.warn = warn
        # The engine changes it to the precision that it really computes in.
        self.precision: str = run["precision"]
        # Whether training steps average their gradients with other ranks. The loop turns this off
        # for the steps that time the computation alone.
        self.exchanges = self.trains and self.ranks > 1
        # An engine calls it when it has queued a phase of a step: input, forward, backward, update.
        self.mark: Callable[[str], None] = lambda phase: None

    def resolve_precision(self, capability: int | None) -> None:
        """Makes `precision` what the device really computes in, by the rules of the worker.
        `capability` is a GPU's major compute capability."""
        asked, on_gpu = self.precision, self.device == "cuda"
        modern = on_gpu and (capability is None or capability >= 8)
        if on_gpu and asked in ("fp32", "tf32") and os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
            self.precision = "ieee"
            self.warn(
                "NVIDIA_TF32_OVERRIDE=0 forbids TF32, so it computes in ieee; unset the variable"
            )
        elif asked == "tf32" and not modern:
            self.precision = "fp32"
            self.warn("this device has no TF32, so it computes in fp32")
        elif asked == "bf16" and not (modern or self.device == "tpu"):
            if on_gpu or "bf16" not in Path("/proc/cpuinfo").read_text():
                advice = "which is often slower than fp32; use --precision fp32"
                self.warn(f"this device emulates bf16, {advice}")
