"""Starts workers directly, as an agent would, and exchanges tensors with them.

    rank = train(tmp_path, "cnn-mnist", steps=10, optimizer=SGD, record=["initial", "final"])
    rank.finished["train_loss"], rank.tensors("final")["conv1.weight"]

A test speaks to the worker's probe (agent/worker/probe.h) through a folder of .npy files. It names
the folder under the key `tensor_directory`, which is no part of the protocol. Names and layouts are
those of the lowered model, and so PyTorch's.

What a test may give, in given/ (each is optional, and the same for all ranks):
  weights/NAME     the initial values of a parameter; others come from the seed
  inputs, labels   the training data, taken in order and not shuffled. Inputs are floats as the
                   network reads them, or int64 tokens followed by any source tokens. Labels are
                   [samples], or [samples, steps] for next tokens, where -100 is not scored
  noise            a GAN's, as [steps, 2, global batch, width]: for D's update, then for G's
  gradients/NAME   [steps, ...] for every parameter. The steps of a test that records then run
                   the optimizer alone
  stuck_bits       for memtest, int64 rows of a word's number, a bit's, and the value that it keeps

What it may record, in rankN/KIND/:
  initial, final   the weights, by name
  gradients        of the last step, by name, as the optimizer got them
  statistics       by network number, the final [2, channels] running means and variances of all
                   batch norms
  inputs, source, labels, outputs
                   by step number, this rank's share of a run of steps or epochs. A GAN's outputs
                   are the fakes of G's update

options.json has `record` (the kinds above), `double` (compute in double precision), `stream`
(true streams the data as if it were too large), and:
  processor        {vector_bits, amd, flags}: choose kernels as on such a CPU
  rehearsal        {memory_bytes, compute_capability, has_kernels, fault}: a CPU stands in for the
                   device cuda. A fault is {operator, message, least_rows, in_capture,
                   out_of_memory}; see agent/worker/probe.h. Here, device="rehearsal" asks for it
"""

import contextlib
import fcntl
import functools
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from tests.e2e.support import BIN, BUILD, ROOT, OnFirstUse, gpu_for_rank, wait_for

np = OnFirstUse("numpy")

WORKER = Path(os.environ.get("TRAINBENCH_WORKER") or BIN / "trainbench-worker")
SGD = {"algorithm": "sgd", "learning_rate": 0.01}
WEIGHTS = ["initial", "final"]
CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
DEVICES = ["cpu", CUDA]
# Those that take the GPU's path through the engine.
GPUS = ["rehearsal", CUDA]
GRAPH = "one CUDA graph for each step"
CATALOG = sorted(path.stem for path in (ROOT / "common/catalog/workloads").glob("*.yaml"))
# The others are too large for tests that train every workload, and their layers are llama-small's.
TRAINABLE = sorted({*CATALOG} - {"llama-3.1-8b", "llama-3.2-1b", "qwen3-0.6b", "smollm2-135m"})
# Settings that make the large workloads quick on a CPU.
SMALLEST = {name: {"image": 32} for name in ("cnn-224", "densenet121", "resnet18", "resnet50")}
SMALLEST |= {"vgg16": {"image": 32}, "vit-b16": {"image": 16}, "alexnet": {"image": 63}}
SMALLEST |= {"resnet-scratch": {"image": 8}}
SMALLEST |= {"xmc": {"features": 500, "labels": 2000, "samples": 64}}
SMALLEST |= {"llama-small": {"layers": 1, "length": 8}}
SMALLEST |= {"gpt2": {"layers": 1, "length": 8, "vocabulary": 256}}


@functools.cache
def _lowered(*arguments):
    # A worker-only build has no catalog, so it borrows that of a whole build.
    builds = [BUILD, ROOT / "build" / "cpu", ROOT / "build" / "cuda"]
    found = [path for build in builds if (path := build / "tests" / "lower_workload").exists()]
    assert found, "run `./tasks build lower_workload` first"
    done = subprocess.run([found[0], *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def lower(workload, **settings):
    """The lowered model of a bundled workload or a YAML file, as a dictionary of its own."""
    return json.loads(_lowered(str(workload), *(f"{k}={v}" for k, v in settings.items())))


def lower_text(description):
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        file.write(description)
        file.flush()
        return lower(file.name)


def small(workload, **settings):
    """The lowered model with little synthetic data, so that it starts and tests quickly."""
    model = lower(workload, **settings)
    model["data"] |= {"train_samples": 256, "test_samples": 16}
    return model


def random_images(count, shape=(28, 28, 1)):
    random = np.random.default_rng(count)
    return random.integers(256, size=(count, *shape), dtype=np.uint8), random.integers(
        10, size=count
    )


def gan_noise(steps, batch):
    """The `noise` to give to the bundled GAN."""
    return np.random.default_rng(0).standard_normal((steps, 2, batch, 64), np.float32)


def make_spec(
    workload,
    *,
    optimizer=None,
    batch=None,
    task="train",
    limit=0,
    max_batch=False,
    accumulate=1,
    recompute=False,
    data=None,
    memory_limit=0,
    **run,
):
    """A WorkerSpec for a workload's name or a lowered model. `batch` is global, and `data` is a
    PreparedData. Other keywords are fields of RunSpec or Length."""
    model = lower(workload) if isinstance(workload, str) else workload
    model = model | ({"optimizer": optimizer} if optimizer else {})
    request = {"source": "files" if data else "synthetic", "limit": str(limit)}
    work = {"task": task, "global_batch": batch or model["batch"], "max_batch": max_batch}
    work |= {"accumulate": accumulate, "recompute": recompute}
    return {
        "run": make_run(model=work | {"data": request}, **run),
        "model": json.dumps(model),
        "memory_limit_bytes": str(memory_limit),
    } | ({"data": data} if data else {})


def make_run(**fields):
    names = {"seconds", "steps", "epochs", "until_accuracy"} & set(fields)
    length = {name: fields.pop(name) for name in names} or {"steps": "10"}
    defaults = {"engine": "libtorch", "device": "cpu", "precision": "fp32", "tuning": "tuned"}
    return defaults | {"seed": "1", "threads": 1, "length": length} | fields


def prepared_data(directory, train, test=None, fingerprint="0" * 64):
    """Writes (images, labels) pairs as the data cache has them, and returns their PreparedData."""
    data = {"fingerprint": fingerprint}
    for name, split in {"train": train, "test": test}.items():
        if split is None:
            continue
        paths = {part: str(directory / f"{name}-{part}.npy") for part in ("inputs", "labels")}
        np.save(paths["inputs"], np.asarray(split[0], np.uint8))
        np.save(paths["labels"], np.asarray(split[1], np.int64))
        data[name] = {"samples": str(len(split[1]))} | paths
    return data


class Rank:
    """One worker process, with the events that it has sent so far."""

    # Moves the pipe to descriptor 3, which subprocess cannot do by itself.
    _LAUNCH = 'exec "$0" 3>&1 1>&2'

    def __init__(self, spec, *, environment=None, listener=None):
        self.spec = spec
        self.lines = []
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # The listener's own number might be 3.
        inherited = []
        if listener:
            inherited = [fcntl.fcntl(listener, fcntl.F_DUPFD_CLOEXEC, 10)]
            spec["rendezvous"]["listen_descriptor"] = inherited[0]
        threads = spec["run"]["threads"] if isinstance(spec, dict) else 1
        self.process = subprocess.Popen(
            ["sh", "-c", self._LAUNCH, WORKER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            pass_fds=inherited,
            env=os.environ | {"OMP_NUM_THREADS": str(threads)} | (environment or {}),
            text=True,
        )
        for descriptor in inherited:
            os.close(descriptor)
        self._reader = threading.Thread(target=self._read)
        self._reader.start()
        print(
            spec if isinstance(spec, str) else json.dumps(spec), file=self.process.stdin, flush=True
        )

    def _read(self):
        for line in self.process.stdout:
            self.lines.append(line)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.wait()
        self.process.stdin.close()
        self.process.stdout.close()
        self._log.seek(0)
        sys.stderr.write(self._log.read().decode(errors="replace"))
        self._log.close()

    def wait(self, timeout=600):
        status = self.process.wait(timeout)
        self._reader.join()
        return status

    def wait_for_phase(self, phase):
        wait_for(lambda: phase in self.all("phase") or self.all("failure"), f"the phase {phase}")
        assert phase in self.all("phase"), self.failure

    def all(self, kind):
        return [event[kind] for event in map(json.loads, list(self.lines)) if kind in event]

    @property
    def started(self):
        (started,) = self.all("started")
        return started

    @property
    def finished(self):
        assert self.process.returncode == 0, self.all("failure") or self.process.returncode
        return json.loads(self.lines[-1])["finished"]

    @property
    def failure(self):
        assert self.wait() > 0
        return json.loads(self.lines[-1])["failure"]

    @property
    def metrics(self):
        return {metric["name"]: metric for metric in self.all("metric")}

    def tensors(self, kind):
        """What was recorded, by name; by number for steps and networks."""
        folder = Path(self.spec["tensor_directory"], f"rank{self.spec.get('rank', 0)}", kind)
        found = {path.stem: np.load(path) for path in folder.glob("*.npy")}
        assert found, f"no {kind} were recorded: {self.all('failure')}"
        return {int(name) if name.isdigit() else name: array for name, array in found.items()}

    def updates(self):
        """Final less initial weights, by name; record both."""
        initial = self.tensors("initial")
        return {k: v.astype(np.float64) - initial[k] for k, v in self.tensors("final").items()}


def relative_error(got, wanted):
    """In the L2 norm over all tensors of two dictionaries."""
    assert got.keys() == wanted.keys()
    difference = sum(np.square(got[k] - wanted[k], dtype=np.float64).sum() for k in wanted)
    return np.sqrt(difference / sum(np.square(v, dtype=np.float64).sum() for v in wanted.values()))


def worst_error(got, wanted, least=1e-6):
    """Tensor by tensor, so that large ones hide no small one. Some gradients are all rounding,
    such as that of a bias before a batch norm, and are measured against the largest."""
    assert got.keys() == wanted.keys()
    norms = {name: np.linalg.norm(value) for name, value in wanted.items()}
    floor = least * max(norms.values())
    return np.max([np.linalg.norm(got[k] - wanted[k]) / max(norms[k], floor) for k in wanted])


def with_tensors(spec, parent, *, given=None, **options):
    """The spec with a new tensor directory under `parent`. `given` maps inputs, labels and noise to
    arrays, and weights and gradients to dictionaries of arrays. `options` go to options.json."""
    directory = Path(tempfile.mkdtemp(dir=parent))
    (directory / "options.json").write_text(json.dumps(options))
    given = dict(given or {})
    if "inputs" in given:
        given.setdefault("labels", np.zeros(len(given["inputs"]), np.int64))
    for kind, value in given.items():
        named = value.items() if isinstance(value, dict) else [("", value)]
        for name, array in named:
            path = Path(f"{directory / 'given' / kind / name}.npy")
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, np.ascontiguousarray(array))
    return spec | {"tensor_directory": str(directory)}


@contextlib.contextmanager
def launch(specs, *, backend=None, timeout_s=120, absent=()):
    """Starts a rank for each spec, except those numbered in `absent`, and kills what is left of
    them in the end. One rank has a rendezvous only if a backend is named."""
    with contextlib.ExitStack() as stack:
        if len(specs) == 1 and not backend:
            yield [stack.enter_context(Rank(specs[0]))]
            return
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        place = {"store_host": "127.0.0.1", "store_port": listener.getsockname()[1]}
        place |= {"own_address": "127.0.0.1", "timeout_s": timeout_s}
        world = {"nodes": 1, "ranks_per_node": len(specs), "backend": backend or "gloo"}
        ranks = []
        for number, spec in enumerate(specs):
            if number in absent:
                continue
            own = spec | {"run": spec["run"] | world, "rank": number, "rendezvous": dict(place)}
            gpu = gpu_for_rank(number, len(specs)) if backend == "nccl" else {}
            rank = Rank(own, environment=gpu, listener=listener if number == 0 else None)
            ranks.append(stack.enter_context(rank))
        if 0 not in absent:
            listener.close()
        yield ranks


def run_specs(specs, **how):
    """Runs the ranks to their end, good or bad."""
    with launch(specs, **how) as ranks:
        for rank in ranks:
            rank.wait()
    return ranks


def attempt(tmp_path, workload, world=1, *, backend=None, **keywords):
    """Runs ranks to their end, good or bad. Keywords are those of make_spec and with_tensors."""
    if keywords.get("device") == "cuda" and world > 1:
        backend = backend or "nccl"
    if keywords.get("device") == "without nvcc":
        keywords |= {"device": "rehearsal", "rehearsal": {"has_kernels": False}}
    if keywords.get("device") == "rehearsal":
        keywords = {"rehearsal": {}} | keywords | {"device": "cuda"}
    names = {"given", "record", "double", "stream", "processor", "rehearsal"}
    tensors = {name: keywords.pop(name) for name in names & set(keywords)}
    spec = make_spec(workload, **keywords)
    if tensors:
        spec = with_tensors(spec, tmp_path, **tensors)
    return run_specs([spec] * world, backend=backend)


def train_ranks(tmp_path, workload, world, **keywords):
    """Runs ranks that must succeed."""
    ranks = attempt(tmp_path, workload, world, **keywords)
    assert all(rank.finished for rank in ranks)
    return ranks


def train(tmp_path, workload, **keywords):
    return train_ranks(tmp_path, workload, 1, **keywords)[0]
