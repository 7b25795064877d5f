"""--repeat auto, --like, the upgrade gate, explain and recommend."""

import contextlib
import shlex
import sqlite3

import numpy as np
import pytest
from scipy import stats

from tests.e2e.fleet import Fleet
from tests.e2e.site import ONCE, QUICK
from tests.e2e.support import ROOT


@pytest.mark.parametrize(("pace", "rounds"), [({"noise": 0.002}, 10), ({"drift": 0.01}, 30)])
def test_auto_repeat_stops_when_intervals_are_narrow_and_pairs_the_rounds(site, pace, rounds):
    Fleet(site).add("a", **pace)
    runs = site.rows("run", "fnn", "--tuning", "stock,tuned", "--repeat", "auto")
    assert [run["tuning"] for run in runs] == ["stock", "tuned", "tuned", "stock"] * (rounds // 2)
    stock, tuned = (
        np.log([run["samples_per_s"] for run in runs if run["tuning"] == tuning])
        for tuning in ("stock", "tuned")
    )
    _, case = site.rows("compare")
    assert (case["interval_method"], case["state"], case["runs"]) == ("paired", "succeeded", rounds)
    interval = np.exp(stats.ttest_rel(tuned, stock).confidence_interval())
    assert [case["speedup_low"], case["speedup_high"]] == pytest.approx(interval)
    assert ("throughput fell by" in site.cli("compare").stderr) == ("drift" in pace)


def test_the_gate_pairs_devices_and_says_what_changed(site):
    fleet = Fleet(site)
    speeds = {"a": 1, "b": 1.5}  # Far more than the gate must see.
    for name, speed in speeds.items():
        fleet.add(name, speed=speed)
    site.cli("run", "fnn", "gan", "--on", "each", "--name", "before")

    def gate(factor, *changes, **pace):
        for name, speed in speeds.items():
            fleet.pace(name, speed=speed * factor, version="LibTorch 2.11.0", **pace)
        site.cli("run", "--like", "before", "--name", "after", *changes, status=None)
        command = ("compare", "before", "after", "--fail-if-slower", "5%")
        done = site.cli(*command, status=None)
        verdict = done.stdout.splitlines()[-1].split(":")[0]
        assert done.returncode == (verdict != "pass")
        return verdict, site.rows(*command, status=None), done.stdout

    verdict, rows, text = gate(1)
    assert (verdict, [row["paired_devices"] for row in rows]) == ("pass", [2, 2])
    assert "LibTorch 2.10.0 -> LibTorch 2.11.0" in text
    verdict, rows, _ = gate(0.9)
    assert (verdict, rows[0]["ratio"]) == ("fail", pytest.approx(0.9, abs=0.02))
    assert gate(0.95, noise=0.2)[0] == "inconclusive"
    assert gate(1, fail="gan")[0] == "fail"
    verdict, rows, _ = gate(1, "--batch", "64")  # The GAN's own.
    assert sorted(row["verdict"] for row in rows) == ["only after", "only before", "pass"]
    assert "5%" in site.cli("compare", "before", "after", "--fail-if-slower", "5", status=2).stderr


@pytest.mark.parametrize(("devices", "verdict"), [("cpu,cuda", "fail"), (None, "inconclusive")])
def test_the_gate_does_not_pass_when_the_gpu_has_gone(site, devices, verdict):
    fleet = Fleet(site)
    agent = fleet.add("a", nvml="gpus=1")
    site.cli("run", "fnn", "--name", "before", *(("--device", devices) if devices else ()))
    agent.terminate()
    agent.wait()
    fleet.add("a", nvml="gpus=1", cuda=False)
    site.cli("run", "--like", "before", "--name", "after", status=None)
    done = site.cli("compare", "before", "after", "--fail-if-slower", "20%", status=1)
    assert done.stdout.splitlines()[-1].startswith(verdict)


def test_like_keeps_a_cases_hardware_kind_and_an_unmet_selector(site):
    fleet = Fleet(site)
    fleet.add("plain")
    fleet.add("large", nvml="gpus=1")
    options = ("--device", "cpu", "--steps", "2", "--repeat", "1")
    runs = site.rows("run", "fnn", *options)
    assert sorted(run["node"] for run in runs) == ["large", "plain"]
    for run in runs:
        assert [row["node"] for row in site.rows("run", "--like", run["case_id"])] == [run["node"]]
    assert len(site.rows("run", "--like", runs[0]["case_id"], "--on", "each")) == 2

    site.cli("run", "fnn", "--on", "tag=later", *options, status=1)
    (unmet,) = site.rows("results")
    fleet.add("later", options=("--tag", "later"))
    assert [row["node"] for row in site.rows("run", "--like", unmet["case_id"])] == ["later"]


def test_like_repeats_one_case_with_changes(site):
    Fleet(site).add("a")
    options = ("--set", "nodes=32,64", "--set", "layers=2", "--seed", "5", "--steps", "7")
    _, run = site.rows("run", "paradnn-fc", *options, "--repeat", "1")
    rows = site.rows("run", "--like", run["case_id"], "--batch", "8,16")
    assert [(row["work_hash"], row["seed"], row["global_batch"]) for row in rows] == [
        (run["work_hash"], 5, batch) for batch in (8, 16)
    ]
    assert "either" in site.cli("run", "fnn", "--like", run["case_id"], status=2).stderr


def test_one_command_measures_all_ceilings_that_explain_lacks(site):
    plan = {"metrics": {"traffic_per_step": 1e6}, "finished": {"flops_per_sample": 1000}}
    Fleet(site).add("a", nvml="gpus=1", **plan)
    options = ("--precision", "fp32,bf16", "--threads", "1,2", "--repeat", "1")
    site.cli("run", "fnn", *options, "--device", "cpu", "--name", "sweep")
    steps = site.rows("explain")
    assert {step["limit"] for step in steps} == {"unknown"}
    (command,) = {step["next"] for step in steps}
    assert command.endswith("matmul memory --device cpu --threads 1,2 --precision fp32,bf16")
    site.cli(*shlex.split(command)[1:], "--repeat", "1")
    steps = site.rows("explain", "sweep")
    assert all(step["peak_flops_per_s"] and step["peak_bytes_per_s"] for step in steps)
    # They use next to nothing of either.
    assert {step["limit"] for step in steps} == {"unclear"}


def test_explain_places_a_real_run_on_the_roofline(site):
    # A small batch stays far below the ceiling, even if other tests slow the ceiling's run.
    (run,) = site.rows("run", "fnn", "--batch", "2", "--seconds", "0.3", *ONCE)
    (step,) = site.rows("explain", run["run_id"])
    parts = [step[part] for part in ("input", "forward", "backward", "update")]
    assert min(parts) > 0
    assert sum(parts) == pytest.approx(1)
    assert (step["flops_utilisation"], step["communication"]) == (None, None)
    assert step["flops_per_s"] == pytest.approx(run["flops_per_sample"] * run["samples_per_s"])

    done = site.cli("run", "matmul", "memory", "--steps", "3", *ONCE)
    assert "GFLOP/s" in done.stdout
    assert "GB/s" in done.stdout
    matmul, memory = site.rows("results")
    (step,) = site.rows("explain", run["campaign_id"])
    assert step["peak_flops_per_s"] == pytest.approx(3 * 2 * 1024**3 / matmul["train_s"])
    assert step["peak_bytes_per_s"] == pytest.approx(1e6 * memory["samples_per_s"])
    assert step["flops_utilisation"] == pytest.approx(
        step["flops_per_s"] / step["peak_flops_per_s"]
    )
    assert step["limit"] != "unknown"
    site.cli(*shlex.split(step["next"])[1:], "--dry-run")
    assert "has no GPU" in site.cli("run", "transfer", status=1).stderr
    assert "no run of a model" in site.cli("explain", status=2).stderr


def test_every_suggested_command_is_accepted(site):
    fleet = Fleet(site)
    for name in "ab":
        fleet.add(name, nvml="gpus=2")
    site.cli("run", "matmul", "memory", "--threads", "2", "--repeat", "1")
    for options in ("fnn --engine native", "fnn --engine native --task infer", "xmc", "fnn"):
        site.cli("run", *options.split(), "--threads", "2", "--repeat", "1")
    with contextlib.closing(sqlite3.connect(site.home / "results.db")) as db:
        # At its ceiling and with hardly any traffic, the limit of every case is compute.
        db.executescript("""
            UPDATE stored_metrics SET value = 1e12 WHERE name = 'ceiling';
            UPDATE stored_runs SET flops_per_sample = CAST(1e12 * train_s / samples AS INTEGER);
            UPDATE stored_cases SET mean_unmasked_flops_per_sample = NULL;
            INSERT OR REPLACE INTO stored_metrics
            SELECT id, 0, 'traffic_per_step', 1, '', NULL FROM stored_runs""")
    steps = site.rows("explain", "--all")
    assert {step["limit"] for step in steps} == {"compute"}
    commands = [step["next"] for step in steps]
    for campaign in sorted({step["case_id"].split("-")[0] for step in steps}):
        (workload,) = {row["workload"] for row in site.rows("results", campaign)}
        late = ("--samples", "1G", "--deadline", "1s")
        lines = site.cli("recommend", workload, campaign, *late).stdout.splitlines()
        commands += [line.split(": ")[1] for line in lines if line.startswith("Measure next")]
    options = {shlex.split(command)[4] for command in commands}
    assert options >= {"--batch", "--precision", "--tuning"}
    for command in commands:
        site.cli(*shlex.split(command)[1:])


def test_clients_query_only_views():
    store = ROOT / "coordinator/store"
    files = [*store.glob("*queries.*"), *store.glob("evidence.*")]
    files += [
        *(ROOT / "coordinator/client").rglob("*.cc"),
        *(ROOT / "coordinator/client").rglob("*.h"),
    ]
    assert any("FROM results" in file.read_text() for file in files)
    assert [file.name for file in files if "stored_" in file.read_text()] == []


def test_explain_names_a_planted_input_limit(site):
    (site.folder / "glance.yaml").write_text(
        "input: [3, 512, 512]\nclasses: 2\nobjective: classify\noptimizer: {sgd: {lr: 0.01}}\n"
        "batch: 32\nlayers: [{max_pool: {kernel: 1, stride: 512}}, flatten, {dense: $classes}]\n"
    )
    site.cli("run", "glance.yaml", "--tuning", "stock", "--steps", "3", *ONCE)
    text = site.cli("explain").stdout
    assert "the limit is input" in text
    assert "--tuning stock,tuned" in text


@pytest.mark.parametrize(("reasons", "throttled"), [("0x40", True), ("0x4", False)])
def test_explain_names_throttling_but_not_the_power_cap(site, reasons, throttled):
    fleet = Fleet(site)
    fleet.add("hot", nvml=f"gpus=2 throttle.1={reasons}", hold=True)
    site.submit("fnn", "--device", "cuda", "--ranks-per-node", "all", "--repeat", "1")
    site.wait_for_rows("SELECT * FROM telemetry WHERE phase = 'measure' AND rank = 1")
    fleet.pace("hot")
    (run,) = site.rows("watch")
    assert (run["ranks"], run["global_batch"]) == (2, 256)
    (step,) = site.rows("explain")
    assert (step["limit"] == "throttling") == throttled
    assert ("a GPU on hot was throttled (too hot)" in site.cli("compare").stderr) == throttled


def test_explain_reads_a_sweep(site):
    Fleet(site).add("a")
    site.cli("run", "paradnn-fc", "--set", "nodes=32,256,1024", "--batch", "4,64", "--repeat", "2")
    text = site.cli("explain").stdout
    assert text.count("the best batch is 64") == 3
    assert "Sensitivity of paradnn-fc" in text


def test_recommend_ranks_for_each_goal_and_writes_sbatch_lines(site):
    fleet = Fleet(site)
    fleet.add("gpu", nvml="gpus=2")
    options = ("--ranks-per-node", "1,2", "--global-batch", "64", "--tuning", "stock,tuned")
    site.cli("run", "fnn", "--threads", "1", *options)

    def ranking(*arguments, **options):
        rows = site.rows("recommend", "fnn", "--epochs", "1000", *arguments, **options)
        return [row for row in rows if row["tuning"] == "stock" and row["place"]]

    best, *others = ranking()
    assert (best["device"], best["ranks"], len(others)) == ("cuda", 2, 3)
    assert best["time_s"] == pytest.approx(1000 * 60000 / best["samples_per_s"])
    assert best["time_s_low"] == pytest.approx(1000 * 60000 / best["samples_per_s_high"])
    for line in ("nodes=1", "ntasks-per-node=2", "gpus-per-node=2", "mem=8G", "time=0-00:10:00"):
        assert f"#SBATCH --{line}" in best["sbatch"].splitlines()
    assert [row["ranks"] for row in ranking("--minimize", "gpu-hours")] == [1, 2]
    assert [row["ranks"] for row in ranking("--minimize", "gpu-hours", "--deadline", "10m")] == [2]
    assert ranking("--minimize", "energy", status=1) == []
    assert ranking("--minimize", "cost", status=1) == []
    (site.home / "site.yaml").write_text("currency: EUR\nprice: {core_hour: 0.05, gpu_hour: 2}\n")
    best = ranking("--minimize", "cost")[0]
    assert (best["device"], best["ranks"], best["unit"]) == ("cpu", 1, "EUR")
    assert best["value"] == pytest.approx(0.05 * best["time_s"] / 3600)
    assert "GPU hours" in site.cli("recommend", "--samples", "1.5M").stdout
    site.cli("run", "fnn", "gan", "--repeat", "1")
    assert "name one of fnn, gan" in site.cli("recommend", "--epochs", "1", status=2).stderr


def test_tuned_runs_are_ranked_and_only_stock_ones_give_a_time(site):
    Fleet(site).add("a")
    site.cli("run", "fnn", "--threads", "1", "--batch", "32,128", "--repeat", "2")
    job = ("recommend", "--samples", "100M", "--deadline", "12h")
    first, second = site.rows(*job)
    assert [(row["place"], row["global_batch"]) for row in (first, second)] == [(1, 128), (2, 32)]
    assert [first[name] for name in ("time_s", "training_s", "value")] == [None] * 3
    assert second["relative_value"] == pytest.approx(4 / 3, rel=0.05)
    text = site.cli(*job).stdout
    assert "--time" not in text and "--mem" not in text
    assert "own tuned loop" in text and "cannot judge the deadline" in text
    assert f"Measure next: {first['next']}" in text

    site.cli(*shlex.split(first["next"])[1:])
    first, _ = site.rows(*job)
    assert (first["tuning"], first["global_batch"], first["verdict"]) == ("stock", 128, "best")
    assert first["time_s"] == pytest.approx(1e8 * 144 / 128 / 1e4, rel=0.03)
    text = site.cli(*job).stdout
    assert text.count("#SBATCH --time") == 1
    assert "assumes that global batches from 32 to 128 learn as much" in text
    assert "Measure next" not in text  # There is no second node.
    (fixed,) = site.rows(*job, "--global-batch", "32")
    assert (fixed["place"], fixed["global_batch"]) == (1, 32)
    assert "one of 32, 128" in site.cli(*job, "--global-batch", "64", status=2).stderr


def test_a_job_is_given_in_tokens(site):
    Fleet(site).add("a", finished={"tokens": 100 * 4 * 64})
    site.cli("run", "llama-small", "--tuning", "stock", "--batch", "4", *ONCE)
    for text, tokens in (("15B", 15e9), ("15e9", 15e9), ("300M", 3e8), ("1.5T", 1.5e12)):
        (job,) = site.rows("recommend", "--tokens", text)
        assert job["time_s"] == pytest.approx(tokens / job["tokens_per_s"])
        assert job["verdict"] == "one run, no interval"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("recommend", "fnn"), "one of --epochs, --samples and --tokens"),
        (("recommend", "fnn", "--epochs", "1", "--tokens", "15B"), "a job of one size"),
        (("recommend", "fnn", "--epochs", "0"), "--epochs cannot be '0'"),
        (("recommend", "fnn", "--epochs", "1", "--minimize", "costs"), "did you mean 'cost'"),
        (("recommend", "fnn", "--epochs", "1", "--deadline", "soon"), "12h"),
        (("recommend", "gan", "--epochs", "1"), "trainbench run"),
        (("run", "matmul", "--batch", "8"), "has no batch"),
        (("run", *QUICK[:-1], "often"), "or auto"),
        (("check", "--accuse", "15"), "5%"),
    ],
)
def test_bad_input_is_refused_with_the_remedy(site, arguments, words):
    assert words in site.cli(*arguments, status=2).stderr
