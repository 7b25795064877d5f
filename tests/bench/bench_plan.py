"""What `plan` predicts for seeded deep models, against what `run` then measures.

BENCH_WORKLOADS names some of the models 0 to 11, `link0`, `link1` and `cost`. BENCH_PAIRS sets the
runs of each measurement (3), and BENCH_SEED draws other models.
"""

import contextlib
import json
import os
import random
import shlex
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.bench.runs import chosen, turns
from tests.e2e.faults.lab import Lab, call
from tests.e2e.faults.network import Network

Arguments = tuple[object, ...]
Errors = tuple[float, float, bool]

PAIR = ("--ranks-per-node", 2)
LAYOUTS: list[Arguments] = [
    (),
    (*PAIR, "--shard", "none"),
    (*PAIR, "--shard", "zero3"),
    ("--recompute", "--threads", 1),
    (*PAIR, "--shard", "zero2", "--accumulate", 3),
    (*PAIR, "--tensor-parallel", 2),
    ("--accumulate", 4),
    (*PAIR, "--shard", "zero3", "--recompute"),
    ("--precision", "bf16"),
    (*PAIR, "--shard", "zero2"),
    ("--engine", "libtorch"),
    (*PAIR, "--shard", "none", "--accumulate", 3),
]
LINKS = {"link0": (1, "none"), "link1": (2, "zero3")}
LINK_RATE = "1gbit"


def draw_model(number: int, folder: Path) -> Arguments:
    """Returns the words that name a model of 16 to 28 layers, and its batch."""
    draw = random.Random(f"{os.environ.get('BENCH_SEED', 'held out')} {number}")
    heads, kind = draw.choice([4, 6, 8]), draw.choice(["gpt2", "llama", "qwen2", "qwen3"])
    width, depth = 32 * heads, draw.randrange(16, 29)
    config: dict[str, object] = {"model_type": kind, "vocab_size": draw.choice([1000, 2048, 4096])}
    if kind == "gpt2":
        config |= {"n_embd": width, "n_head": heads, "n_layer": depth}
        config |= {f"{part}_pdrop": 0 for part in ("attn", "embd", "resid")}
    else:
        config |= {"hidden_size": width, "num_hidden_layers": depth, "head_dim": 32}
        config |= {"num_attention_heads": heads, "num_key_value_heads": draw.choice([2, heads])}
        config |= {"intermediate_size": width * draw.choice([2, 3, 4])}
        config |= {"tie_word_embeddings": draw.random() < 0.5}
    (folder / "config.json").write_text(json.dumps(config))
    length, batch = draw.choice([(64, 4), (128, 2), (256, 1), (128, 3)])
    return (folder / "config.json", "--set", f"length={length}", "--batch", batch)


@contextlib.contextmanager
def new_lab() -> Iterator[Lab]:
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        contextlib.closing(Lab(Path(folder))) as lab,
    ):
        yield lab


def slow_nodes(lab: Lab) -> None:
    """Starts two agents with a core each, joined by a link of LINK_RATE."""
    network = Network(lab)
    network.coordinator()
    for host, core in zip("ab", sorted(os.sched_getaffinity(0)), strict=False):
        shaping = f"tc qdisc add dev eth0 root tbf rate {LINK_RATE} burst 512k latency 50ms"
        call(*network.on(host), *shaping.split())
        prefix = (*network.on(host), "taskset", "--cpu-list", str(core))
        agent = lab.start("trainbench-agent", "--name", host, *lab.apart(), prefix=prefix)
        lab.wait_for_log(agent, "joined")


def measure(lab: Lab, prediction: Any, *options: object) -> Any:
    check = shlex.split(prediction["check"])[1:]
    at = check.index("--repeat")
    campaign = lab.rows(*check[:at], *check[at + 2 :], *options)[0]["campaign_id"]
    (case,) = lab.sql(f"SELECT * FROM cases WHERE campaign_id = '{campaign}'")
    return case


def errors_of(name: str) -> Errors:
    """Returns the relative errors of the step and the memory, and whether the interval held."""
    with new_lab() as lab:
        if name in LINKS:
            number, shard = LINKS[name]
            slow_nodes(lab)
            layout: Arguments = ("--nodes", 2, "--shard", shard)
        else:
            number, layout = int(name), LAYOUTS[int(name)]
        (row,) = lab.rows("plan", *draw_model(number, lab.folder), "--device", "cpu", *layout)
        case = measure(lab, row, "--seconds", 4, "--repeat", turns(3))
    step = case["tokens_per_s"] / row["tokens_per_s"] - 1
    memory = row["peak_bytes"] / case["peak_ram_bytes"] - 1
    held = row["tokens_per_s_low"] <= case["tokens_per_s"] <= row["tokens_per_s_high"]
    print(
        f"{name}: {' '.join(map(str, layout)) or 'one rank'}; {row['extrapolated']}: "
        f"step {row['step_s']:.2f} s, {step:+.1%}{'' if held else ', outside its interval'}; "
        f"memory {row['peak_bytes'] / 2**20:,.0f} MiB, {memory:+.1%}",
        flush=True,
    )
    return step, memory, held


def cost_is_met() -> bool:
    """Times a plan, and `run` with its default length and repeats for the same layouts."""
    model: Arguments = ("llama-small", "--set", "layers=32", "--set", "length=128", "--batch", 2)
    model += ("--device", "cpu", *PAIR, "--shard", "none,zero3", "--tuning", "stock")
    seconds = {}
    for command in ("plan", "run"):
        with new_lab() as lab:
            start = time.monotonic()
            lab.cli(command, *model)
            seconds[command] = time.monotonic() - start
    share = seconds["plan"] / seconds["run"]
    print(
        f"Planning took {seconds['plan']:.0f} s, and measuring {seconds['run']:.0f} s: "
        f"{share:.2f}, target under 0.25: {'met' if share < 0.25 else 'MISSED'}"
    )
    return share < 0.25


def accuracy_is_met(what: str, results: list[Errors]) -> bool:
    steps, memories, held = (
        [abs(value) for value in column] for column in zip(*results, strict=True)
    )
    median, worst, memory = statistics.median(steps), max(steps), max(memories)
    met = median <= 0.1 and worst <= 0.2 and memory <= 0.15
    print(
        f"{len(results)} {what}: step within {median:.1%} at the median and {worst:.1%} at worst, "
        f"memory within {memory:.1%}, {sum(held)} intervals held; "
        f"targets 10%, 20% and 15%: {'met' if met else 'MISSED'}",
        flush=True,
    )
    return met


def run() -> bool:
    models = [str(number) for number in range(len(LAYOUTS))]
    names = chosen("BENCH_WORKLOADS", [*models, *LINKS, "cost"])
    met = True
    for what, group in (("models", models), (f"over {LINK_RATE}/s", LINKS)):
        if results := [errors_of(name) for name in names if name in group]:
            met &= accuracy_is_met(what, results)
    return ("cost" not in names or cost_is_met()) and met
