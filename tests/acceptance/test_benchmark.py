"""The benchmark `pytorch`, in fewer and shorter turns."""

import statistics

import pytest

from tests.bench.bench_pytorch import RIVALS, compare_one, compare_small, small_means
from tests.bench.ratios import paired_ratio
from tests.bench.rivals import WORKLOADS, measure
from tests.bench.runs import chosen

CASES = [
    pytest.param("cuda", name, marks=pytest.mark.gpu)
    for name in chosen("BENCH_WORKLOADS", WORKLOADS)
]


def record(record_property, what, rates):
    record_property(f"{what}, samples/s", statistics.geometric_mean(rates["libtorch"]))
    for rival in RIVALS.keys() & rates.keys():
        ratio = paired_ratio(rates["libtorch"], rates[rival])
        record_property(f"{what}, over {RIVALS[rival]}", vars(ratio))


@pytest.mark.parametrize(("device", "workload"), [*CASES, ("cpu", "cnn-mnist")])
def test_tuned_keeps_up_with_pytorch(record_property, device, workload):
    if workload == "resnet18":
        pytest.importorskip("torchvision", reason="needs the package torchvision")
    record(record_property, f"{workload} on {device}", measure(workload, device))
    assert compare_one(workload, device), "a target was missed; see figures.json"


@pytest.mark.gpu
def test_tuned_leads_on_the_small_networks(record_property):
    record(record_property, "the small networks on cuda", small_means("cuda"))
    assert compare_small("cuda"), "a target was missed; see figures.json"
