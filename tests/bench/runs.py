"""Single runs of trainbench for benchmarks, and the variables that shorten those."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from tests.e2e.support import BIN


def turns(default: int) -> int:
    return int(os.environ.get("BENCH_PAIRS", default))


def chosen(variable: str, known: list[str]) -> list[str]:
    names = os.environ[variable].split(",") if os.environ.get(variable) else known
    if unknown := set(names) - set(known):
        sys.exit(f"{variable} names {min(unknown)}; use some of {', '.join(known)}")
    return names


def precisions(known: list[str]) -> list[str]:
    """Returns those that BENCH_PRECISIONS chooses and that this CPU has."""
    wanted = chosen("BENCH_PRECISIONS", ["fp32", "bf16"])
    if "bf16" in wanted and "bf16" not in Path("/proc/cpuinfo").read_text():
        print("bf16 was not measured: this CPU has no bf16")
        wanted.remove("bf16")
    return [precision for precision in known if precision in wanted]


def rows(home: str, *arguments: object, programs: Path = BIN) -> Any:
    command = [
        str(programs / "trainbench"),
        *map(str, arguments),
        "--home",
        home,
        "--format",
        "json",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr}")
    return json.loads(done.stdout)


def run_once(
    home: str, workload: str, settings: dict[str, Any], *options: object, device: str = "cpu"
) -> Any:
    """The run's row of `results`."""
    sets = [f"--set={key}={value}" for key, value in settings.items()]
    (row,) = rows(home, "run", workload, "--device", device, "--repeat", 1, *sets, *options)
    return row


def rate_of(
    home: str, workload: str, settings: dict[str, Any], *options: object, device: str = "cpu"
) -> float:
    return float(run_once(home, workload, settings, *options, device=device)["samples_per_s"])


def metric(home: str, row: Any, name: str) -> float | None:
    query = f"SELECT value FROM metrics WHERE run_id = '{row['run_id']}' AND name = '{name}'"
    found = rows(home, "sql", query)
    return found[0]["value"] if found else None
