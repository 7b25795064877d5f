import itertools
import math

import pytest
from scipy import stats

from tests.bench.ceiling import needed_flops
from tests.bench.ratios import (
    Ratio,
    across,
    check,
    check_surely,
    paired_ratio,
    students_t,
    take_turns,
)


def test_rivals_take_turns_in_abba_order():
    clock = itertools.count()
    turns = take_turns({"a": lambda: next(clock), "b": lambda: next(clock)}, pairs=4)
    assert turns == {"a": [0, 3, 4, 7], "b": [1, 2, 5, 6]}


def test_the_interval_is_students_on_paired_logarithms():
    # The logarithms are 1, 2 and 3, and t is 4.3027 for two degrees of freedom.
    ratio = paired_ratio([math.e, 10 * math.e**2, 5 * math.e**3], [1, 10, 5])
    margin = 4.3027 / math.sqrt(3)
    logs = [math.log(bound) for bound in (ratio.low, ratio.value, ratio.high)]
    assert logs == pytest.approx([2 - margin, 2, 2 + margin], abs=1e-4)


@pytest.mark.parametrize("degrees", [1, 3, 9, 200])
def test_the_quantile_is_scipys(degrees):
    assert students_t(degrees) == pytest.approx(stats.t.ppf(0.975, degrees), rel=5e-4)


def test_one_pair_has_no_interval():
    assert str(paired_ratio([3], [2])) == "1.50"


def test_workloads_are_averaged_geometrically():
    assert across([[1, 2], [4, 8]]) == pytest.approx([2, 4])


def test_a_missed_target_says_so(capsys):
    assert check("speed", Ratio(1.3, 1.2, 1.4), at_least=1.25)
    assert not check("time", Ratio(1.3, 1.2, 1.4), at_most=1.25)
    assert "time: 1.30 (1.20-1.40), target at most 1.25: MISSED" in capsys.readouterr().out


def test_a_sure_target_needs_the_lower_end_or_most_of_the_ceiling():
    speed = Ratio(1.3, 1.2, 1.4)
    assert check_surely("speed", speed, 1.2)
    assert not check_surely("speed", speed, 1.25, share=Ratio(0.85, 0.79, 0.91))
    assert check_surely("speed", speed, 1.25, share=Ratio(0.85, 0.81, 0.89))
    assert not check_surely("speed", paired_ratio([3], [1]), 1.25)


@pytest.mark.parametrize(
    ("workload", "macs"),
    [
        ("fnn", 2 * 512_000 + 3 * 5_120),
        # Two layers of width 64 skip the 32 * 31 / 2 masked pairs, in both of attention's products.
        ("transformer-small", 3 * (3_538_944 - 2 * 2 * 64 * 496)),
        ("llama-small", 3 * (256 * (4 * 1_572_864 + 8192 * 384) + 4 * 384 * 256 * 257)),
        ("rnn", 3 * 1_477_888 - 28 * 28 * 128),
        # Along a side of n pixels, 3n - 2 taps fall inside.
        ("cnn-mnist", 2 * 16 * 82**2 + 3 * (16 * 32 * 40**2 + 1568 * 128 + 1280)),
        ("gan", 4 * 282_624 - 64 * 256 + 8 * 266_496 - 2 * 784 * 256),
    ],
)
def test_a_share_of_the_ceiling_counts_only_the_arithmetic_that_is_needed(workload, macs):
    assert needed_flops(workload, {}) == 2 * macs
