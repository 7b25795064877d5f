"""With published weights, the worker's loss on a real text against transformers'.

It downloads both models from Hugging Face, about 0.8 GB, unless they are in its cache."""

import tempfile
from pathlib import Path

from tests.e2e.against_transformers import TOLERANCE, Reference, ask_transformers
from tests.e2e.support import ROOT
from tests.e2e.worker import train

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
TEXT, LENGTH = ROOT / "CONTRIBUTING.md", 256


def check(name: str, folder: Path) -> bool:
    ask_transformers("published", folder, name, TEXT, LENGTH)
    it = Reference(folder)
    print(f"{name}, {LENGTH} tokens of {TEXT.name}: transformers {it.loss:.7f}")
    met = True
    for tuning in ("stock", "tuned"):
        rank = train(folder, it.model, tuning=tuning, given=it.given, **it.run)
        loss = rank.finished["train_loss"]
        error = abs(loss - it.loss)
        verdict = f"target at most {TOLERANCE:g}: {'met' if error <= TOLERANCE else 'MISSED'}"
        print(f"  {tuning} {loss:.7f}, off by {error:.1e}, {verdict}", flush=True)
        met &= error <= TOLERANCE
    return met


def run() -> bool:
    met = True
    for name in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            met &= check(name, Path(folder))
    return met
