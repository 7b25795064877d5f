"""Finds the largest batch with which a script fits on every rank."""

from __future__ import annotations

import math
import sys
from time import monotonic

from trainbench._launch.host_memory import available_bytes
from trainbench._launch.trial import Trial
from trainbench._rank.events import Events, Failure, Message
from trainbench._rank.ranks import Group

FIRST_BATCH = 8
GROWTH = 4
# A trial starts the whole script, and a batch that is a little larger is no faster.
SLACK = 0.03
# The rest is for the agent, for the measured run's own spread, and for the time to end a trial.
HOST_SHARE = 0.85
# TensorFlow and JAX take their pool at once, so a trial cannot leave a part of it unused.
SHARE_WITHOUT_ROOM = 0.95
MOST_GLOBAL_BATCH = 2**31 - 1


class _Search:
    """All batches are those of one rank."""

    def __init__(self, spec: Message, events: Events, group: Group) -> None:
        self._spec = spec
        self._events = events
        self._group = group
        self._on_cpu = spec["run"]["device"] == "cpu"
        free = available_bytes() // group.per_node
        allowed = min(int(spec.get("memory_limit_bytes", 0)) or free, free)
        self._most_bytes = int(HOST_SHARE * min(group.gather(allowed)))
        self._good, self._bad = 0, MOST_GLOBAL_BATCH // group.size + 1
        # It is the most samples that the script can put into a step.
        self._by_data = self._bad
        self._epoch = 0
        self._patience_s = math.inf
        self._left_room = False
        # Each batch that fails is smaller than those before it, so the last is the limit.
        self._failures: list[tuple[Message, str]] = []

    def run(self) -> int:
        batch = FIRST_BATCH
        while not self._is_done:
            self._try(max(self._good + 1, min(batch, self._bad - 1, self._by_data)))
            if not self._failures:
                batch = GROWTH * self._good
            elif self._good == 0:
                batch = self._bad // GROWTH
            else:
                batch = round(math.sqrt(self._good * self._bad))
        if self._good == 0:
            raise self._nothing_fits()
        return self._conclude()

    @property
    def _is_done(self) -> bool:
        return self._good >= self._by_data or self._bad <= max(
            self._good + 1, (1 + SLACK) * self._good
        )

    def _try(self, batch: int) -> None:
        began = monotonic()
        trial = Trial(self._spec, self._events, self._group, self._most_bytes)
        end = trial.run(batch, self._patience_s)
        if failure := end.get("failure"):
            self._bad = batch
            self._failures.append((failure, trial.output))
            verdict = f"fails: {failure['detail'].splitlines()[0]}"
        else:
            result = end["finished"]
            self._good, self._left_room = batch, result["left_room"]
            # With drop_last, a batch beyond the data can leave a script in a loop without steps.
            self._patience_s = 10 + 2 * GROWTH * (monotonic() - began)
            if result["samples"] < batch:
                self._by_data = max(1, result["samples"])
            elif result.get("epoch_samples", 0) > result["samples"]:
                # An epoch of one step tells nothing. With drop_last, that of a smaller batch is
                # nearer to the whole data.
                self._by_data = self._epoch = max(self._epoch, batch, result["epoch_samples"])
            verdict = "fits"
        if self._group.rank == 0:
            print(f"--batch max: a batch of {batch} {verdict}", file=sys.stderr, flush=True)

    def _nothing_fits(self) -> Failure:
        """Small batches have faults of their own, as in batch norm, so the first failure counts."""
        is_memory = self._failures[-1][0]["reason"] == "out_of_memory"
        message, output = self._failures[-1 if is_memory else 0]
        print(output, file=sys.stderr, flush=True)
        failure = Failure(message["reason"], message["detail"])
        failure.message |= message
        if is_memory:
            failure.message["detail"] = f"even a batch of 1 does not fit: {message['detail']}"
        return failure

    def _conclude(self) -> int:
        warn = self._events.warn
        if self._good >= self._by_data or not self._failures:
            batch = min(self._good, self._by_data)
            warn(
                f"--batch max stopped at {batch}, since the script has no more samples for a "
                "step, so the data and not the memory limits it; use more data"
            )
            return batch
        limit = self._failures[-1][0]
        if limit["reason"] != "out_of_memory":
            why = limit["detail"].splitlines()[0]
            warn(
                f"--batch max stopped short of the memory, since a batch of {self._bad} fails: "
                f"{why}"
            )
        elif limit.get("on_device") and not self._left_room:
            return max(1, int(SHARE_WITHOUT_ROOM * self._good))
        elif not limit.get("on_device") and not self._on_cpu:
            warn(
                f"--batch max stopped at {self._good} for the host's memory, and not the "
                "device's; ask for more memory"
            )
        return self._good


def settle_batch(spec: Message, events: Events, group: Group) -> None:
    """Puts the largest global batch into the spec, with the time that it took to find."""
    began = monotonic()
    spec["run"]["script"]["global_batch"] = group.size * _Search(spec, events, group).run()
    spec["search_s"] = monotonic() - began
    events.send("phase", "setup")  # The agent forgets the memory of the trials.
