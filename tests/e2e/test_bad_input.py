"""Each mistake gets one clear message, and nothing falls back or hangs."""

import gzip
import os
import re
import signal

import pytest

from tests.e2e.site import ENDLESS, QUICK
from tests.e2e.support import FASHION_MNIST, gpu_count, require_fashion_mnist


def messages(done):
    return [line for line in done.stderr.splitlines() if line.startswith("trainbench:")]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("run cnn-minst", "unknown workload 'cnn-minst'; did you mean 'cnn-mnist'?"),
        ("run fnn --thread 2", "unknown option '--thread'; did you mean '--threads'?"),
        ("comapre", "unknown command 'comapre'; did you mean 'compare'?"),
        ("run fnn --batch 0", "--batch cannot be '0'"),
        ("run fnn --batch -4", "--batch cannot be '-4'"),
        ("run fnn --threads 1,,2", "--threads cannot be '1,,2'"),
        ("run fnn --seconds nan", "--seconds cannot be 'nan'"),
        ("run fnn --repeat 0", "--repeat cannot be '0'"),
        ("run fnn --steps 1 --epochs 1", "only one of"),
        ("run fnn --device gpu", "unknown device 'gpu'; did you mean 'cuda'?"),
        ("run fnn --precision float16", "did you mean 'fp16'?"),
        ("run fnn --gpus 2", "did you mean '--ranks-per-node'?"),
        ("run fnn --batch-size 32", "did you mean '--batch'?"),
        ("run fnn --lr 0.1", "the learning rate is part of the workload"),
        ("run fnn --batch 32 64", "with commas, as in --batch 32,64"),
        ("run img.py --workers 4", "as in `img.py -- --workers ...`"),
        ("run img.py photos/", "a script's own arguments go after `--`"),
        ("run python img.py", "so run: trainbench run img.py"),
        ("run fnn --format xml", "unknown format 'xml'"),
        ("run fnn --on lab1", "--on cannot be 'lab1'"),
        ("run fnn --global-batch 1 --ranks-per-node 2", "--global-batch cannot be 1"),
        ("run resnet18 --set stme=cifar", "did you mean 'stem'?"),
        ("run cnn-mnist --data fashion-minst", "did you mean 'fashion-mnist'?"),
        ("run cnn-mnist --data ./nowhere", "there is no data at"),
        ("run cnn-mnist --until-accuracy 88", "give a fraction"),
        ("run gan --until-accuracy 0.5", "has no accuracy"),
        ("run allreduce", "needs at least two ranks"),
        ("run absent.yaml", "absent.yaml"),
        ("compare", "there are no results in"),
    ],
)
def test_bad_usage_is_refused_before_anything_is_queued(site, command, words):
    done = site.cli(*command.split(), status=2)
    assert len(done.stderr.splitlines()) == 1
    assert words in done.stderr
    assert not site.home.exists()


def test_help_comes_also_as_a_command(site):
    assert site.cli("help", "run").stdout == site.cli("run", "--help").stdout


def test_sqls_help_names_every_view_for_users(site):
    site.cli("run", *QUICK)
    views = {row["name"] for row in site.sql("SELECT name FROM sqlite_master WHERE type = 'view'")}
    views = {name for name in views if not name.startswith("client_")}
    assert views <= set(re.findall(r"\w+", site.cli("sql", "--help").stdout))


@pytest.mark.parametrize(
    ("line", "wrong"),
    [
        (1, "workload: cnn-minst"),
        (2, "data: synthetic."),
        (3, "repeat: 0"),
        (6, "    tuning: fast"),
    ],
)
def test_a_campaign_files_error_names_the_line_that_is_wrong(site, line, wrong):
    lines = ["workload: cnn-mnist", "data: synthetic", "repeat: 2", "cases:", "  - batch: 32", ""]
    lines[line - 1] = wrong
    (site.folder / "plan.yaml").write_text("\n".join(lines))
    assert f"plan.yaml, line {line}:" in site.cli("run", "plan.yaml", "--dry-run", status=2).stderr


def test_cuda_without_a_gpu_does_not_fall_back(site):
    env = {"CUDA_VISIBLE_DEVICES": ""} if gpu_count() else {}
    done = site.cli("run", "fnn", "gan", "--device", "cuda", status=1, env=env)
    (message,) = messages(done)
    assert "no agent can run --device cuda" in message
    assert {(row["state"], row["device"]) for row in site.rows("results")} == {("failed", "cuda")}


def test_cut_off_data_fails_once_and_is_not_replaced(site):
    require_fashion_mnist()
    folder = site.folder / "idx"
    folder.mkdir()
    for source in FASHION_MNIST.glob("*-ubyte.gz"):
        with gzip.open(source) as whole:
            (folder / source.stem).write_bytes(whole.read(100_000))
    done = site.cli("run", "cnn-mnist", "--data", "idx", "--threads", "1,2", status=1)
    (message,) = messages(done)
    assert "images-idx3-ubyte" in message
    assert {(row["reason"], row["repeat"]) for row in site.rows("results")} == {("bad_data", 1)}


def test_a_killed_worker_fails_its_run_with_the_reason(site):
    site.submit(*ENDLESS)
    site.wait_for_windows()
    (worker,) = site.workers()
    os.kill(worker, signal.SIGKILL)
    (row,) = site.rows("watch", status=1)
    assert (row["state"], row["reason"], row["samples_per_s"]) == ("failed", "worker_killed", None)
    assert "rank 0" in row["detail"]
    assert "phase measure: the worker was killed by signal 9" in row["detail"]
    assert "signal 9" in site.cli("logs").stdout
    site.cli("run", *QUICK)


def test_sql_only_reads(site):
    site.cli("run", *QUICK)
    for query in ("DELETE FROM stored_runs", "ATTACH 'x.db' AS x", "PRAGMA user_version = 9"):
        assert "not allowed" in site.cli("sql", query, status=2).stderr
    assert "no such column" in site.cli("sql", "SELECT nothing_here FROM results", status=2).stderr
    assert site.sql("SELECT count(*) AS n FROM results") == [{"n": 1}]
