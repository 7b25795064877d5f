"""The worker's test of a GPU's memory."""

import pytest

from tests.e2e.worker import GPUS, make_run, np, run_specs, with_tensors

pytestmark = pytest.mark.worker_only

MEMORY_BYTES = 4 << 20


def memtest(tmp_path, device, **given):
    spec = {"run": make_run(ceiling={"kind": "memtest"}, device="cuda", seconds=1e-6)}
    options = {"rehearsal": {"memory_bytes": MEMORY_BYTES}} if device == "rehearsal" else {}
    given = {name: np.array(rows, np.int64) for name, rows in given.items()}
    (rank,) = run_specs([with_tensors(spec, tmp_path, given=given, **options)])
    return rank


def test_nearly_all_memory_is_tested_however_short_the_run(tmp_path):
    rank = memtest(tmp_path, "rehearsal")
    tested = rank.metrics["tested_bytes"]["value"]
    assert 0.93 * MEMORY_BYTES < tested < MEMORY_BYTES
    assert (rank.finished["steps"], rank.finished.get("outcome") or None) == (1, None)
    assert rank.metrics["ceiling"]["value"] == pytest.approx(tested / rank.finished["train_s"])
    assert rank.all("warning") == []


@pytest.mark.parametrize("device", GPUS)
def test_a_stuck_bit_is_named(tmp_path, device):
    failure = memtest(tmp_path, device, stuck_bits=[[480_001, 17, 1]]).failure
    assert failure["reason"] == "wrong_result"
    assert "1 wrong word in" in failure["detail"]
    assert f"at offset {8 * 480_001} in the bits 0x20000;" in failure["detail"]


def test_all_wrong_words_are_counted(tmp_path):
    # Whatever a word should hold, it is not this.
    stuck = [[word, bit, 0] for word in (400_000, 9, 8) for bit in range(64)]
    detail = memtest(tmp_path, "rehearsal", stuck_bits=stuck).failure["detail"]
    assert "3 wrong words in" in detail
    assert "the first at offset 64 " in detail
