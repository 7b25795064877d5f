"""The CPU time for ten times the layers, imported runs or cases, and the memory for the most."""

import contextlib
import functools
import os
import shutil
import sqlite3
import subprocess
from collections.abc import Callable

from tests.bench.ratios import check, paired_ratio, take_turns
from tests.bench.swarm import private_site
from tests.e2e.site import ONCE, Site
from tests.e2e.support import BIN, wait_for

PAIRS = int(os.environ.get("BENCH_PAIRS", "4"))
CASES = 100_000
MOST_MIB = 300
READERS = (
    ("status", "large"),
    ("results", "--format", "json"),
    ("compare",),
    ("explain",),
    ("recommend", "--samples", "1M"),
    ("report", "-o", "report.html"),
)


def cost(site: Site, *command: str) -> tuple[float, float]:
    """CPU seconds and peak MiB of a command that works without a coordinator."""
    process = subprocess.Popen(
        [BIN / "trainbench", *command],
        env=site.env,
        cwd=site.folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, used = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, command
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


def set_up_seconds(site: Site, layers: int, engine: str) -> float:
    """On one core of an idle machine, this is CPU time."""
    (site.folder / "deep.yaml").write_text(
        "input: 8\nlayers:\n"
        f"  - repeat: {{times: {layers // 2 - 1}, layers: [{{dense: 8}}, relu]}}\n"
        "  - dense: $classes\noptimizer: {sgd: {lr: 0.01}}\nbatch: 2\n"
    )
    (row,) = site.rows(
        "run", "deep.yaml", "--engine", engine, "--limit", "2", "--steps", "1", *ONCE
    )
    return float(row["setup_s"])


def fill(site: Site, cases: int) -> None:
    """One campaign, of copies of a case that really ran: each batch on one and two threads."""
    options = ("--name", "large", "--steps", "2", "--limit", "2", "--engine", "native", *ONCE)
    site.cli("run", "fnn", *options)
    wait_for(lambda: not site.processes(), "the coordinator to leave")
    changes = {name: f"substr({name}, 1, 14) || (n + 1)" for name in ("case_id", "run_id")}
    changes |= {name: f"{name} + n" for name in ("id", "run", "end_order", "number")}
    changes |= {"global_batch": "1000 + n / 2", "threads": "1 + n % 2"}
    changes |= {name: f"{name} * (1 + n * 1e-6)" for name in ("samples_per_s", "train_s", "value")}
    with contextlib.closing(sqlite3.connect(site.home / "results.db")) as db:
        for table in ("cases", "runs", "seats", "ranks", "metrics"):
            names = [row[1] for row in db.execute(f"PRAGMA table_info(stored_{table})")]
            db.executescript(f"""
                CREATE TEMP TABLE one_{table} AS SELECT * FROM stored_{table};
                WITH RECURSIVE copies(n) AS (
                  SELECT 1 UNION ALL SELECT n + 1 FROM copies LIMIT {cases - 1})
                INSERT INTO stored_{table} SELECT {",".join(changes.get(n, n) for n in names)}
                FROM copies CROSS JOIN one_{table}""")
        db.executescript(f"UPDATE stored_campaigns SET placed = printf('%.{cases}c', '1')")
    assert site.read("SELECT count(*) AS n FROM results") == [{"n": cases}]


def import_seconds(site: Site) -> float:
    seconds, _ = cost(site, "import", str(site.home / "results.db"), "--home", "into")
    shutil.rmtree(site.folder / "into")
    return seconds


def grows_linearly(what: str, large: Callable[[], float], small: Callable[[], float]) -> bool:
    times = take_turns({"large": large, "small": small}, PAIRS)
    ratio = paired_ratio(times["large"], times["small"])
    return check(f"{what}, {min(times['large']):.2f} s; large / small", ratio, at_most=12)


def run() -> bool:
    met = []
    with private_site() as site:
        for engine in ("libtorch", "native"):
            rivals = (functools.partial(set_up_seconds, site, n, engine) for n in (9000, 900))
            met.append(grows_linearly(f"set-up of 9,000 layers in {engine}", *rivals))
    with private_site() as large, private_site() as small:
        fill(large, CASES)
        fill(small, CASES // 10)
        rivals = (functools.partial(import_seconds, site) for site in (large, small))
        met.append(grows_linearly(f"import of {CASES:,} runs", *rivals))
        for command in READERS:
            peaks: list[float] = []

            def seconds(
                site: Site, command: tuple[str, ...] = command, peaks: list[float] = peaks
            ) -> float:
                used, peak = cost(site, *command)
                peaks.append(peak)
                return used

            rivals = (functools.partial(seconds, site) for site in (large, small))
            met.append(grows_linearly(f"{command[0]} of {CASES:,} cases", *rivals))
            print(f"  peak memory {max(peaks):.0f} MiB, target under {MOST_MIB}", flush=True)
            met.append(max(peaks) < MOST_MIB)
    return all(met)
