"""What the kernel knows of this process."""

from __future__ import annotations

import os
import time


def age_s() -> float:
    with open("/proc/self/stat", "rb") as stat:
        started_at_tick = int(stat.read().rpartition(b")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - started_at_tick / os.sysconf("SC_CLK_TCK")


def peak_ram_bytes() -> int | None:
    with open("/proc/self/status", "rb") as status:
        peak_kib = [int(line.split()[1]) for line in status if line.startswith(b"VmHWM:")]
    return 1024 * peak_kib[0] if peak_kib else None
