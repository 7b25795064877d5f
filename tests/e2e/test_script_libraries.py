"""Scripts that train with the usual libraries. `./tasks bench paced` has the whole grid."""

import dataclasses

import pytest

from tests.e2e.paced_scripts import BATCH, LENGTH, Paced


@pytest.mark.parametrize(
    "paced",
    [
        Paced("trainer", accumulate=16, samples=1002),
        Paced("trainer", accumulate=4, marked=1, ranks=2, step=0.08),
        Paced("accelerate", accumulate=2, marked=1, ranks=2, samples=80, step=0.08),
        Paced("lightning", marked=1, ranks=2, samples=80, step=0.08),
        Paced("lightning", accumulate=3, samples=1001),
        Paced("plain", workers=4, load=1, step=0.05),
    ],
    ids=str,
)
def test_a_paced_script_is_reported_at_its_true_rate(site, paced):
    row = paced.run(site)
    # Other tests take the cores, and every epoch's start costs a little.
    assert row["samples_per_s"] == pytest.approx(paced.true_rate, rel=0.12)
    assert row["reason"] is None
    assert row["global_batch"] == BATCH * paced.accumulate * paced.ranks
    assert (row["accumulation"], row["epoch_samples"]) == (paced.accumulate, paced.samples)
    assert row["tokens_per_s"] == pytest.approx(LENGTH * row["samples_per_s"])
    assert row["param_count"] == 50 * 8 + 8 + 1
    assert row["steps"] % max(paced.workers, 1) == 0


@pytest.mark.parametrize("paced", [Paced("plain", workers=1), Paced("trainer")], ids=str)
def test_the_losses_are_those_under_plain_python(site, tmp_path_factory, paced):
    paced = dataclasses.replace(paced, accumulate=2, step=0.01, samples=50)
    paced.run(site, "--steps", 10)
    timed = (site.folder / "losses-0").read_text().splitlines()
    folder = tmp_path_factory.mktemp("plain")
    dataclasses.replace(paced, updates=len(timed)).run_plainly(folder)
    assert len(timed) > 20
    assert timed == (folder / "losses-0").read_text().splitlines()[: len(timed)]
