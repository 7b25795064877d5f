"""Loss and gradients of seeded random configs, in both engines and tunings, against transformers'.

BENCH_CONFIGS sets how many there are of each type (12). One of each is also compiled."""

import os
import tempfile
from pathlib import Path

from tests.e2e.against_transformers import TOLERANCE, compare
from tests.e2e.random_configs import random_cases


def run() -> bool:
    cases = random_cases(int(os.environ.get("BENCH_CONFIGS", 12)))
    with tempfile.TemporaryDirectory() as folder:
        errors = compare(Path(folder), cases, compiled=random_cases(1))
    wrong = {key: error for key, error in errors.items() if not error < TOLERANCE}
    for (name, engine, figure), error in wrong.items():
        print(f"{name}, {engine}: {figure} off by {error:.1e}, with {cases[name]}")
    for way in sorted({key[1:] for key in errors}):
        own = [error for key, error in errors.items() if key[1:] == way]
        print(f"{', '.join(way)}: worst error {max(own):.1e} in {len(own)} configs")
    print(f"Target at most {TOLERANCE:g}: {'MISSED' if wrong else 'met'}")
    return not wrong
