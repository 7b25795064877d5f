"""Options that each work alone also work together, from the command line to the real worker."""

import itertools
import json
import random

import pytest

from tests.e2e.data_support import make_splits, write_idx, write_sparse
from tests.e2e.test_studies import STUDIES
from tests.e2e.worker import SMALLEST, TRAINABLE

WORKLOADS = [name for name in TRAINABLE if name != "gpt2"]  # transformer-small has its form.
FACTORS = {
    "workload": WORKLOADS,
    "data": ["synthetic", "real"],
    "tuning": ["stock", "tuned"],
    "precision": ["fp32", "bf16", "fp16"],
    "task": ["train", "infer"],
    "engine": ["libtorch", "native", "slide"],
    "ranks": [1, 2],
}
# What the manual says cannot be combined. It is stated again here, so that a wrong refusal fails.
WITHOUT_REAL_DATA = {"fnn", "paradnn-fc", "paradnn-rnn", "transformer", "transformer-small"}
WITHOUT_REAL_DATA |= {"llama-small"}
NATIVE = {"autoencoder", "cnn-224", "cnn-cifar", "cnn-mnist", "cnn-scratch", "fnn", "paradnn-cnn"}
NATIVE |= {"paradnn-fc", "resnet-scratch", "resnet18", "resnet50", "rnn"}
LARGE = {"alexnet", "densenet121", "paradnn-cnn", "resnet-scratch", "resnet18", "resnet50"}
LARGE |= {"transformer", "vgg16", "vit-b16"}


def is_allowed(workload, data, tuning, precision, task, engine, ranks):
    if data == "real" and workload in WITHOUT_REAL_DATA:
        return False
    if (engine != "libtorch" or workload == "xmc") and (precision, ranks) != ("fp32", 1):
        return False
    if engine == "slide":
        return (workload, task, tuning) == ("xmc", "train", "tuned")
    return engine == "libtorch" or workload in NATIVE


def is_slow(workload, _data, _tuning, precision, task, _engine, ranks):
    """These take minutes on a CPU, and quicker cases have all their pairs."""
    return workload in LARGE and task == "train" and (precision, ranks) != ("fp32", 1)


def pairs_of(case):
    return set(itertools.combinations(enumerate(case), 2))


def pairwise(seed):
    """Allowed cases, in which every two values that may meet do so at least once."""
    cases = [case for case in itertools.product(*FACTORS.values()) if is_allowed(*case)]
    random.Random(seed).shuffle(cases)
    pairs = {case: pairs_of(case) for case in cases}
    missing = set().union(*pairs.values())
    cases = [case for case in cases if not is_slow(*case)]
    chosen = []
    while missing:
        chosen.append(max(cases, key=lambda case: len(pairs[case] & missing)))
        assert pairs[chosen[-1]] & missing, missing
        missing -= pairs[chosen[-1]]
    return chosen


CASES = pairwise(seed=1)


def write_images(site):
    return write_idx(site.folder / "images", make_splits(classes=2, train=6, test=2))


def write_labels(site):
    rows = "".join(f"{i % 20} {i % 20}:1 {20 + i % 7}:1\n" for i in range(400))
    return write_sparse(site.folder / "labels", *["400 27 20\n" + rows] * 2)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_every_pair_of_values(site, workload):
    real = write_labels(site) if workload == "xmc" else write_images(site)
    cases = [dict(zip(FACTORS, case, strict=True)) for case in CASES if case[0] == workload]
    for case in cases:
        if workload != "xmc" or case["data"] == "synthetic":  # Real data sets xmc's sizes.
            case["set"] = SMALLEST.get(workload, {})
        case["data"] = str(real) if case["data"] == "real" else "synthetic"
        case["ranks-per-node"] = case.pop("ranks")
    common = {"device": "cpu", "threads": 1, "repeat": 1}
    common |= {"steps": 2, "batch": 1, "limit": 2}
    (site.folder / "cross.yaml").write_text(json.dumps(common | {"cases": cases}))
    rows = site.rows("run", "cross.yaml")

    shared = ("data", "tuning", "precision", "task", "engine")
    assert sorted((*(row[key] for key in shared), row["ranks"]) for row in rows) == sorted(
        (*(case[key] for key in shared), case["ranks-per-node"]) for case in cases
    )
    for row in rows:
        assert (row["state"], row["samples"]) == ("succeeded", 2 * row["ranks"]), row["detail"]
        scored = row["task"] == "train" and workload != "gan"
        assert (row["test_loss"] is not None) == scored


@pytest.mark.parametrize("study", STUDIES)
def test_every_case_of_a_quick_study_runs_on_real_data(site, study):
    how = (study, "--quick", "--data", write_images(site), "--device", "cpu", "--limit", 4)
    how += ("--steps", 2, "--repeat", 1)
    planned = site.rows("run", *how, "--dry-run")
    rows = site.rows("run", *how)
    assert [row["detail"] for row in rows if row["state"] != "succeeded"] == []
    assert {(row["workload"], row["engine"]) for row in rows} == {
        (row["workload"], row["engine"]) for row in planned
    }
    for row in rows:
        assert row["steps"] == 2
        assert (row["data"] == "synthetic") == (row["workload"] in {*WITHOUT_REAL_DATA, "xmc"})
