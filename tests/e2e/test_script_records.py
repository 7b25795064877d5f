"""What a script is given, and what is stored of it."""

import json
import subprocess

import pytest

from tests.e2e.scripts import BRIEF, write


def test_a_script_is_recommended_reported_and_repeated_like_any_workload(served):
    write(served, "train(loader(int(sys.argv[1])))")
    served.cli("run", "train.py", *BRIEF, "--batch", "2,8", "--", "{batch}")
    assert "the limit is input" not in served.cli("explain").stdout
    assert "train.py" in served.cli("recommend", "train.py", "--samples", "1M").stdout
    served.cli("report", "-o", "report.html")
    assert "train.py" in (served.folder / "report.html").read_text()
    (row,) = served.rows("run", "--like", served.rows("results")[1]["case_id"])
    assert row["samples"] == 40


def test_placeholders_are_filled_and_the_work_is_the_script_with_its_arguments(served):
    body = "print(json.dumps([os.getcwd(), *sys.argv[1:]]))\ntrain(loader(int(sys.argv[1])))"
    script = write(served, body, "code/train.py")
    (served.folder / "here").mkdir()

    def run(*options, words=()):
        words = ("{batch}", "{device} {seed}", "", "$HOME;`x`", "{epoch}", "--help", *words)
        command = ("run", script, *BRIEF, *options, "--", *words)
        table = served.cli(*command, cwd=served.folder / "here").stdout
        return table, served.rows("results")

    table, (small, large) = run("--batch", "2,8", "--seed", "7")
    assert "speed-up" in table and small["work_hash"] == large["work_hash"]
    assert [(r["global_batch"], r["samples"], r["seed"]) for r in (small, large)] == [
        (2, 10, 7),
        (8, 40, 7),
    ]
    (line,) = served.read("SELECT line FROM logs WHERE run_id = ?", large["run_id"])
    here = str(served.folder / "here")
    assert json.loads(line["line"]) == [here, "8", "cpu 7", "", "$HOME;`x`", "{epoch}", "--help"]
    _, (other_words,) = run("--batch", "2", words=["x"])
    script.write_text(script.read_text() + "\n")
    _, (other_text,) = run("--batch", "2")
    assert len({row["work_hash"] for row in (small, other_words, other_text)}) == 3


def test_the_commit_and_whether_it_was_changed_are_stored(served):
    script = write(served, "train(loader())", "repository/train.py")

    def git(*words):
        who = ("-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "core.hooksPath=none")
        return subprocess.check_output(["git", *who, *words], cwd=script.parent, text=True).strip()

    def recorded():
        campaign = served.submit(script, *BRIEF)
        query = "SELECT git_commit, git_dirty FROM scripts WHERE campaign_id = ?"
        return tuple(served.wait_for_rows(query, campaign)[0].values())

    assert recorded() == (None, None)
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "first")
    (script.parent / "untracked.log").touch()
    assert recorded() == (git("rev-parse", "HEAD"), 0)
    script.write_text(script.read_text() + "\n")
    assert recorded() == (git("rev-parse", "HEAD"), 1)


def test_a_campaign_file_gives_each_case_its_arguments(served):
    write(served, "train(loader(int(sys.argv[1])))", "study/train.py")
    (served.folder / "study/all.yaml").write_text(
        "workload: train.py\ncases:\n  - arguments: [3]\n  - {arguments: ['{batch}'], batch: 6}\n"
    )
    rows = served.rows("run", "study/all.yaml", *BRIEF)
    assert [(row["workload"], row["samples"]) for row in rows] == [
        ("train.py", 15),
        ("train.py {batch}", 30),
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("absent.py", "cannot read the script absent.py"),
        ("train.py --batch 8 -- {bacth}", "--batch would not reach train.py"),
        ("train.py -- {batch}", "give --batch"),
        ("train.py --batch max", "--batch would not reach train.py"),
        ("train.py --global-batch 5 --nodes 2 -- {batch}", "does not divide"),
        ("train.py --precision bf16", "--precision would not reach"),
        ("train.py --tuning stock", "chooses its own"),
        ("train.py --set lr=1 -- {rate}", "lr"),
        ("train.py --until-accuracy 0.9", "not for scripts"),
        ("fnn -- --batch-size 3", "are for a script"),
    ],
)
def test_options_that_would_have_no_effect_are_refused(site, arguments, words):
    write(site, "")
    assert words in site.cli("run", *arguments.split(), status=2).stderr
    assert not site.home.exists()
