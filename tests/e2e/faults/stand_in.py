"""A worker that trains nothing, for faults to which LibTorch would add only time.

It follows plan.json in the test's folder, if there is one:
  hold     a phase, in which it stays until the plan is removed; it then writes held-PID there
  act      the name of a function below, done once in that phase

"""

import json
import os
import signal
import sys
import time

FOLDER = os.environ["TRAINBENCH_TEST_SITE"]
PLAN = f"{FOLDER}/plan.json"
SAMPLES = 10


def send(**event):
    os.write(3, json.dumps(event).encode() + b"\n")


def ignore_term():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def flood_log():
    for _ in range(1000):
        os.write(2, (b"noise " * 160 + b"\n") * 100)


def write_odd_lines():
    os.write(2, b"x" * 100_000_000 + b"\nbad \xff\xfe bytes\n\x1b[31mred\n")


def flood_events():
    while True:
        send(warning="again")


def tear_message():
    os.write(3, b'{"window": {"index": ')
    sys.exit(0)


def write_huge_event():
    send(warning="x" * 50_000_000)


def fail_without_reason():
    send(failure={"detail": "no reason given"})
    sys.exit(1)


def report_absurd_figures():
    send(finished={"steps": 1, "train_s": 1, "peak_ram_bytes": str(2**64 - 1)})
    sys.exit(0)


def exhaust_host_memory():
    kept = []
    for _ in range(100):
        kept.append(b"x" * (20 << 20))


def exhaust_device_memory():
    send(failure={"reason": "out_of_memory", "detail": "the GPU's memory ran out"})
    sys.exit(1)


def get_stuck():
    while True:
        send(alive={"progress": 1})
        time.sleep(0.1)


def work():
    sys.stdin.readline()
    try:
        with open(PLAN) as file:
            plan = json.load(file)
    except FileNotFoundError:
        plan = {}
    windows = ticks = 0

    def window():
        nonlocal windows
        send(window={"index": windows, "steps": 1, "samples": SAMPLES, "seconds": 0.05})
        windows += 1

    for phase in ("setup", "rendezvous", "warmup", "measure", "report"):
        send(phase=phase)
        if phase == "measure":
            send(started={"precision": "fp32", "global_batch": SAMPLES})
            for _ in range(3):
                window()

        if phase != plan.get("hold"):
            continue
        if "act" in plan:
            globals()[plan["act"]]()
        open(f"{FOLDER}/held-{os.getpid()}", "w").close()
        while os.path.exists(PLAN):
            send(alive={"progress": (ticks := ticks + 1)})
            if phase == "measure":
                window()
            time.sleep(0.05)
    send(finished={"steps": windows, "samples": windows * SAMPLES, "train_s": windows * 0.05})


if "--describe" in sys.argv:
    print(json.dumps({"engines": ["libtorch"], "devices": ["cpu", "cuda"], "backends": ["gloo"]}))
else:
    work()
