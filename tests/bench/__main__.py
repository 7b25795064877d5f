"""Runs the named benchmarks, or all. Each is a module bench_NAME.py with `run() -> bool`."""

import importlib
import os
import sys
from pathlib import Path


def main(wanted: list[str]) -> int:
    known = sorted(
        path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")
    )
    if unknown := set(wanted) - set(known):
        print(f"unknown benchmark {min(unknown)}; use one of {', '.join(known)}", file=sys.stderr)
        return 2
    if not os.environ.get("TRAINBENCH_OTHER_BUILD"):
        known.remove("against")
    missed = []
    for name in wanted or known:
        print(f"\n== {name}", flush=True)
        if not importlib.import_module(f"tests.bench.bench_{name}").run():
            missed.append(name)
    print(f"\nTargets missed in: {', '.join(missed)}" if missed else "\nAll targets met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
