"""Stands in for the worker, with speeds that a test chooses and seeded noise, in no time.

Its settings are the JSON in the file that PACED names, read anew by each run:
  speed, link   factors on every rate, and on that between nodes
  noise         the deviation of a run's log speed
  drift         the share of speed that each run loses
  checksum, version, cuda, fail (a workload), hold (measures until the file no longer says so)
  started, window, finished, failure   further fields of those events
  metrics       further metrics, by name
  accuracies    the test accuracy after each epoch
  restarts      measures a slow window, and then goes back to warming up
  by_run, by_rank   further settings, by the number of the run (from 0) or of the rank
  by_precision, by_workload   further factors on the speed, by name
  by_node       further settings, by Slurm's name of the node
  peaks         the FLOP/s that it gives as the peak of one thread, by precision; no run is counted
  layers        a model has so many unless it is cut, and a step takes 1 + its layers times as long
  says          lines to print; it also prints each variable of `shows`
"""

import json
import os
import random
import sys
import time
from pathlib import Path

PLAN = Path(os.environ["PACED"])
plan = json.loads(PLAN.read_text())
plan |= plan.get("by_node", {}).get(os.environ.get("SLURMD_NODENAME"), {})
version = plan.get("version", "LibTorch 2.10.0")

if "--describe" in sys.argv:
    devices = ["cpu", "cuda"] if plan.get("cuda") else ["cpu"]
    engines = {"engines": ["libtorch", "native"], "devices": devices, "backends": ["gloo", "nccl"]}
    print(json.dumps({"framework_version": version, **engines}))
    sys.exit()


def send(**event):
    os.write(3, json.dumps(event).encode() + b"\n")


spec = json.loads(sys.stdin.readline())
run, rank = spec["run"], spec.get("rank", 0)
if run.get("ceiling") == {"kind": "peak"}:
    with PLAN.with_suffix(".peaks").open("a") as log:
        print(run["precision"], run["threads"], file=log)
    while json.loads(PLAN.read_text()).get("peaks") == "hold":
        send(alive={"progress": time.monotonic_ns()})
        time.sleep(0.1)
    send(metric={"name": "ceiling", "value": plan["peaks"][run["precision"]] * run["threads"]})
    send(finished={"steps": 1, "train_s": 1})
    sys.exit()
with PLAN.with_suffix(f".count{rank}").open("ab") as count:
    number = count.tell()
    count.write(b".")
plan |= plan.get("by_run", {}).get(str(number), {}) | plan.get("by_rank", {}).get(str(rank), {})
speed = plan.get("speed", 1) * (1 - plan.get("drift", 0)) ** number
speed *= random.Random(f"{PLAN.name} {rank} {number}").lognormvariate(0, plan.get("noise", 0.01))
speed *= {"tuned": 2}.get(run["tuning"], 1) * {"cuda": 10}.get(run["device"], 1)
ranks = run["nodes"] * run["ranks_per_node"]
batch = run.get("model", {}).get("global_batch", ranks * 1000)

speed *= plan.get("by_precision", {}).get(run["precision"], 1)
speed *= plan.get("by_workload", {}).get(run["workload"], 1)

send(phase="warmup")
shown = [f"{name}={os.environ.get(name)}" for name in plan.get("shows", [])]
print(*plan.get("says", []), *shown, sep="\n", end="\n" * bool(shown), flush=True)
if run["workload"] == plan.get("fail"):
    send(failure={"reason": "engine_error", "detail": "it broke"} | plan.get("failure", {}))
    sys.exit(1)
started = {"framework_version": version, "precision": run["precision"], "global_batch": batch}
send(started=started | plan.get("started", {}))
send(phase="measure")
while json.loads(PLAN.read_text()).get("hold"):
    send(alive={"progress": time.monotonic_ns()})
    time.sleep(0.1)
if plan.get("restarts"):
    for index in range(6):
        send(window={"index": index, "steps": 1, "samples": 1, "seconds": 9})
    send(phase="warmup")
    send(phase="measure")
# A step has a fixed cost, so larger batches are faster.
steps, share = 100, batch // ranks
seconds = steps * (16 + share) / (1e4 * speed)
if "layers" in plan:
    seconds *= 1 + int(run.get("settings", {}).get("cut", plan["layers"]))
for index in range(4):
    part = {"steps": steps // 4, "samples": steps * share // 4, "seconds": seconds / 4}
    send(window={"index": index, "loss": 2 / (1 + index), **part, **plan.get("window", {})})
for epoch, accuracy in enumerate(plan.get("accuracies", []), 1):
    elapsed = seconds * epoch / len(plan["accuracies"])
    send(epoch={"epoch": epoch, "elapsed_s": elapsed, "test_accuracy": accuracy})
for name, value in plan.get("metrics", {}).items():
    send(metric={"name": name, "value": value})
if "ceiling" in run:
    send(metric={"name": "ceiling", "value": 1e10 * speed})
for size in run.get("collective", {}).get("message_bytes", []):
    for name in ("latency", "algbw", "busbw"):
        send(metric={"name": f"{name}/{size}", "value": 1e9 * plan.get("link", 1) + number})
finished = {"steps": steps, "samples": steps * share * ("collective" not in run)}
if "model" in run:
    send(metric={"name": "epoch_samples", "value": 60000})
    finished["weights_checksum"] = plan.get("checksum", 8000)
finished |= {"train_s": seconds, "peak_ram_bytes": 3 << 30}
send(finished=finished | plan.get("finished", {}))
