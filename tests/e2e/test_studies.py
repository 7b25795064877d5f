"""The bundled studies, mostly on paced agents. `./tasks bench studies` really runs them all."""

import re

import pytest

from tests.e2e.fleet import Fleet
from tests.e2e.site import ONCE

STUDIES = ["singh", "four-datasets", "multicore", "paradnn", "cpu-strengths"]


def table_rows(text):
    return [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()]


def verdicts(text):
    rows = table_rows(text.split("The claims of")[1].split("\n\n")[1])
    return [row[1] for row in rows[2:]]


@pytest.mark.parametrize("study", STUDIES)
def test_both_forms_are_valid_and_the_quick_one_is_offline(site, study):
    assert site.rows("run", study, "--dry-run")
    assert {row["data"] for row in site.rows("run", study, "--quick", "--dry-run")} == {"synthetic"}


def test_published_figures_stand_beside_stock_runs_and_claims_are_judged(site):
    fleet = Fleet(site)
    fleet.add("cpu")
    text = site.cli("run", "singh", "--quick").stdout
    assert text.count("quick form") == 2
    assert verdicts(text) == ["could not be tested"] * 4

    fleet.add("gpu", nvml="gpus=1")
    assert verdicts(site.cli("run", "singh", "--quick", "--repeat", "1").stdout) == ["unclear"] * 4
    text = site.cli("run", "singh", "--quick", "--repeat", "2").stdout
    assert verdicts(text) == ["held", "held", "held", "did not hold"]
    published = next(row for row in table_rows(text) if row[:2] == ["rnn", "RTX 3060 Laptop"])
    assert published[2:4] == ["3,928", "45.83"]
    (case,) = (row for row in site.rows("compare") if row["case_id"].endswith(f"-{published[4]}"))
    assert (case["workload"], case["device"], case["tuning"]) == ("rnn", "cuda", "stock")
    assert published[5] == f"{case['samples_per_s']:,.0f}"
    assert "RTX 3060" not in text.split("Published figures")[0]
    page = site.cli("report", "-o", "-").stdout
    assert "RTX 3060 Laptop" in page
    assert "did not hold" in page


def test_the_real_worker_runs_a_study_whose_cases_stand_beside_the_published_figures(site):
    text = site.cli("run", "singh", "--quick", "--steps", "2", *ONCE).stdout
    rates = {
        case["workload"]: f"{case['samples_per_s']:,.0f}"
        for case in site.rows("compare")
        if case["tuning"] == "stock"
    }
    rows = table_rows(text.split("Published figures")[1].split("The claims of")[0])
    assert set(rates) == {"fnn", "cnn-mnist", "rnn", "gan"}
    assert {row[0]: row[5] for row in rows if row[0] in rates and row[4] != "-"} == rates


def test_a_changed_model_does_not_stand_beside_the_published_one(site):
    Fleet(site).add("cpu")
    run = ("run", "four-datasets", "--quick", "--repeat", "1")
    assert "samples/s here" in site.cli(*run).stdout
    assert "samples/s here" not in site.cli(*run, "--set", "image=64").stdout


def test_the_scratch_networks_find_their_published_figures(site):
    Fleet(site).add("gpu", nvml="gpus=1")
    text = site.cli("run", "multicore", "--quick", "--repeat", "1").stdout
    rows = table_rows(text.split("Published figures")[1].split("The claims of")[0])
    beside = [row[5] for row in rows if re.match(r"\w+-scratch", row[0])]
    assert len(beside) == 10
    assert all(re.fullmatch(r"c\d+", case) for case in beside)


def test_data_replaces_only_a_studys_images(site):
    rows = site.rows("run", "singh", "--data", "fashion-mnist", "--dry-run")
    assert {(row["workload"] == "fnn", row["data"]) for row in rows} == {
        (True, "synthetic"),
        (False, "fashion-mnist"),
    }


def test_a_sample_is_seeded_and_the_same_for_rivals(site):
    def points(*options, tuning="stock"):
        rows = site.rows("run", "paradnn", "--dry-run", *options)
        return {
            (row["set"], row["global_batch"])
            for row in rows
            if (row["workload"], row["tuning"]) == ("paradnn-fc", tuning)
        }

    assert len(points()) == 24
    assert points() == points(tuning="tuned") != points("--seed", "1")
    assert len(points("--sample", "all")) == 6 * 9 * 4 * 5 * 9


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(("fnn", "--quick"), "only a study"), (("singh", "fnn"), "alone"), (("singj",), "singh")],
)
def test_misuse_is_explained(site, arguments, words):
    assert words in site.cli("run", *arguments, status=2).stderr
