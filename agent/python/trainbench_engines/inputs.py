"""The initial weights, the samples and their order. They come from trainbench-inputs, which makes
them with the worker's code; ../inputs.cc describes what it is asked and what it answers."""

from __future__ import annotations

import json
import math
import socket
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from trainbench._rank.events import Events, Failure, Message

Array = Any

INPUTS_DESCRIPTOR = 5
UNSCORED = -100


class Batch(NamedTuple):
    # Images are bytes, with their channels last.
    inputs: Array
    # A target that does not count is UNSCORED.
    labels: Array


class Share(NamedTuple):
    """One rank's part of one step. A target is what one term of the loss scores."""

    samples: int
    targets: int
    targets_of_all_ranks: int
    rows: Array


class Inputs:
    def __init__(self, spec: Message, events: Events, descriptor: int = INPUTS_DESCRIPTOR) -> None:
        """Passes on the program's warnings and metrics, and raises its failure."""
        try:
            self._program = socket.socket(fileno=descriptor).makefile("rwb")
            # The worker's code knows no TensorFlow strategy, and needs no backend here.
            self._send(json.dumps(spec | {"run": spec["run"] | {"backend": "gloo"}}))
            while "started" not in (event := json.loads(self._program.readline())):
                if "failure" in event:
                    raise Failure(event["failure"]["reason"], event["failure"]["detail"])
                events.send(*event.popitem())
        except (OSError, ValueError):
            advice = f"see `trainbench logs`; a --launcher must pass on descriptor {descriptor}"
            raise Failure("worker_error", f"trainbench-inputs does not answer; {advice}") from None
        self.global_batch: int = event["started"]["global_batch"]
        self.train, self.test = (Split(self, name, spec) for name in ("train", "test"))

    def _send(self, line: str) -> None:
        self._program.write(line.encode() + b"\n")
        self._program.flush()

    def ask(self, request: str) -> Array:
        self._send(request)
        if self._program.peek(1).startswith(b"{"):
            failure = json.loads(self._program.readline())["failure"]
            raise Failure(failure["reason"], failure["detail"])
        # NumPy would seek in anything that looks like a real file.
        return np.lib.format.read_array(SimpleNamespace(read=self._program.read))

    def weights(self, network: Message) -> Iterator[Array]:
        return (self.ask(f"weights {index}") for index in range(len(network["parameters"])))


class Split:
    def __init__(self, source: Inputs, name: str, spec: Message) -> None:
        self._source = source
        self._name = name
        self.count = int(source.ask(f"count {name}")[0])
        self.steps_per_epoch = math.ceil(self.count / source.global_batch)
        # Token files are read a batch at a time.
        token_files = "data" in spec and "token_bytes" in spec["data"]["train"]
        self._whole = None if token_files else self._load(spec)
        # For each rank, the first step of its latest table of shares, and that table.
        self._tables: dict[int, tuple[int, Array]] = {}

    def _load(self, spec: Message) -> Batch:
        labels = self._source.ask(f"labels {self._name}")
        if not self.count or "data" not in spec:
            return Batch(self._source.ask(f"inputs {self._name}"), labels)
        inputs = np.asarray(np.load(spec["data"][self._name]["inputs"], mmap_mode="r"))
        if inputs.nbytes < int(spec.get("memory_limit_bytes", 0)) / 4:
            inputs.reshape(-1)[::4096].max()  # No step is to wait for the disk.
        return Batch(inputs, labels)

    def share(self, step: int, rank: int) -> Share:
        first, table = self._tables.get(rank, (0, ()))
        if not first <= step < first + len(table):
            first, table = step, self._source.ask(f"shares {self._name} {rank} {step}")
            self._tables[rank] = first, table
        row = table[step - first]
        samples, targets, targets_of_all_ranks = row[:3].tolist()
        return Share(samples, targets, targets_of_all_ranks, row[3 : 3 + max(samples, 1)])

    def samples_in(self, step: int) -> int:
        """Counts those of all ranks."""
        batch = self._source.global_batch
        return min(batch, self.count - step % self.steps_per_epoch * batch)

    def batch(self, share: Share) -> Batch:
        """An empty share yields one sample that does not count."""
        if self._whole is None:
            rows = " ".join(map(str, share.rows.tolist()))
            inputs, labels = self._source.ask(f"tokens {self._name} {rows}")
        else:
            inputs, labels = self._whole.inputs[share.rows], self._whole.labels[share.rows]
        if share.samples == 0:
            labels[:] = UNSCORED
        return Batch(inputs, labels)
