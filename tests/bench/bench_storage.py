"""The workload `storage` against fio, which must be installed, on the same folder.

BENCH_FOLDER names the folder (the temporary one), and BENCH_PAIRS the number of turns (8).
"""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from tests.bench.ratios import check, paired_ratio, take_turns
from tests.bench.runs import metric, run_once, turns

BYTES = 512 * 2**20
# A write is several times quicker into memory that the last one has just freed, at least in a
# virtual machine. So each comes after a pause, as a job's checkpoints do.
PAUSE_S = 3
# `storage` reads into huge pages, which can be several times quicker. These settings give them to
# fio too, from glibc 2.35 on. Its own option would need pages that root has reserved.
HUGE_PAGES = ":".join(
    f"glibc.malloc.{it}" for it in ("hugetlb=1", "arena_max=1", "mmap_max=0", f"top_pad={2**26}")
)


def fio_rate(file: Path, direction: str, *options: str) -> float:
    command = ["fio", "--name=rival", f"--filename={file.name}", f"--size={BYTES}"]
    command += [f"--rw={direction}", "--invalidate=0", "--output-format=json", *options]
    env = os.environ | {"GLIBC_TUNABLES": HUGE_PAGES}
    (job,) = json.loads(subprocess.check_output(command, cwd=file.parent, env=env))["jobs"]
    return float(job[direction]["bw_bytes"])


def with_fio(folder: str, reads: list[float]) -> float:
    """Returns the bytes written in a second, and adds those read to `reads`."""
    time.sleep(PAUSE_S)
    file = Path(folder, "fio")
    write = fio_rate(file, "write", "--bs=1M", "--end_fsync=1", "--fallocate=none")
    # fio would count the time in which it drops the file from the page cache.
    with file.open() as cached:
        os.posix_fadvise(cached.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    # As in `storage`, four threads go through the file in order. Each reads every fourth block.
    readers = ("--numjobs=4", "--thread", "--group_reporting", "--offset_increment=4M")
    blocks = ("--bs=4M", "--rw=read:12M", f"--size={BYTES - 12 * 2**20}", f"--io_size={BYTES // 4}")
    reads.append(fio_rate(file, "read", "--direct=1", *readers, *blocks))
    file.unlink()
    return write


def with_trainbench(home: str, folder: str, reads: list[float]) -> float:
    time.sleep(PAUSE_S)
    row = run_once(home, "storage", {"path": folder, "bytes": BYTES}, "--steps", 1)
    read = metric(home, row, "read_bytes_per_s")
    if read is None:
        raise RuntimeError(f"{row['warnings']}; name a folder on a disk in BENCH_FOLDER")
    reads.append(read)
    return 1e6 * float(row["samples_per_s"])


def run() -> bool:
    if not shutil.which("fio"):
        print("fio is missing; install it, for example with `apt install fio`")
        return False
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})  # A rank has one core, so fio gets the same one.
    reads: dict[str, list[float]] = {"storage": [], "fio": []}
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home,
        tempfile.TemporaryDirectory(dir=os.environ.get("BENCH_FOLDER")) as folder,
    ):
        rivals = {
            "storage": partial(with_trainbench, home, folder, reads["storage"]),
            "fio": partial(with_fio, folder, reads["fio"]),
        }
        writes = take_turns(rivals, turns(8))
    os.sched_setaffinity(0, cores)
    met = True
    for what, rates in (("write", writes), ("read", reads)):
        for name, values in rates.items():
            each = " ".join(f"{value / 1e9:.2f}" for value in values)
            print(f"{what}, {name}: {statistics.geometric_mean(values) / 1e9:.2f} GB/s ({each})")
        ratio = paired_ratio(rates["storage"], rates["fio"])
        met &= check(f"{what} over fio", ratio, at_least=0.85)
        met &= check(f"{what} over fio", ratio, at_most=1.15)
    return met
