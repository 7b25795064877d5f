"""--accumulate, --recompute and the memory estimate, from the command line."""

import pytest

TINY = ("llama-small", "--set", "layers=1", "--set", "length=16", "--device", "cpu")


def dry_run(site, *words):
    return site.rows("run", *words, "--dry-run")


@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        (("llama-small", "--recompute"), ["on"]),
        (("--recompute", "llama-small"), ["on"]),
        (("llama-small", "--recompute", "off,on"), ["off", "on"]),
        (("--recompute=false,true", "llama-small"), ["off", "on"]),
    ],
)
def test_recompute_stands_alone_or_takes_a_list(site, words, wanted):
    assert [row["recompute"] for row in dry_run(site, *words)] == wanted


def test_the_estimate_has_the_known_parts_of_an_8b_model(site):
    options = ("--device", "cuda", "--precision", "bf16", "--set", "length=8192")
    options += ("--tuning", "stock,tuned", "--recompute", "off,on")
    rows = dry_run(site, "llama-3.1-8b", *options)
    stock, recomputed, tuned, _ = sorted(rows, key=lambda row: (row["tuning"], row["recompute"]))
    for part, size in {"weights": 4, "gradients": 4, "optimizer": 8}.items():
        assert stock[f"estimated_{part}_bytes"] == size * 8_030_261_248
    logits = 4 * 8192 * 128_256
    assert tuned["estimated_logits_bytes"] < logits <= stock["estimated_logits_bytes"]
    assert recomputed["estimated_activations_bytes"] < stock["estimated_activations_bytes"] / 8
    shown = site.cli("show", "llama-3.1-8b", "--batch", 2).stdout
    assert all(word in shown for word in ("activations", "logits", "59.8 GiB"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("fnn", "--accumulate", 2, "--engine", "native"), "has no --accumulate"),
        (("fnn", "--recompute", "--task", "infer"), "only for training"),
        (("fnn", "--accumulate", 4, "--global-batch", 3), "cannot fill the 4 micro-batches"),
        (("fnn", "--accumulate", 0), "--accumulate"),
    ],
)
def test_what_cannot_be_done_is_refused(site, words, cause):
    assert cause in site.cli("run", *words, "--dry-run", status=2).stderr


def test_micro_batches_count_in_the_step_and_leave_the_work_alone(site):
    options = ("--batch", 2, "--accumulate", "1,3", "--steps", 2, "--repeat", 1, "--limit", 12)
    site.cli("run", *TINY, *options, "--recompute")
    rows = site.rows("results")
    columns = ("accumulate", "recompute", "batch_per_rank", "global_batch", "samples")
    found = sorted(tuple(row[column] for column in columns) for row in rows)
    assert found == [(1, 1, 2, 2, 4), (3, 1, 2, 6, 12)]
    assert rows[0]["work_hash"] == rows[1]["work_hash"]
    case = next(row["case_id"] for row in rows if row["accumulate"] == 3)
    (again,) = dry_run(site, "--like", case)
    assert (again["accumulate"], again["recompute"], again["global_batch"]) == (3, "on", 6)
