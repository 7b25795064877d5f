"""The estimate of --dry-run against the measured peak of a rank on a CPU.

BENCH_WORKLOADS names some of the sizes below, and BENCH_LAYOUTS some of the layouts.
"""

import itertools
import tempfile

from tests.bench.runs import chosen, rows

SIZES = {
    "llama-small": ("llama-small", "--batch", 4),
    "llama-12-layers": ("llama-small", "--set", "layers=12", "--batch", 4),
    "smollm2-135m": ("smollm2-135m", "--set", "length=256", "--batch", 1),
    "gpt2": ("gpt2", "--set", "length=256", "--batch", 1),
}
PAIR = ("--ranks-per-node", 2)
LAYOUTS = {
    "libtorch": (),
    "pytorch": ("--engine", "pytorch"),
    "zero2": ("--shard", "zero2", *PAIR),
    "zero3": ("--shard", "zero3", *PAIR),
}
FORMS = [("tuned", "fp32"), ("tuned", "bf16"), ("stock", "fp32")]


def run() -> bool:
    met = True
    names = chosen("BENCH_WORKLOADS", list(SIZES))
    layouts = chosen("BENCH_LAYOUTS", list(LAYOUTS))
    cases = itertools.product(layouts, names, FORMS, ("off", "on"))
    for layout, name, (tuning, precision), recompute in cases:
        command = ["run", *SIZES[name], *LAYOUTS[layout]]
        command += ["--device", "cpu", "--repeat", 1, "--steps", 2]
        command += ["--limit", 4, "--threads", 1, "--tuning", tuning, "--precision", precision]
        command += ["--recompute", recompute]
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
            (estimate,) = rows(home, *command, "--dry-run")
            (result,) = rows(home, *command)
        ratio = estimate["estimated_peak_bytes"] / result["peak_ram_bytes"]
        close = abs(ratio - 1) <= 0.15
        met &= close
        print(
            f"{name}, {layout}, {tuning}, {precision}, recompute {recompute}: "
            f"{result['peak_ram_bytes'] / 2**20:,.0f} MiB, estimated at {ratio:.2f} of that, "
            f"target 0.85 to 1.15: {'met' if close else 'MISSED'}",
            flush=True,
        )
    return met
