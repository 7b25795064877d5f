"""Writes small training scripts, as a user would."""

from tests.e2e.site import ONCE

BRIEF = (*ONCE, "--steps", "5")

# A script without a framework starts at once.
PRELUDE = """
import json, os, sys, time
import trainbench

class Rows:
    def __init__(self, count):
        self.shape = (count, 3)

def loader(count=4, batches=10**9):
    for _ in range(batches):
        yield {"name": "x", "images": Rows(count)}, Rows(count)

def train(batches, **options):
    for batch in trainbench.steps(batches, **options):
        time.sleep(0.002)
"""


def write(site, body, name="train.py", prelude=PRELUDE):
    path = site.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(prelude + body)
    return path
