"""Tries a batch by running the script for a few updates, in a fresh process on each rank. Running
out of memory can leave a process unable to go on, and its peak would be the measured run's."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from typing import IO, TYPE_CHECKING, Any

from trainbench._launch.host_memory import MemoryWatch
from trainbench._rank.events import Events, Failure, Message
from trainbench._rank.ranks import Group

if TYPE_CHECKING:
    from trainbench._watch.script import Script

# The optimiser's state is there from the second update, and DDP rebuilds its buckets in it.
UPDATES = 3
# The next process may choose other kernels. NCCL takes more as it goes.
SPARE_GPU_SHARE = 0.05
SPARE_FOR_NCCL = 0.03


def end_after_a_few_updates(script: Script, events: Events, group: Group) -> None:
    """Runs in the trial's own process."""
    timer = script.timer
    count = timer.count
    sizes: list[int] = []
    spare: list[Any] = []

    def count_and_end(samples: int, steps: int = 1, *more: Any, **named: Any) -> None:
        sizes.extend([-(-samples // steps)] * steps if steps else [])
        events.progress += 1
        cuda = sys.modules.get("torch.cuda")
        if not spare and cuda and cuda.is_initialized():
            share = SPARE_GPU_SHARE + SPARE_FOR_NCCL * (group.size > 1)
            gpu = max(range(cuda.device_count()), key=cuda.memory_reserved)
            share *= getattr(cuda, "get_per_process_memory_fraction", lambda _: 1)(gpu)
            size = int(share * cuda.get_device_properties(gpu).total_memory)
            cuda.empty_cache()  # Cut from a cached block, it would keep all of that from the step.
            torch = sys.modules["torch"]
            spare.append(torch.empty(size, dtype=torch.uint8, device=f"cuda:{gpu}"))
        elif len(sizes) >= UPDATES:
            timer.wait()
            group.gather(None)
            result = {"samples": max(sizes), "epoch_samples": script.epoch_samples}
            events.send("finished", result | {"left_room": bool(spare)})
            os._exit(0)
        count(samples, steps, *more, **named)

    vars(timer)["count"] = count_and_end


class Trial:
    """`run` returns the same on all ranks."""

    def __init__(self, spec: Message, events: Events, group: Group, most_bytes: int) -> None:
        self._spec = spec
        self._events = events
        self._group = group
        self._most_bytes = most_bytes
        self._last: Message = {}
        self._progress = 0
        self.output = ""

    def run(self, batch: int, patience_s: float) -> Message:
        """Returns its last event. It is given up if it makes no update within that time."""
        with tempfile.TemporaryFile() as output, self._start(batch, output) as process:
            assert process.stdin
            memory = MemoryWatch(process.pid, self._most_bytes)
            try:
                return self._wait(process, memory, time.monotonic() + patience_s)
            finally:
                memory.stop()
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                output.seek(max(0, output.seek(0, os.SEEK_END) - 20_000))
                self.output = output.read().decode(errors="replace")
                self._events.progress += 1

    def _start(self, batch: int, output: IO[bytes]) -> subprocess.Popen[bytes]:
        group, run = self._group, self._spec["run"]
        script = run["script"] | {"global_batch": batch * group.size, "max_batch": False}
        spec = self._spec | {"run": run | {"script": script, "length": {"steps": 10**9}}}
        reader, writer = os.pipe()
        passed = [writer]
        if group.size > 1:
            with group.reserve_port() as listener:
                listener.listen(socket.SOMAXCONN)
                port = group.gather(listener.getsockname()[1])[0]
                if group.rank == 0:
                    passed.append(listener.detach())
            spec["rendezvous"] = spec["rendezvous"] | {
                "store_port": port,
                "listen_descriptor": passed[-1],
            }
        process = subprocess.Popen(
            [sys.executable, sys.argv[0], "--trial", str(writer)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=passed,
            start_new_session=True,
        )
        for descriptor in passed:
            os.close(descriptor)
        assert process.stdin
        process.stdin.write(json.dumps(spec).encode() + b"\n")
        process.stdin.flush()
        self._reading = threading.Thread(target=self._follow, args=(reader,), daemon=True)
        self._reading.start()
        return process

    def _follow(self, reader: int) -> None:
        with open(reader, "rb") as lines:
            for line in lines:
                event = json.loads(line) if line.endswith(b"\n") else {}
                if "finished" in event or "failure" in event:
                    self._last = event
                    return
                if (progress := event.get("alive", {}).get("progress", 0)) > self._progress:
                    self._progress = progress
                    self._events.progress += 1

    def _wait(self, process: subprocess.Popen[bytes], memory: MemoryWatch, until: float) -> Message:
        """A rank whose peer has failed may wait in a collective for ever, so all end together."""
        while True:
            self._reading.join(0.1)
            ends = self._group.gather(self._end(process, memory, until))
            failures = [end for end in ends if "failure" in end]
            causes = [end for end in failures if not end["failure"].get("echo")]
            if causes or (failures and all(ends)):
                return (causes or failures)[0]
            if all(ends):
                return min(ends, key=lambda end: end["finished"]["samples"])
            if not self._reading.is_alive():
                time.sleep(0.05)

    def _end(self, process: subprocess.Popen[bytes], memory: MemoryWatch, until: float) -> Message:
        """It is empty while the trial goes on."""
        status = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if status:
            self._reading.join(1)
        if memory.exceeded:
            allowed = f"{self._most_bytes / 2**30:.1f} GiB"
            failure = Failure("out_of_memory", f"it needs more than {allowed} of host memory")
        elif self._last:
            return self._last
        elif status:
            how = "with status" if status.si_code == os.CLD_EXITED else "by signal"
            failure = Failure("worker_exited", f"its trial ended {how} {status.si_status}")
        elif self._progress == 0 and time.monotonic() > until:
            failure = Failure("no_steps", "the script makes no update with it")
        else:
            return {}
        return {"failure": failure.message}
