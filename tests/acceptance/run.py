"""`trainbench acceptance`: proves an installation in stages, and leaves one folder of results."""

from __future__ import annotations

import argparse
import contextlib
import hashlib
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from results import Result, Results, summary_of

SOURCE = Path(__file__).resolve().parents[2]
# Tests that share a GPU each keep to this much of it, and need about as much of the host.
BYTES_FOR_EACH_TEST = 6 << 30
MOST_LOG_BYTES = 1 << 20


@dataclass
class Stage:
    paths: list[str]
    # Its tests measure nothing, and start their workers themselves, so they can share the GPU.
    shares_gpu: bool = False
    # Without a GPU, the tests with this in their id run.
    on_cpu: str = ""
    variables: dict[str, str] = field(default_factory=dict)


def files_with_gpu_tests(of_scripts: bool) -> list[str]:
    """The worker's own come first, since they say most about a GPU. A script runs under an agent,
    which refuses a GPU that other tests are using."""
    files = sorted(SOURCE.glob("tests/e2e/test_*.py"), key=lambda it: ("worker" not in it.name, it))
    files = [file for file in files if file.name.startswith("test_script") == of_scripts]
    marks = ("DEVICES,", "GPUS,", "mark.gpu")
    return [str(file) for file in files if any(mark in file.read_text() for mark in marks)]


def own(name: str) -> list[str]:
    return [str(SOURCE / f"tests/acceptance/test_{name}.py")]


# The most telling come first. `build` is no test, and comes before them.
STAGES = {
    "node": Stage(own("node")),
    "tests": Stage(
        files_with_gpu_tests(of_scripts=False), shares_gpu=True, on_cpu="test_the_hosts_time"
    ),
    "workloads": Stage(own("workloads"), shares_gpu=True),
    "ranks": Stage(own("ranks")),
    "batch-max": Stage(own("batch_max"), shares_gpu=True),
    "python": Stage(own("python") + files_with_gpu_tests(of_scripts=True), on_cpu="test_python.py"),
    "benchmark": Stage(
        own("benchmark") + own("language"), variables={"BENCH_PAIRS": "4", "BENCH_SECONDS": "0.5"}
    ),
    "main-job": Stage(own("main_job")),
}
NAMES = ["build", *STAGES]


def say(text: str) -> None:
    print(text, flush=True)


def stop(process: subprocess.Popen[bytes]) -> None:
    """An interrupt first, on which pytest ends the daemons that its test has started."""
    for sent in (signal.SIGINT, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, sent)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(15)


class Acceptance:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self.arguments, self.scratch = arguments, scratch
        self.folder: Path = arguments.output.absolute()
        self.programs: Path = arguments.programs
        self.worker = Path(
            os.environ.get("TRAINBENCH_WORKER") or self.programs / "trainbench-worker"
        ).absolute()
        describe = [self.programs / "trainbench-agent", "--describe", "--python", sys.executable]
        self.hello = json.loads(subprocess.check_output(describe, stderr=subprocess.DEVNULL))
        self.node = self.hello["node"]
        self.gpus = self.node.get("gpus", []) if arguments.device == "cuda" else []
        self.results = Results(self.folder, NAMES)

    def environment(self) -> dict[str, str]:
        tools = os.pathsep.join([os.environ.get("PATH", ""), os.path.dirname(sys.executable)])
        variables = dict(os.environ) | {
            "PATH": tools,
            "PYTHONPATH": os.pathsep.join(
                filter(None, [str(SOURCE), os.environ.get("PYTHONPATH")])
            ),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
            "TRAINBENCH_BUILD": str(self.programs.parent),
            "TRAINBENCH_WORKER": str(self.worker),
            "TRAINBENCH_PYTHONS": os.pathsep.join(
                filter(None, [sys.executable, os.environ.get("TRAINBENCH_PYTHONS")])
            ),
        }
        variables.pop("CI", None)  # It would turn what is skipped into failures.
        if not self.gpus:
            variables["CUDA_VISIBLE_DEVICES"] = ""
        return variables

    def execute(self, name: str, commands: list[list[str]], variables: dict[str, str]) -> str:
        """Runs the commands side by side, and returns what went wrong with them."""
        logs = [self.scratch / f"{name}-{number}.log" for number in range(len(commands))]
        deadline = time.monotonic() + self.arguments.timeout
        problem = ""
        with contextlib.ExitStack() as stack:
            stack.callback(self.keep_logs, name, logs)
            processes = []
            for command, log in zip(commands, logs, strict=True):
                process = subprocess.Popen(
                    command,
                    cwd=self.scratch,
                    env={**self.environment(), **variables},
                    stdin=subprocess.DEVNULL,
                    stdout=stack.enter_context(log.open("wb")),
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
                stack.callback(stop, process)
                processes.append(process)
            try:
                for process in processes:
                    # With 1, pytest says that a test failed, which has its own verdict.
                    status = process.wait(max(0, deadline - time.monotonic()))
                    if status != 0 and (status != 1 or name == "build"):
                        problem = f"it ended with status {status}; see logs/{name}.log"
            except subprocess.TimeoutExpired:
                problem = f"it was stopped after {self.arguments.timeout:g} s; raise --timeout"
        return problem

    def keep_logs(self, name: str, logs: list[Path]) -> None:
        ends = (log.read_bytes()[-MOST_LOG_BYTES // len(logs) :] for log in logs if log.exists())
        (self.folder / f"logs/{name}.log").write_bytes(b"".join(ends))

    def build(self) -> list[Result]:
        if not self.worker.exists():
            if not os.access(self.worker.parent, os.W_OK):
                self.worker = self.folder / "trainbench-worker"
            command = [
                str(self.programs / "trainbench"),
                "build-worker",
                "--python",
                sys.executable,
            ]
        else:
            command = [str(self.worker), "--describe"]
        problem = self.execute("build", [command], {})
        if not problem and self.worker.parent != self.folder:
            shutil.copy(self.worker, self.folder / "trainbench-worker")
        last = (self.folder / "logs/build.log").read_text(errors="replace").strip().split("\n")[-1]
        verdict, detail = ("failed", f"{problem}: {last}") if problem else ("passed", last)
        return [{"test": "the worker", "verdict": verdict, "detail": detail}]

    def jobs(self) -> int:
        memories = [int(part["memory_bytes"]) for part in (self.node, *self.gpus[:1])]
        fitting = min(len(self.node["cpus"]), min(memories) // BYTES_FOR_EACH_TEST)
        return int(self.arguments.jobs or max(1, fitting))

    def test(self, name: str) -> list[Result]:
        stage, claims = STAGES[name], self.scratch / name
        claims.mkdir()
        variables = {key: os.environ.get(key, value) for key, value in stage.variables.items()}
        variables["ACCEPTANCE_FOLDER"] = str(claims)
        if not self.gpus:
            variables["ACCEPTANCE_ON_CPU"] = stage.on_cpu
        if stage.shares_gpu:
            variables["OMP_NUM_THREADS"] = "1"
        if stage.shares_gpu and self.gpus:
            share = min(1, BYTES_FOR_EACH_TEST / int(self.gpus[0]["memory_bytes"]))
            variables["PYTORCH_CUDA_ALLOC_CONF"] = f"per_process_memory_fraction:{share:.4f}"
        pytest = [
            sys.executable,
            "-m",
            "pytest",
            "-p",
            "tests.acceptance.plugin",
            "-v",
            "--tb=short",
        ]
        pytest += ["-p", "no:cacheprovider", "-c", str(SOURCE / "pyproject.toml")]
        pytest += [
            "--continue-on-collection-errors",
            *([] if stage.shares_gpu else ["--capture=no"]),
        ]
        commands = [
            [*pytest, f"--basetemp={self.scratch}/{number}", *stage.paths]
            for number in range(self.jobs() if stage.shares_gpu else 1)
        ]
        problem = self.execute(name, commands, variables)
        tests = [json.loads(text) for file in claims.iterdir() if (text := file.read_text())]
        if problem or not tests:
            detail = problem or f"no test ran; see logs/{name}.log"
            tests.append({"test": "the stage", "verdict": "failed", "detail": detail})
        return sorted(tests, key=lambda test: test["test"])

    def tested(self) -> Result:
        """What the verdicts are about."""
        worker = self.worker.read_bytes() if self.worker.is_file() else b""
        return {
            "host": self.node["host"],
            "device": self.arguments.device,
            "GPUs": ", ".join(gpu["name"] for gpu in self.gpus),
            "driver": self.node.get("driver_version", ""),
            "Python's PyTorch": self.hello.get("frameworks", {}).get("pytorch", ""),
            "worker's SHA-256": hashlib.sha256(worker).hexdigest() if worker else "",
        }

    def run(self, name: str) -> None:
        unfinished = {"verdict": "interrupted", "seconds": 0, "tests": []}
        self.results.record(self.tested(), name, unfinished)
        start = time.monotonic()
        tests = self.build() if name == "build" else self.test(name)
        verdicts = {test["verdict"] for test in tests}
        verdict = next((it for it in ("failed", "passed") if it in verdicts), "not run")
        if verdict == "passed" and name != "build" and not self.gpus:
            verdict = "passed on the CPU; not run on a GPU"
        stage = {"verdict": verdict, "seconds": round(time.monotonic() - start), "tests": tests}
        say(summary_of(name, stage))
        self.results.record(self.tested(), name, stage)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="trainbench acceptance", usage=argparse.SUPPRESS)
    parser.add_argument("stages", nargs="*")
    parser.add_argument("--programs", type=Path, required=True)
    parser.add_argument("--output", type=Path, default=Path("trainbench-acceptance"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--timeout", type=float, default=1800)
    arguments = parser.parse_args()
    if unknown := set(arguments.stages) - set(NAMES):
        parser.error(f"unknown stage '{min(unknown)}'; use some of {', '.join(NAMES)}")
    if arguments.jobs is not None and arguments.jobs < 1:
        parser.error("--jobs must be 1 or more")
    for module in ("torch", "pytest"):
        if importlib.util.find_spec(module) is None:
            parser.error(f"{sys.executable} lacks {module}; install it, or name another --python")
    return arguments


def main() -> int:
    arguments = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # As when Slurm ends the job.
    with tempfile.TemporaryDirectory(prefix="accept-", ignore_cleanup_errors=True) as scratch:
        acceptance = Acceptance(arguments, Path(scratch))
        wanted = set(arguments.stages or NAMES)
        if not acceptance.worker.exists() and wanted != {"python"}:
            wanted.add("build")
        gpus = ", ".join(gpu["name"] for gpu in acceptance.gpus) or "no GPU"
        say(f"{acceptance.node['host']}, {gpus}; results go to {acceptance.folder}")
        if problem := acceptance.node.get("gpu_problem"):
            say(f"A GPU cannot be used: {problem}")
        names = [name for name in NAMES if name in wanted]
        for name in names:
            acceptance.run(name)
    passed, sentence = acceptance.results.conclusion(names)
    say(sentence)
    return 0 if passed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"trainbench: {error}; or choose another --output")
    except KeyboardInterrupt:
        say("Interrupted. The stages that had ended keep their verdicts.")
        sys.exit(130)
