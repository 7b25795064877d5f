"""Tokens per second, and the share of a device's peak that a model uses."""

import html

import pytest

from tests.e2e.fleet import Fleet
from tests.e2e.site import ONCE
from tests.e2e.support import wait_for

GPU = ("--device", "cuda", "--threads", "1", "--repeat", "1")
# A sample has 8 tokens of width 16, and a query sees 4.5 of them on average.
TINY = """
input: {tokens: 8, vocabulary: 32}
objective: next_token
optimizer: {sgd: 0.01}
batch: 4
layers: [{embedding: 16}, {attention: {heads: 2, causal: true}}, {dense: 32}]
"""
WEIGHTS = 4 * 16 * 16 + 16 * 32
FULL, UNMASKED = (6 * 8 * (WEIGHTS + 2 * 16 * keys) for keys in (8, 4.5))

ATTENDING = """
import sys, torch
from torch import nn
from torch.nn import functional as F

class Model(nn.Linear):
    def forward(self, x):
        x = super().forward(x).view(4, 8, 2, 8).transpose(1, 2)
        causal = torch.ones(8, 8, dtype=torch.bool).tril()
        if sys.argv[1] == "written out":
            return (x @ x.mT).masked_fill(~causal, -1e9).softmax(-1) @ x
        x = F.scaled_dot_product_attention(x, x, x, is_causal=True)
        return F.scaled_dot_product_attention(x, x, x, attn_mask=causal.triu(-1))

model = Model(16, 16)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
while True:
    with torch.autocast("cpu", torch.bfloat16):
        model(torch.randn(4, 8, 16)).mean().backward()
    optimizer.step()
"""


@pytest.fixture(autouse=True)
def _measures_peaks(site):
    del site.env["TRAINBENCH_MEASURE_PEAK"]
    (site.folder / "tiny.yaml").write_text(TINY)


def measured_peaks(fleet):
    log = fleet.plans["a"].with_suffix(".peaks")
    return log.read_text().splitlines() if log.exists() else []


def test_a_known_gpu_has_its_data_sheets_peak_in_the_types_used(site):
    fleet = Fleet(site)
    fleet.add("a", nvml="gpus=2", metrics={"cudnn_share": 0.75})
    options = ("--ranks-per-node", "2", "--precision", "bf16,fp32")
    printed = site.cli("run", "tiny.yaml", *GPU, *options).stdout
    report = html.unescape(site.cli("report", "-o", "-").stdout)
    for words in ("tokens/s", "per device", "MFU is a share of the data sheet's dense peak"):
        assert words in printed
        assert words in report
    bf16, fp32 = site.rows("results")
    assert (bf16["peak_flops_per_s"], bf16["peak_source"]) == (2 * 989e12, "data sheet")
    assert fp32["peak_flops_per_s"] == pytest.approx(2 / (0.75 / 494.5e12 + 0.25 / 67e12))
    assert measured_peaks(fleet) == []
    assert "peak source data sheet" in site.cli("results").stdout
    assert "per device" in site.cli("recommend", "--tokens", "1B").stdout

    site.cli("export", "copy.db")
    site.cli("import", "copy.db", "--site", "far", "--home", "other")
    rate = bf16["samples_per_s"]
    for row in (bf16, site.rows("compare", "--home", "other")[0]):
        assert row["tokens_per_s"] == pytest.approx(8 * rate)
        assert row["tokens_per_s_per_device"] == pytest.approx(4 * rate)
        assert row["mfu"] * 2 * 989e12 == pytest.approx(rate * UNMASKED)
        assert row["mfu_full_attention"] * 2 * 989e12 == pytest.approx(rate * FULL)
        assert row["mfu_missing_reason"] is None


def test_a_part_of_a_gpu_is_measured_in_each_type(site):
    fleet = Fleet(site)
    started = {"device_name": "NVIDIA H100 80GB HBM3 MIG 1g.10gb"}
    peaks = {"fp32": 5e12, "tf32": 20e12}
    fleet.add("a", nvml="gpus=1", started=started, metrics={"cudnn_share": 0.5}, peaks=peaks)
    (run,) = site.rows("run", "fnn", *GPU)
    assert (run["peak_flops_per_s"], run["peak_source"]) == (pytest.approx(8e12), "measured")
    assert run["tokens_per_s"] is None


def test_a_nodes_cpus_are_measured_together_and_once(site):
    fleet = Fleet(site)
    fleet.add("a", peaks={"fp32": 1e11})
    runs = site.rows("run", "tiny.yaml", *ONCE[:4], "--repeat", "2", "--ranks-per-node", "2")
    cpus = len({row["cpus"] for row in site.sql("SELECT cpus FROM ranks")})
    assert measured_peaks(fleet) == [f"fp32 {cpus}"]
    assert [run["peak_flops_per_s"] for run in runs] == [cpus * 1e11] * 2
    assert len(site.sql("SELECT * FROM results")) == 2
    assert site.sql("SELECT * FROM metrics WHERE name = 'ceiling'") == []

    (file,) = (site.home / "peaks").iterdir()
    rate, _, agent = file.read_text().split()
    # The stand-in is too quick to show that the node was quiet, so no other agent may use it.
    assert site.sql("SELECT incarnation FROM nodes") == [{"incarnation": agent}]
    file.write_text(f"{rate} 1000 {agent}")  # It has expired.
    site.cli("run", "--like", runs[0]["campaign_id"])
    assert len(measured_peaks(fleet)) == 2
    for agent, count in (("another", 3), ("any", 3)):
        file.write_text(f"{rate} {2**40} {agent}")
        site.cli("run", "--like", runs[0]["campaign_id"], "--repeat", "1")
        assert len(measured_peaks(fleet)) == count


def test_a_run_keeps_its_result_where_it_can_have_no_mfu(site):
    fleet = Fleet(site)
    agent = fleet.add("a", peaks={"fp32": 1000})
    done = site.cli("run", "tiny.yaml", *ONCE, "--precision", "fp32,bf16")
    assert "No MFU for c1: its counted FLOP/s exceed the peak" in done.stdout
    assert "No MFU for c2: the device's peak was not measured: the worker exited" in done.stdout

    fleet.pace("a", peaks="hold")
    site.submit("tiny.yaml", *ONCE, "--precision", "fp16")
    wait_for(lambda: "fp16 1" in measured_peaks(fleet), "the measurement of the peak")
    agent.terminate()
    assert agent.wait(60) == 0
    runs = site.sql("SELECT * FROM results ORDER BY started_at")
    assert [(run["state"], run["mfu"], run["mfu_full_attention"]) for run in runs] == [
        ("succeeded", None, None)
    ] * 3
    assert any("stopped first" in run["mfu_missing_reason"] for run in runs)
    assert site.sql("SELECT * FROM cases WHERE mfu NOTNULL OR mfu_missing_reason ISNULL") == []


def test_a_real_run_needs_no_earlier_command_and_explain_agrees(site):
    (run,) = site.rows("run", "cnn-cifar", *ONCE, "--steps", "20")
    assert run["peak_source"] == "measured"
    assert 0.01 < run["mfu"] == run["mfu_full_attention"] < 1
    (step,) = site.rows("explain")
    assert step["flops_utilisation"] == pytest.approx(run["mfu"])


@pytest.mark.parametrize("kind", ["fused", "written out"])
def test_a_scripts_masks_and_types_are_counted(site, kind):
    (site.folder / "train.py").write_text(ATTENDING)
    site.cli("run", "train.py", *ONCE, "--steps", "2", "--", kind)
    (run,) = site.rows("results")
    types = site.sql("SELECT name, value FROM metrics WHERE name GLOB 'products:*'")
    assert types == [{"name": "products:bf16", "value": 1}]
    assert 0 < run["mfu_full_attention"] < 1
    if kind == "fused":
        # The causal mask allows 36 of 64 scores, and the window of two keys 15.
        assert run["flops_per_sample"] == 6 * (8 * 16 * 16 + 2 * 16 * (64 + 64))
        assert run["unmasked_flops_per_sample"] == 6 * (8 * 16 * 16 + 2 * 16 * (36 + 15))
        assert run["mfu"] < run["mfu_full_attention"]
    else:
        assert run["mfu"] is None
        assert "written out" in run["mfu_missing_reason"]
