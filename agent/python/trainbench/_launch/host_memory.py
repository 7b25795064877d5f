"""Ends a trial that takes too much of the host's memory, before the kernel has to end something."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import threading
import time
from pathlib import Path

# A process can fill some tens of MB between two looks.
LOOK_S = 0.005
FIND_PROCESSES_S = 0.1


def _bytes(file: str, *fields: str) -> int:
    try:
        text = Path(file).read_bytes().decode(errors="replace")
    except OSError:  # The process has ended.
        return 0
    return 1024 * sum(map(int, re.findall(rf"^(?:{'|'.join(fields)}):\s*(\d+)", text, re.M)))


def available_bytes() -> int:
    return _bytes("/proc/meminfo", "MemAvailable")


def _session(leader: int) -> list[int]:
    members = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.getsid(int(name)) == leader:
                members.append(int(name))
    return members


class MemoryWatch:
    """Watches a session. Mapped files do not count, since the kernel can drop their pages."""

    def __init__(self, leader: int, most_bytes: int) -> None:
        self.exceeded = False
        self._leader = leader
        self._most_bytes = most_bytes
        self._stopped = threading.Event()
        # If something else fills the machine meanwhile, the kernel picks the trial first.
        with contextlib.suppress(OSError):
            Path(f"/proc/{leader}/oom_score_adj").write_text("1000")
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _watch(self) -> None:
        members, found_at = [self._leader], time.monotonic()
        while not self._stopped.wait(LOOK_S):
            if time.monotonic() - found_at > FIND_PROCESSES_S:
                members, found_at = _session(self._leader), time.monotonic()
            if self._is_too_much(members):
                self.exceeded = True
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._leader, signal.SIGKILL)
                return

    def _is_too_much(self, members: list[int]) -> bool:
        sizes = [_bytes(f"/proc/{pid}/status", "RssAnon", "RssShmem") for pid in members]
        if sum(sizes) <= self._most_bytes or max(sizes) > self._most_bytes:
            return sum(sizes) > self._most_bytes
        # A loader's workers share most pages with their parent. Only this slow file tells.
        shares = (_bytes(f"/proc/{pid}/smaps_rollup", "Pss_Anon", "Pss_Shmem") for pid in members)
        return sum(share or size for share, size in zip(shares, sizes)) > self._most_bytes
