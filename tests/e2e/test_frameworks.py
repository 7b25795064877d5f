"""Catalog workloads and scripts in the real PyTorch, TensorFlow and JAX, through the CLI."""

import json
import subprocess
import venv

import pytest

from tests.e2e.frameworks import ENGINES, all_pythons, python_of
from tests.e2e.site import ONCE
from tests.e2e.support import ROOT, require_fashion_mnist, write_program
from tests.e2e.worker import make_spec

TINY = """
input: {values: 12}
classes: 3
layers: [%s{dense: 8}, tanh, {dense: $classes}]
objective: classify
optimizer: {sgd: {lr: 0.5}}
batch: 4
"""
# Each epoch ends in one sample, which leaves the second rank with none.
UNEVEN = ("--limit", "15", "--global-batch", "7", "--steps", "10")

KERAS = """
import keras, numpy as np, trainbench

model = keras.Sequential([keras.layers.Dense(2, activation="softmax")])
model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
x = np.random.default_rng(0).normal(size=(100, 4))
y = x[:, 0] > 0
callbacks = [trainbench.keras_callback(batch_size=16)]
model.fit(x, y, batch_size=16, epochs=10**5, validation_data=(x, y), callbacks=callbacks, verbose=0)
"""

STRATEGY = """
import tensorflow as tf, trainbench

strategy = tf.distribute.MultiWorkerMirroredStrategy()
data = tf.data.Dataset.from_tensor_slices(tf.ones((60, 2))).repeat().batch(6)

@tf.function
def step(x):
    return strategy.reduce("SUM", strategy.run(tf.reduce_sum, (x,)), axis=None)

for x in trainbench.steps(strategy.experimental_distribute_dataset(data)):
    trainbench.log(loss=step(x))
"""

# A step only queues its work, and then takes at least 20 ms.
QUEUEING = """
import itertools, time
import jax, trainbench

def slowly(x):
    time.sleep(0.02)
    return x

step = jax.jit(lambda x: jax.pure_callback(slowly, x, x @ x))
x = jax.numpy.zeros((256, 256))
for _ in trainbench.steps(itertools.count(), samples=1):
    x = step(x)
"""


def tiny(site, first_layer=""):
    (site.folder / "tiny.yaml").write_text(TINY % first_layer)
    return "tiny.yaml"


def assert_same_training(row, wanted):
    for figure in ("samples", "train_loss", "test_loss", "test_accuracy", "weights_checksum"):
        assert row[figure] == pytest.approx(wanted[figure], rel=1e-4), (row["engine"], figure)


def metrics_of(site, row):
    """Leaves out the agent's own metrics, which depend on the load and on a run's length, and
    the one that only pytorch has."""
    query = """SELECT * FROM metrics WHERE run_id = ?
               AND name NOT IN ('data_preparation_s', 'state_bytes')
               AND (unit IN ('s', 'B', 'samples') OR name = 'exposed_communication')"""
    found = site.read(query, row["run_id"])
    return {(it["rank"], it["name"], it["unit"]): it["value"] for it in found}


def test_four_engines_learn_alike_and_stand_in_one_table(site):
    require_fashion_mnist()
    # torch.compile takes longer than the epoch, and has a test of its own.
    environment = all_pythons() | {"TORCH_COMPILE_DISABLE": "1"}
    options = ("--data", "fashion-mnist", "--epochs", "1", *ONCE)
    engines = ("libtorch", *ENGINES)
    done = site.cli("run", "cnn-mnist", *options, "--engine", ",".join(engines), env=environment)
    assert done.stdout.count("speed-up") == 1 and "compiled nothing" in done.stderr
    assert all(engine in done.stdout.split("speed-up")[1] for engine in engines)
    rows = site.rows("results")
    assert [row["engine"] for row in rows] == list(engines)
    assert {(row["samples"], row["param_count"]) for row in rows} == {(60000, 206922)}
    jobs = [job for job in site.rows("recommend", "--epochs", "2") if job["time_s"]]
    assert {job["engine"] for job in jobs} == set(engines) - {"libtorch"}
    times = [job["training_s"] * job["samples_per_s"] for job in jobs]
    assert times == pytest.approx([120000] * 3)
    accuracies = [row["test_accuracy"] for row in rows]
    assert min(accuracies) > 0.84 and max(accuracies) - min(accuracies) <= 0.02
    names = [row["framework_version"].split()[0] for row in rows[1:]]
    assert names == ["PyTorch", "TensorFlow", "JAX"]


def test_tuned_pytorch_is_compiled(site):
    environment = {
        "TORCHINDUCTOR_CACHE_DIR": str(site.folder),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
    }
    options = (*ONCE, *UNEVEN, "--engine", "libtorch,pytorch", "--python", python_of("pytorch"))
    wanted, row = site.rows("run", tiny(site), *options, env=environment)
    assert_same_training(row, wanted)
    (rank,) = site.sql(f"SELECT optimisations FROM ranks WHERE run_id = '{row['run_id']}'")
    assert json.loads(rank["optimisations"]) == ["torch.compile"]
    assert metrics_of(site, row)[0, "phase_backward_s", "s"] > 0


def test_ranks_train_together_as_the_workers_do(site):
    site.coordinator()
    for name in "ab":
        site.agent(name, env=all_pythons())
    (site.folder / "ranks.yaml").write_text(f"""
workload: {tiny(site, "batch_norm, ")}
cases:
  - {{nodes: 2, engine: [libtorch, tensorflow]}}
  - {{ranks-per-node: 2, engine: tensorflow}}
  - {{ranks-per-node: 2, engine: pytorch, tuning: stock}}
""")
    wanted, *rows = site.rows("run", "ranks.yaml", *ONCE, *UNEVEN)
    backends = [row["backend"] for row in rows]
    assert backends == ["MultiWorkerMirroredStrategy", "MirroredStrategy", "gloo"]
    for row in rows:
        assert_same_training(row, wanted)
        ranks = site.read("SELECT samples, train_s FROM ranks WHERE run_id = ?", row["run_id"])
        assert [rank["samples"] for rank in ranks] == [31, 21]
        metrics = metrics_of(site, row)
        assert metrics.keys() == metrics_of(site, wanted).keys()
        assert metrics[1, "compute_step_s", "s"] > 0
        assert 0 <= metrics[1, "exposed_communication", "fraction"] < 1
        assert row["backend"] != "MirroredStrategy" or ranks[0]["train_s"] == ranks[1]["train_s"]


def test_a_framework_gets_its_order_for_as_long_as_it_runs(site):
    # A table of shares has at most 1,024 steps, and the samples fill several chunks.
    (site.folder / "long.yaml").write_text((TINY % "").replace("12", "4000").replace("0.5", "0.01"))
    options = (*ONCE, "--limit", "201", "--steps", "1100", "--tuning", "stock")
    engines = ("--engine", "libtorch,pytorch")
    wanted, row = site.rows("run", "long.yaml", *options, *engines, env=all_pythons())
    assert_same_training(row, wanted)
    assert not site.processes("trainbench-inputs")


def test_a_framework_fails_as_the_worker_does_on_too_few_samples(site):
    options = (*ONCE, "--limit", "1", "--ranks-per-node", "2", "--engine", "pytorch")
    (row,) = site.rows("run", tiny(site), *options, env=all_pythons(), status=1)
    assert row["reason"] == "unsupported" and "cannot occupy 2 ranks" in row["detail"]


def run_script(site, text, *options):
    (site.folder / "train.py").write_text(text)
    (row,) = site.rows("run", "train.py", *ONCE, "--python", python_of("jax"), *options)
    return row


def test_the_keras_callback_times_whole_epochs(site):
    row = run_script(site, KERAS, "--epochs", "3")
    assert (row["steps"], row["samples"], row["global_batch"]) == (21, 300, 16)
    assert (
        row["framework_version"].startswith("TensorFlow") and "JAX" not in row["framework_version"]
    )
    assert 0 < row["train_loss"] < 5 and row["test_loss"] is None  # The run ends before that test.
    assert site.sql("SELECT DISTINCT input_wait_s FROM windows") == [{"input_wait_s": None}]


def test_a_script_with_a_tensorflow_strategy_runs_as_it_is(site):
    row = run_script(site, STRATEGY, "--ranks-per-node", "2", "--steps", "20")
    # The sum is over the shares of both workers.
    assert (row["samples"], row["global_batch"], row["train_loss"]) == (120, 6, 12)


def test_a_window_ends_when_queued_work_is_done(site):
    row = run_script(site, QUEUEING, "--steps", "5")
    assert row["train_s"] >= 5 * 0.02 and row["framework_version"].startswith("JAX")


def test_a_run_waits_for_an_agent_with_its_framework(site):
    bare = site.folder / "bare"
    venv.create(bare, symlinks=True)
    site.coordinator()
    site.agent("bare", "--python", bare / "bin/python")
    options = (tiny(site), *ONCE, "--steps", "2", "--engine", "jax")
    assert "bare lacks the framework jax" in site.cli("run", *options, status=1).stderr
    assert "lacks jax" in site.cli("run", *options, "--python", bare, status=1).stderr
    campaign = site.submit(*options, "--wait")
    site.agent("full", "--python", bare / "bin/python", "--python", python_of("jax"))
    assert [row["node"] for row in site.rows("watch", campaign)] == ["full"]
    found = {row["agent"]: row["frameworks"] for row in site.rows("agents")}
    assert found["bare"].startswith("python 3.")
    assert "jax 0." in found["full"] and "tensorflow 2." in found["full"]


def test_finding_frameworks_imports_none():
    probe = ROOT / "agent/python/trainbench_probe.py"
    command = [python_of("jax"), "-X", "importtime", probe]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["frameworks"].keys() == {
        "python",
        "pytorch",
        "tensorflow",
        "jax",
    }
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "os" in imported and not imported & {"jax", "tensorflow", "torch", "numpy"}


def test_a_tpu_is_offered_only_through_jax_and_never_replaced_by_the_cpu(site):
    site.coordinator()
    site.agent("plain", "--python", python_of("jax"))
    options = (tiny(site), "--repeat", "1", "--engine", "jax", "--device", "tpu")
    assert "plain has no TPU" in site.cli("run", *options, status=1).stderr
    answer = {"frameworks": {"python": "3", "jax": "0"}, "worker": {"devices": ["tpu"]}}
    commands = f"case $2 in *probe.py) echo '{json.dumps(answer)}' ;; *) exec \"$@\" ;; esac"
    claims = write_program(site.folder / "claims", commands)
    site.agent(
        "claims", "--python", python_of("jax"), "--launcher", claims, env={"JAX_PLATFORMS": "cpu"}
    )
    (row,) = site.rows("run", *options, status=1)
    assert (row["node"], row["device_name"]) == ("claims", "TPU")
    assert "cannot use the device tpu" in row["detail"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("gan --engine pytorch", "pytorch cannot run gan"),
        ("transformer-small --engine libtorch,jax", "jax cannot run transformer-small"),
        ("vit-b16 --engine tensorflow", "tensorflow cannot run vit-b16"),
        ("fnn --engine jax --nodes 2", "several ranks"),
        ("fnn --engine jax --batch max", "--batch max"),
        ("fnn --engine pytorch --precision fp16", "fp16"),
        ("fnn --device tpu", "give --engine jax"),
    ],
)
def test_what_a_framework_cannot_run_is_refused_by_name(site, arguments, words):
    assert words in site.cli("run", *arguments.split(), status=2).stderr


@pytest.mark.parametrize(
    ("asked", "capability", "override", "stored", "words"),
    [
        ("tf32", 7, "1", "fp32", "no TF32"),
        ("tf32", 8, "1", "tf32", None),
        ("tf32", 9, "0", "ieee", "NVIDIA_TF32_OVERRIDE"),
        ("bf16", 7, "1", "bf16", "emulates bf16"),
        ("bf16", 8, "1", "bf16", None),
    ],
)
def test_the_precision_is_what_the_gpu_computes_in(
    monkeypatch, asked, capability, override, stored, words
):
    monkeypatch.syspath_prepend(ROOT / "agent/python")
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", override)
    from trainbench_engines.job import Job

    warnings = []
    job = Job(make_spec("fnn", device="cuda", precision=asked), None, warnings.append)
    job.resolve_precision(capability)
    assert job.precision == stored
    assert [words in warning for warning in warnings] == [True] * bool(words)
