"""What a run leaves for people to read: its log, its rows, its progress and its warnings."""

import os
import pty
import re
import subprocess

import pytest

from tests.e2e.fleet import Fleet
from tests.e2e.invariants import check_invariants
from tests.e2e.scripts import BRIEF, write
from tests.e2e.site import ONCE
from tests.e2e.support import BIN

TINY_MODEL = "{input: 8, layers: [{dense: $classes}], optimizer: {sgd: {lr: 0.01}}, batch: 2}"


@pytest.mark.parametrize("end", ["\\n", "\\r"])
def test_a_log_keeps_its_start_and_its_end(site, end):
    body = f"""
print("the first line", file=sys.stderr)
for i in range(8000):
    print(f"preparing {{i:5}}/8000 |{{'#' * 40}}|", end="{end}", file=sys.stderr)
print("shard 7 is corrupt", file=sys.stderr)
try:
    open("settings.json")
except OSError as error:
    raise RuntimeError("cannot start") from error
"""
    site.cli("run", write(site, body), *BRIEF, status=1)
    lines = [row["line"] for row in site.sql("SELECT line FROM logs ORDER BY sequence")]
    log = "\n".join(lines)
    assert lines[0] == "the first line" and len(log) < 270_000
    assert re.search(r"cut.*shard 7 is corrupt.*FileNotFoundError.*cannot start", log, re.DOTALL)


@pytest.mark.parametrize("work", ["worker", "script"])
def test_many_short_epochs_are_no_flood(site, work):
    (site.folder / "tiny.yaml").write_text(TINY_MODEL)
    target = ("tiny.yaml", "--engine", "native", "--limit", "2", "--batch", "2")
    if work == "script":
        target = (
            write(site, "while True:\n    for _ in trainbench.steps(range(1), samples=2): pass"),
        )
    (row,) = site.rows("run", *target, *ONCE, "--epochs", "70000")
    assert (row["steps"], row["samples"]) == (70_000, 140_000)
    (windows,) = site.sql("SELECT sum(steps) AS steps, sum(seconds) AS seconds FROM windows")
    assert windows == {"steps": 70_000, "seconds": pytest.approx(row["train_s"])}
    assert site.sql("SELECT max(epoch) AS last FROM epochs") == [{"last": 70_000}]
    check_invariants(site)


def test_rows_and_progress_lines_name_what_varies(site):
    write(site, "train(loader())")
    sweep = ("--set", "workers=2,4", "--batch", "8,16", "--", "{workers}", "{batch}")
    progress = site.cli("run", "train.py", *BRIEF, *sweep).stderr
    campaign = progress.split()[1]
    for text in (progress, site.cli("results").stdout, site.cli("status", campaign).stdout):
        assert set(re.findall(r"workers=(\d), batch (\d+)", text)) == {
            (workers, batch) for workers in "24" for batch in ("8", "16")
        }


def test_the_bar_shows_the_time_left(site):
    write(site, "train(loader())")
    ours, theirs = pty.openpty()
    env = {name: value for name, value in site.env.items() if name != "NO_COLOR"} | {
        "TERM": "xterm"
    }
    command = [BIN / "trainbench", "run", "train.py", *ONCE[:-1], "3", "--seconds", "1.5"]
    with subprocess.Popen(
        command, env=env, cwd=site.folder, stdout=subprocess.DEVNULL, stderr=theirs
    ):
        os.close(theirs)
        shown = b""
        while b"[3/3]" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert re.search(rb"\] [12]/3, [\d.]+ s left", shown)


def test_the_warnings_that_compare_prints_are_stored(site):
    Fleet(site).add("a", drift=0.05)
    printed = site.cli("run", "fnn", "--threads", "1", "--repeat", "6").stderr
    (warning,) = re.findall(r"warning: c1: (throughput fell.*)", printed)
    assert printed.count("throughput fell") == 1
    assert warning in site.rows("results")[0]["warnings"].splitlines()


def test_a_run_says_how_its_data_was_read_and_like_keeps_a_layout_only_with_that_data(site):
    for folder in ("parts/part_1", "parts/part_2", "pets/cat", "pets/dog"):
        (site.folder / folder).mkdir(parents=True)
        for number in range(10):
            pixels = os.urandom(16)
            (site.folder / folder / f"{number}.pgm").write_bytes(b"P5 4 4 255\n" + pixels)
    options = ("cnn-mnist", *ONCE, "--steps", "1", "--batch", "2", "--data", "./parts")
    assert "--layout" in site.cli("run", *options, status=1).stderr
    first = site.cli("run", *options, "--layout", "classes", "--name", "first").stderr
    assert re.search(r"^data: .*2 classes \(part_1, part_2\)", first, re.MULTILINE)
    site.cli("run", "--like", "first")
    assert "(cat, dog)" in site.cli("run", "--like", "first", "--data", "./pets").stderr
    layouts = site.sql(
        "SELECT request ->> '$.sweeps[0].layout' AS it FROM campaigns ORDER BY submitted_at"
    )
    assert [row["it"] for row in layouts] == [None, "classes", "classes", None]
