"""The rule of warm-up and length in seeded simulation, and what the timer adds to a step."""

import statistics
import time

from tests.e2e.virtual import Recorder, Run, Scenario

# isort: split
from trainbench._rank.ranks import Group
from trainbench._timing.timer import Timer

SCRIPTS = 5000


def counting_s() -> float:
    """Returns the median cost of counting a measured step."""
    spec = {"run": {"length": {"seconds": 1000}}}
    timer = Timer(spec, Recorder(), Group(spec))
    timer.start_warm_up()
    timer.begin({})
    costs = []
    for _ in range(500):
        start = time.perf_counter()
        for _ in range(1000):
            timer.resume()
            timer.count(1)
        costs.append((time.perf_counter() - start) / 1000)
    return statistics.median(costs)


def run() -> bool:
    errors, unsteady = [], 0
    for seed in range(SCRIPTS):
        result = Run(scenario := Scenario(seed))
        errors.append(abs(scenario.step_s / result.step_s - 1))
        unsteady += not result.ranked
    within, cost_s = sum(error <= 0.03 for error in errors) / SCRIPTS, counting_s()
    print(f"of {SCRIPTS} scripts, {within:.1%} are within 3 % (target: 95 %)")
    print(f"the worst is off by {max(errors):.1%} (10 %), and {unsteady} are called unsteady (0)")
    print(f"counting a step takes {1e6 * cost_s:.2f} µs (2 µs)")
    return within >= 0.95 and max(errors) <= 0.1 and unsteady == 0 and cost_s <= 2e-6
