"""Runs the scripts in paced/, which sleep so that their true rate is known."""

import dataclasses
import subprocess
from pathlib import Path

from tests.e2e.frameworks import python_of

FOLDER = Path(__file__).parent / "paced"
BATCH, LENGTH = 4, 6


@dataclasses.dataclass(frozen=True)
class Paced:
    library: str
    accumulate: int = 1
    workers: int = 0
    step: float = 0.04
    load: float = 0
    samples: int = 100_000
    ranks: int = 1
    marked: int = 0
    updates: int = 10**6

    def __str__(self):
        changed = (
            it for it in dataclasses.fields(self)[1:] if getattr(self, it.name) != it.default
        )
        return " ".join([self.library, *(f"{it.name}={getattr(self, it.name)}" for it in changed)])

    @property
    def true_rate(self):
        return self.ranks * BATCH / max(self.step, self.load / max(self.workers, 1))

    @property
    def _words(self):
        prefix = "+" if self.library == "hydra" else "--"
        return [
            f"{prefix}{name}={value}" for name, value in vars(self).items() if name != "library"
        ]

    def run(self, site, *options):
        """Returns its row of `results`, with the metrics of its first rank."""
        script = FOLDER / f"in_{self.library}.py"
        layout = ("--device", "cpu", "--threads", 1, "--ranks-per-node", self.ranks, "--repeat", 1)
        command = ("run", script, "--python", python_of("jax"), *layout, *options, "--format=json")
        site.cli(*command, "--", *self._words)
        return with_metrics(site, site.rows("results")[0])

    def run_plainly(self, folder):
        script = FOLDER / f"in_{self.library}.py"
        subprocess.run([python_of("jax"), script, *self._words], cwd=folder, check=True)


def with_metrics(site, row):
    query = "SELECT name, value FROM metrics WHERE run_id = ? AND rank = 0"
    return {it["name"]: it["value"] for it in site.read(query, row["run_id"])} | row
