"""The benchmark `language` on a GPU. Its rivals are built from settings, so it needs no network."""

import statistics

import pytest

from tests.bench.bench_language import STYLES, judge, measure
from tests.bench.ratios import paired_ratio


@pytest.mark.gpu
@pytest.mark.parametrize(("workload", "batch", "gib"), [("gpt2", 8, 20), ("llama-3.2-1b", 2, 60)])
def test_tuned_keeps_up_with_transformers(record_property, workload, batch, gib):
    import torch

    pytest.importorskip("transformers", "5", reason="needs the package transformers")
    if torch.cuda.get_device_properties(0).total_memory < gib << 30:
        pytest.skip(f"{workload} and its rivals need a GPU of {gib} GiB")
    what = f"{workload} on cuda in bf16 at batch {batch}"
    rates = measure(workload, "cuda", "bf16", batch)
    record_property(f"{what}, tokens/s", statistics.geometric_mean(rates["libtorch"]))
    for style in STYLES:
        ratio = paired_ratio(rates["libtorch"], rates[style])
        record_property(f"{what}, over {style} transformers", vars(ratio))
    assert judge(what, rates), "a target was missed; see figures.json"
