"""Ratios between rivals that take turns, with 95 % intervals."""

import bisect
import itertools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Ratio:
    """A geometric mean. From a single pair there is no interval, and the bounds are NaN."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        interval = "" if math.isnan(self.low) else f" ({self.low:.2f}-{self.high:.2f})"
        return f"{self.value:.2f}{interval}"


def take_turns(rivals: Mapping[str, Callable[[], float]], pairs: int) -> dict[str, list[float]]:
    """Measures each rival `pairs` times in the order AB BA AB ..., so that drift cancels."""
    results: dict[str, list[float]] = {name: [] for name in rivals}
    for turn in range(pairs):
        for name in reversed(results) if turn % 2 else results:
            results[name].append(rivals[name]())
    return results


def students_t(degrees: int) -> float:
    """Its 97.5 % quantile. The acceptance uses this on nodes that have no SciPy."""
    # With t = sqrt(degrees) * tan(angle), the angle's density is a power of its cosine.
    angles = [(i + 0.5) * math.pi / 200_000 for i in range(100_000)]
    areas = list(itertools.accumulate(math.cos(angle) ** (degrees - 1) for angle in angles))
    return math.sqrt(degrees) * math.tan(angles[bisect.bisect(areas, 0.95 * areas[-1])])


def paired_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Ratio:
    """Student's t on the logarithms of the ratios within each pair."""
    logs = [math.log(a / b) for a, b in zip(numerators, denominators, strict=True)]
    mean = statistics.fmean(logs)
    margin = math.nan
    if len(logs) > 1:
        margin = students_t(len(logs) - 1) * statistics.stdev(logs) / math.sqrt(len(logs))
    return Ratio(math.exp(mean), math.exp(mean - margin), math.exp(mean + margin))


def across(series: Sequence[Sequence[float]]) -> list[float]:
    """Turn by turn, the geometric mean of several series, such as one rival's on each workload."""
    return [statistics.geometric_mean(turn) for turn in zip(*series, strict=True)]


def check(what: str, ratio: Ratio, *, at_least: float = 0, at_most: float = math.inf) -> bool:
    """Prints the ratio beside its target, and returns whether its mean meets that."""
    met = at_least <= ratio.value <= at_most
    target = f"at least {at_least:g}" if at_most == math.inf else f"at most {at_most:g}"
    print(f"{what}: {ratio}, target {target}: {'met' if met else 'MISSED'}", flush=True)
    return met


def check_surely(what: str, ratio: Ratio, at_least: float, share: Ratio | None = None) -> bool:
    """Like `check`, but by the lower end of the interval. A share of the ceiling whose lower end is
    0.8 also meets the target, since little more is possible."""
    by_ceiling = share is not None and share.low >= 0.8
    verdict = "met" if ratio.low >= at_least else "met by its share" if by_ceiling else "MISSED"
    print(f"{what}: {ratio}, target surely {at_least:g}: {verdict}", flush=True)
    return verdict != "MISSED"
