"""How much of the machine's `matmul` ceiling a training step uses."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from tests.bench.ratios import Ratio, paired_ratio
from tests.bench.runs import run_once
from tests.e2e.worker import lower


def taps_inside(side: int, outputs: int, conv: Mapping[str, Any]) -> int:
    """Along one side of an image, the taps of all windows that do not fall on padding."""
    starts = (at * conv["stride"] - conv["pad"] for at in range(outputs))
    return sum(max(0, min(side, start + conv["kernel"]) - max(0, start)) for start in starts)


def pairs_seen(steps: int, causal: bool, window: int = 0) -> int:
    """The pairs of a query and a key that attention's mask allows."""
    return sum(min(query + 1, window or steps) for query in range(steps)) if causal else steps**2


def products(network: Mapping[str, Any]) -> list[int]:
    """The multiply-adds of one sample in each of the network's products, in order."""
    found = []
    for op in network["operators"]:
        shapes = [network["parameters"][at]["shape"] for at in op["parameters"]]
        weights = [math.prod(shape) for shape in shapes if len(shape) == 2]
        if op["type"] == "conv":
            channels, *sides = network["operators"][op["inputs"][0]]["shape"]
            taps = (taps_inside(*pair, op) for pair in zip(sides, op["shape"][1:], strict=True))
            found.append(op["filters"] * channels * math.prod(taps))
        elif op["type"] in ("dense", "gated_dense", "recurrent", "attention", "grouped_attention"):
            found += [math.prod(op["shape"][:-1]) * size for size in weights]
        if op["type"] == "attention":
            found.append(2 * op["shape"][1] * pairs_seen(op["shape"][0], op["causal"]))
        elif op["type"] == "grouped_attention":
            width = op["heads"] * op["head_size"]
            found.append(2 * width * pairs_seen(op["shape"][0], True, op["window"]))
    return found


def needed_flops(workload: str, settings: Mapping[str, Any]) -> int:
    """For one sample. Unlike `flops_per_sample`, this leaves out what an engine need not compute:
    taps on padding, masked attention, the gradient of the data, and that of the discriminator while
    it is fooled."""
    model = lower(workload, **settings)
    networks = [products(network) for network in model["networks"]]
    learns_its_input = model["objective"] == "next_token"
    trained = [3 * sum(own) - (0 if learns_its_input else own[0]) for own in networks]
    if len(networks) == 1:
        return 2 * trained[0]
    generator, discriminator = map(sum, networks)
    return 2 * (generator + 2 * trained[1] + trained[0] + 2 * discriminator)


def ceiling_flops(home: str, threads: int, precision: str = "fp32") -> float:
    options = ("--threads", threads, "--precision", precision, "--seconds", 0.5)
    row = run_once(home, "matmul", {}, *options)
    return float(row["samples_per_s"] * row["flops_per_sample"])


def share(flops: float, rates: Sequence[float], ceilings: Sequence[float]) -> Ratio:
    """Prints and returns the share that is used by so many operations at these rates."""
    ratio = paired_ratio([rate * flops for rate in rates], ceilings)
    ceiling = statistics.geometric_mean(ceilings) / 1e9
    print(f"  share of the ceiling of {ceiling:.0f} GFLOP/s: {ratio}")
    return ratio
