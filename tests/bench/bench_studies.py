"""How long the quick form of each study takes on two cores. BENCH_WORKLOADS chooses fewer."""

import os
import tempfile
import time
from pathlib import Path

from tests.bench.runs import chosen
from tests.e2e.site import Site
from tests.e2e.support import ROOT

TARGET_SECONDS = 300


def run() -> bool:
    studies = sorted(path.stem for path in (ROOT / "coordinator" / "studies").glob("*.yaml"))
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    met = True
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder))
        try:
            for study in chosen("BENCH_WORKLOADS", studies):
                start = time.monotonic()
                printed = site.cli("run", study, "--quick").stdout
                seconds = time.monotonic() - start
                print(printed[printed.index("The claims of") :])
                print(f"{study} --quick: {seconds:.0f} s, target under {TARGET_SECONDS}\n")
                met &= seconds < TARGET_SECONDS
        finally:
            site.close()
            os.sched_setaffinity(0, cores)
    return met
