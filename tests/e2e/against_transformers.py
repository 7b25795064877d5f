"""Compares the engines with transformers' own models, for tests and benchmarks alike."""

import json
import subprocess

import numpy as np

from tests.e2e.frameworks import python_with_transformers, run_all
from tests.e2e.support import ROOT
from tests.e2e.worker import lower, make_spec, train, with_tensors, worst_error

TOLERANCE = 1e-4
BATCH = 3
# The weights stay as they are given, and the gradients are not clipped.
FROZEN = {"algorithm": "sgd", "learning_rate": 0, "momentum": 0, "clip_norm": 0}
RATE_KEYS = {"dropout": "rate", "attention": "dropout", "grouped_attention": "dropout"}


def ask_transformers(*arguments):
    command = [python_with_transformers(), "-m", "tests.twins.in_transformers"]
    subprocess.run([*command, *map(str, arguments)], cwd=ROOT, check=True)


class Reference:
    """What transformers left in a folder, and our model of the same config.json."""

    def __init__(self, folder):
        self.arrays = np.load(folder / "reference.npz")
        tokens = self.arrays["tokens"]
        self.model = lower(folder / "config.json", length=tokens.shape[1] - 1)
        self.network = self.model["networks"][0]
        # Masks cannot be matched, so the rates are compared apart.
        self.rates = []
        for op in self.network["operators"]:
            if key := RATE_KEYS.get(op["type"]):
                self.rates.append(op[key])
                op[key] = 0
        self.loss = float(self.arrays["loss"])
        self.run = {"steps": 1, "batch": len(tokens), "optimizer": FROZEN, "precision": "ieee"}
        self.given = {"inputs": tokens[:, :-1], "labels": tokens[:, 1:]}
        self.given["weights"] = self.by_name("weights")

    def by_name(self, kind):
        count = sum(key.startswith(f"{kind}/") for key in self.arrays)
        pairs = zip(self.network["parameters"], range(count), strict=True)
        return {parameter["name"]: self.arrays[f"{kind}/{at}"] for parameter, at in pairs}

    def errors(self, finished, gradients):
        # A key's bias has no gradient but rounding, unless positions turn it.
        worst = worst_error(gradients, self.by_name("gradients"), least=1e-2)
        return {"loss": abs(finished["train_loss"] / self.loss - 1), "gradients": worst}

    def unlike_settings(self):
        """Names the dropout and the initial weights where they differ from transformers'."""
        rates = [rate for rate in self.arrays["dropout"].tolist() if rate]
        unlike = ["dropout"] * ([rate for rate in self.rates if rate] != rates)
        for it, deviation in zip(
            self.network["parameters"], self.arrays["deviations"], strict=True
        ):
            normal = it["distribution"] == "normal"
            # The padding's row starts as zeros there, which is at most 2 % of the deviation.
            chance = 4 / np.sqrt(np.prod(it["shape"])) + 0.02 if normal else 1e-6
            if it["distribution"] == "uniform" or abs(it["scale"] - deviation) > chance * deviation:
                unlike.append(it["name"])
        return unlike


def compare(folder, cases, compiled=()):
    """Returns the errors by case, engine and figure. `cases` are those of random_configs.py, by
    name. PyTorch is tuned only for the names in `compiled`, since that takes long."""
    for name, (config, settings) in cases.items():
        (folder / name).mkdir()
        (folder / name / "config.json").write_text(json.dumps(config))
        (folder / name / "case.json").write_text(json.dumps(settings | {"batch": BATCH}))
    ask_transformers("random", folder)
    references = {name: Reference(folder / name) for name in cases}
    errors, specs = {}, {}
    for name, it in references.items():
        errors[name, "description"] = dict.fromkeys(it.unlike_settings(), np.inf)
        tensors = {"given": it.given, "record": ["gradients"]}
        rank = train(folder / name, it.model, engine="native", **tensors, **it.run)
        errors[name, "native"] = it.errors(rank.finished, rank.tensors("gradients"))
        for tuning in ("stock", "tuned"):
            rank = train(folder / name, it.model, tuning=tuning, **tensors, **it.run)
            errors[name, f"libtorch {tuning}"] = it.errors(rank.finished, rank.tensors("gradients"))
            if tuning == "stock" or name in compiled:
                spec = make_spec(it.model, engine="pytorch", tuning=tuning, **it.run)
                specs[f"{name} {tuning}"] = with_tensors(spec, folder / name, given=it.given)
    for label, (events, _) in run_all(folder / "pytorch", "pytorch", specs).items():
        name, tuning = label.split()
        gradients = dict(np.load(folder / "pytorch" / f"{label}.gradients.npz"))
        errors[name, f"pytorch {tuning}"] = references[name].errors(*events["finished"], gradients)
    return {(*key, figure): error for key, own in errors.items() for figure, error in own.items()}
