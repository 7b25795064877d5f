"""Keras's `fit` in scripts that do not mention trainbench."""

import subprocess

import pytest

from tests.e2e.frameworks import python_of
from tests.e2e.scripts import write
from tests.e2e.site import ONCE
from tests.e2e.support import ROOT

# An epoch has 100 sequences of 6 tokens, in six batches of 16 and one of 4.
PRELUDE = """
import json, os, sys, time
import numpy as np
if os.environ["KERAS_BACKEND"] == "legacy":
    os.environ["KERAS_BACKEND"] = "tensorflow"
    import tf_keras as keras
else:
    import keras

keras.utils.set_random_seed(1)
x = np.random.default_rng(0).integers(10, size=(100, 6))
y = x[:, 0] % 2
layers = keras.layers
model = keras.Sequential([layers.Embedding(10, 4), layers.GlobalAvgPool1D(), layers.Dense(2)])
model.build((None, None))
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

def fit(*data, optimizer="sgd", together=1, callbacks=(), epochs=5, **options):
    def note(epoch, logs):
        print(logs["loss"], file=open("losses", "a"))

    model.compile(optimizer, loss, steps_per_execution=together)
    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=note), *callbacks]
    model.fit(*data, epochs=epochs, verbose=0, callbacks=callbacks, **options)

def batches():
    for start in range(0, 100, 16):
        yield x[start : start + 16], y[start : start + 16]
"""
PARAMETERS = 10 * 4 + 4 * 2 + 2

SOURCES = {
    "tf.data": """
import tensorflow as tf
fit(tf.data.Dataset.from_tensor_slices((x, y)).shuffle(100).batch(16).prefetch(2), together=3)
""",
    "generator": "fit((batch for _ in range(9) for batch in batches()), steps_per_epoch=7)",
    "PyDataset": """
class Data(keras.utils.Sequence):
    def __len__(self):
        return 7
    def __getitem__(self, index):
        return list(batches())[index]
fit(Data())
""",
    "DataLoader": """
from torch.utils.data import DataLoader
fit(DataLoader(list(zip(x, y)), 16, shuffle=True))
""",
}


def run(site, backend, body, *options, status=0):
    write(site, body, prelude=PRELUDE)
    arguments = ("run", "train.py", *ONCE, "--python", python_of("keras"), *options)
    (row,) = site.rows(*arguments, env={"KERAS_BACKEND": backend}, status=status)
    return row


def metrics(site):
    return {row["name"]: row["value"] for row in site.sql("SELECT name, value FROM metrics")}


def losses(site):
    path = site.folder / "losses"
    values = [float(line) for line in path.read_text().split()]
    path.unlink()
    return values


def tokens_in_a_sample(row):
    return row["tokens_per_s"] / row["samples_per_s"]


@pytest.mark.parametrize(
    ("backend", "source"),
    [
        ("tensorflow", "tf.data"),
        ("jax", "PyDataset"),
        ("torch", "DataLoader"),
        ("legacy", "generator"),
    ],
)
def test_samples_and_tokens_are_those_that_the_model_is_given(site, backend, source):
    row = run(site, backend, SOURCES[source], "--epochs", "2")
    assert (row["steps"], row["samples"], row["global_batch"]) == (14, 200, 16)
    assert (row["param_count"], metrics(site)["epoch_samples"]) == (PARAMETERS, 100)
    assert tokens_in_a_sample(row) == pytest.approx(6)
    if backend == "tensorflow":  # Only here does counting become a part of the training's graph.
        timed = losses(site)
        environment = site.env | {"KERAS_BACKEND": backend, "OMP_NUM_THREADS": "1"}
        subprocess.run(
            [python_of("keras"), "train.py"], cwd=site.folder, env=environment, check=True
        )
        wanted = losses(site)
        assert timed == wanted[:2] and row["train_loss"] == pytest.approx(wanted[2])


def test_an_update_is_one_step_and_what_interrupts_training_is_timed_apart(site):
    body = """
class Slow(keras.callbacks.Callback):
    def on_test_begin(self, logs=None):
        time.sleep(0.5)

class Heavy(layers.Identity):
    def save_own_variables(self, store):
        time.sleep(0.3)

model.add(Heavy())
saving = keras.callbacks.ModelCheckpoint("m.weights.h5", save_weights_only=True, save_freq=6)
optimizer = keras.optimizers.SGD(gradient_accumulation_steps=3)
data = x[:96], y[:96]
fit(*data, batch_size=8, optimizer=optimizer, validation_data=data, callbacks=[Slow(), saving])
"""
    row = run(site, "jax", body, "--epochs", "2")
    assert (row["steps"], row["samples"], row["global_batch"]) == (8, 192, 24)
    found = metrics(site)
    assert found["validation_s"] >= 0.5 and found["checkpoint_s"] >= 0.3
    assert (found["validation_period_steps"], found["checkpoint_period_steps"]) == (4, 2)
    assert found["accumulation"] == 3
    assert row["train_s"] < 4 * 0.3  # The four checkpoints alone would take that long.


def test_an_epoch_that_outlasts_the_run_has_its_stated_size_and_no_step_waits_for_its_loss(site):
    body = """
import threading
from keras.src.utils import python_utils

def read(logs, read=python_utils.pythonify_logs):
    assert not logs or threading.current_thread() is not threading.main_thread()
    return read(logs)

python_utils.pythonify_logs = read
x, y = np.zeros((10**7 + 5, 1), "int8"), np.zeros(10**7 + 5, "int8")
fit(x, y, batch_size=4, shuffle=False, validation_split=0.25)
"""
    row = run(site, "jax", body, "--steps", "20")
    assert (row["global_batch"], metrics(site)["epoch_samples"]) == (4, 7_500_003)


def test_the_callback_picks_the_fit_and_may_count_in_another_unit(site):
    body = """
import trainbench
fit(x, y, batch_size=50)
fit(x[:96], y[:96], batch_size=16, callbacks=[trainbench.keras_callback(batch_size=32)])
"""
    row = run(site, "jax", body, "--epochs", "1")
    assert (row["steps"], row["samples"], row["global_batch"]) == (6, 192, 32)


def test_samples_that_cannot_be_counted_need_the_option(site):
    body = "fit(x, y, batch_size=20)"
    row = run(site, "jax", body, "--epochs", "1", "--count-samples", "dim2", status=1)
    assert "--count-samples N" in row["detail"]
    row = run(site, "jax", body, "--epochs", "1", "--count-samples", "7")
    assert (row["samples"], row["global_batch"], metrics(site)["epoch_samples"]) == (35, 7, 35)


def test_outside_trainbench_keras_2_accepts_the_callback(site):
    body = f"""
sys.path.append("{ROOT}/agent/python")
import keras as newer, trainbench
fit(x, y, callbacks=[trainbench.keras_callback(32)], validation_split=0.1, epochs=1)
"""
    script = write(site, body, prelude=PRELUDE)
    environment = site.env | {"KERAS_BACKEND": "legacy"}
    subprocess.run([python_of("keras"), script], cwd=site.folder, env=environment, check=True)
    assert len(losses(site)) == 1
