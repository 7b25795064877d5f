"""The tuned engine pytorch trains as the worker does, also when it accumulates, recomputes, has two
ranks or is sharded. It compiles for minutes, so the tests check only the stock one."""

import tempfile
from pathlib import Path

from tests.e2e.test_pytorch_engine import errors_by_way
from tests.e2e.test_sharding import run_layouts

# Even the smallest micro-batch then has its loss computed in chunks.
VOCABULARY = 600_000


def run() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        errors = errors_by_way(Path(folder), "tuned", VOCABULARY)
        errors |= run_layouts(Path(folder), "tuned")[1]
    for way, error in errors.items():
        print(f"{way}: off by {error:.1e}, target 1e-04: {'met' if error < 1e-4 else 'MISSED'}")
    return all(error < 1e-4 for error in errors.values())
