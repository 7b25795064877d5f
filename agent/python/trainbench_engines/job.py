"""What one rank is to do, and which samples it takes in each step."""

from __future__ import annotations

import functools
import json
import math
import os
from typing import NamedTuple

import numpy as np

from trainbench._events import Failure, Message
from trainbench_engines import synthetic
from trainbench_engines.seeded import ORDER, Array, Random
from trainbench_engines.synthetic import UNSCORED


class Batch(NamedTuple):
    # As stored: images are bytes, with their channels last.
    inputs: Array
    # UNSCORED where a target does not count.
    labels: Array


class Split:
    """Its samples, in the order and shares of agent/worker/input/schedule.h."""

    def __init__(self, job: Job, count: int, *, test: bool) -> None:
        self.count = count
        self.steps_per_epoch = math.ceil(count / job.global_batch)
        self._job = job
        self._test = test
        self._epoch = -1
        self._order: Array = np.arange(count)

    @functools.cached_property
    def samples(self) -> Batch:
        job = self._job
        if job.prepared is None:
            return Batch(*synthetic.draw(job.model, job.seed, self.count, test=self._test))
        files = job.prepared["test" if self._test else "train"]
        inputs, labels = np.load(files["inputs"], mmap_mode="r"), np.load(files["labels"])
        if job.has_accuracy and labels.max() >= job.model["data"]["classes"]:
            advice = "let the model's last layer have $classes units"
            raise Failure("bad_data", f"the data has more classes than the model; {advice}")
        if inputs.nbytes < job.memory_limit_bytes / 4:
            inputs.reshape(-1)[::4096].max()  # No step is to wait for the disk.
        return Batch(np.asarray(inputs), labels)

    def seek(self, step: int) -> None:
        """Draws the order of the step's epoch."""
        epoch = step // self.steps_per_epoch
        if epoch != self._epoch and not self._test:
            self._epoch = epoch
            self._order = Random(self._job.seed, ORDER, epoch).permutation(self.count)

    def _rows(self, step: int) -> Array:
        first = step % self.steps_per_epoch * self._job.global_batch
        return self._order[first : first + self._job.global_batch]

    def rows_of(self, step: int, rank: int) -> Array:
        rows = self._rows(step)
        each, left = divmod(len(rows), self._job.ranks)
        first = rank * each + min(rank, left)
        return rows[first : first + each + (rank < left)]

    def batch(self, step: int, rank: int) -> Batch:
        """In place of an empty share, a sample that does not count."""
        inputs, labels = self.samples
        rows = self.rows_of(step, rank)
        if len(rows) > 0:
            return Batch(inputs[rows], labels[rows])
        rows = self._rows(step)[:1]
        return Batch(inputs[rows], np.full_like(labels[rows], UNSCORED))

    def targets(self, step: int, rank: int | None = None) -> int:
        """What the loss is a mean over: of one rank, or of all."""
        rows = self._rows(step) if rank is None else self.rows_of(step, rank)
        model = self._job.model
        if model["objective"] == "next_token":
            return int(np.count_nonzero(self.samples.labels[rows] != UNSCORED))
        each = math.prod(model["data"]["shape"]) if model["objective"] == "reconstruct" else 1
        return len(rows) * int(each)


class Job:
    def __init__(self, spec: Message) -> None:
        run = spec["run"]
        self.model: Message = json.loads(spec["model"])
        self.network: Message = self.model["networks"][0]
        self.has_accuracy = self.model["objective"] != "reconstruct"
        self.prepared: Message | None = spec.get("data")
        self.memory_limit_bytes = int(spec.get("memory_limit_bytes", 0))
        self.trains = run["model"]["task"] == "train"
        self.tuned = run["tuning"] == "tuned"
        self.device: str = run["device"]
        self.threads: int = run["threads"]
        self.seed = int(run.get("seed", 0))
        self.until_accuracy: float = run["length"].get("until_accuracy", 0)
        self.rank: int = spec.get("rank", 0)
        self.nodes: int = run.get("nodes", 1)
        self.ranks_per_node: int = run.get("ranks_per_node", 1)
        self.ranks = self.nodes * self.ranks_per_node
        self.timeout_s: float = spec.get("rendezvous", {}).get("timeout_s", 0)
        self.warnings: list[str] = []
        self.precision: str = run["precision"]

        asked = run["model"]["global_batch"]
        train, test = self._count_samples(asked, int(run["model"]["data"].get("limit", 0)))
        self.global_batch: int = min(asked, train)
        if self.global_batch < self.ranks:
            advice = "use a larger batch, more data or fewer ranks"
            raise Failure(
                "unsupported", f"{train} samples cannot occupy {self.ranks} ranks; {advice}"
            )
        if asked > train:
            self.warnings.append(
                f"there are only {train} training samples, so a step has {train} and not {asked}; "
                "use a smaller --batch or more data"
            )
        self.train = Split(self, train, test=False)
        self.test = Split(self, test if self.trains else 0, test=True)
        if self.until_accuracy and self.test.count == 0:
            raise Failure("unsupported", "--until-accuracy needs a test split; use --epochs alone")

    def settle_precision(self, capability: int | None) -> None:
        """Makes `precision` what the device really computes in, by the rules of the worker.
        `capability` is a GPU's major compute capability."""
        asked, on_gpu = self.precision, self.device == "cuda"
        modern = on_gpu and (capability is None or capability >= 8)
        if on_gpu and asked in ("fp32", "tf32") and os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
            self.precision = "ieee"
            self.warnings.append(
                "NVIDIA_TF32_OVERRIDE=0 forbids TF32, so it computes in ieee; unset the variable"
            )
        elif asked == "tf32" and not modern:
            self.precision = "fp32"
            self.warnings.append("this device has no TF32, so it computes in fp32")
        elif asked == "bf16" and not (modern or self.device == "tpu" or self._cpu_has_bf16()):
            self.warnings.append(
                "this device emulates bf16, which is often slower than fp32; use --precision fp32"
            )

    def _cpu_has_bf16(self) -> bool:
        with open("/proc/cpuinfo") as info:
            return self.device == "cpu" and "bf16" in info.read()

    def _count_samples(self, batch: int, limit: int) -> tuple[int, int]:
        if self.prepared is not None:
            test = self.prepared.get("test", {})
            return int(self.prepared["train"]["samples"]), int(test.get("samples", 0))
        data = self.model["data"]
        if limit:
            return limit, min(limit, data["test_samples"])
        return math.ceil(data["train_samples"] / batch) * batch, data["test_samples"]
