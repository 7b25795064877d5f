"""An ordinary PyTorch script: what trainbench reports against the script's own clock, and how fast
the script runs unchanged under trainbench against plain Python."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.bench.ratios import check, paired_ratio, take_turns
from tests.e2e.site import Site
from tests.e2e.test_scripts import ONCE, PYTORCH, own_timing

RUNS, TURNS = 5, 10
# It times the same steps wherever it runs. They lie within trainbench's measured part.
UNCHANGED = """
import sys, time, torch
from torch import nn

images = torch.randn(6400, 1, 28, 28)
data = torch.utils.data.TensorDataset(images, torch.randint(10, (6400,)))
model = nn.Sequential(
    nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
    nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
    nn.Flatten(), nn.Linear(1568, 128), nn.ReLU(), nn.Linear(128, 10),
)
optimizer = torch.optim.Adam(model.parameters())
loader = torch.utils.data.DataLoader(data, 64, shuffle=True)
for epoch in range(30 if len(sys.argv) > 1 else 7):
    if epoch == 2:
        start = time.perf_counter()
    if epoch == 6:
        open("seconds", "w").write(str(time.perf_counter() - start))
    for x, y in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
"""


def reports_its_own_time(site: Site) -> bool:
    reported, own = [], []
    (site.folder / "train.py").write_text(PYTORCH)
    for _ in range(RUNS):
        (row,) = json.loads(site.cli("run", "train.py", *ONCE, "--format", "json").stdout)
        samples, seconds, _ = own_timing(site, row)
        reported.append(row["samples_per_s"])
        own.append(samples / seconds)
        print(f"reported {reported[-1]:.0f}, own {own[-1]:.0f} samples/s", flush=True)
    ratio = paired_ratio(reported, own)
    return check("reported over own throughput", ratio, at_least=0.97, at_most=1.03)


def keeps_its_speed(site: Site) -> bool:
    (site.folder / "unchanged.py").write_text(UNCHANGED)

    def speed() -> float:
        return 1 / float((site.folder / "seconds").read_text())

    def watched() -> float:
        site.cli("run", "unchanged.py", *ONCE, "--steps", 600, "--", "long")
        return speed()

    def plain() -> float:
        (rank,) = site.sql("SELECT cpus FROM ranks LIMIT 1")
        command = ["taskset", "--cpu-list", rank["cpus"], sys.executable, "unchanged.py"]
        environment = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
        subprocess.run(command, cwd=site.folder, env=environment, check=True)
        return speed()

    speeds = take_turns({"watched": watched, "plain": plain}, TURNS)
    ratio = paired_ratio(speeds["watched"], speeds["plain"])
    met = ratio.high >= 0.99
    figures = f"{ratio.value:.3f} ({ratio.low:.3f}-{ratio.high:.3f})"
    verdict = "met" if met else "MISSED"
    print(f"its speed over plain Python's: {figures}, target to reach 0.99: {verdict}", flush=True)
    return met


def run() -> bool:
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Site(Path(folder))) as site:
        return all([reports_its_own_time(site), keeps_its_speed(site)])
