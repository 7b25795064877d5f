"""Stock runs eagerly with a GradientTape. Tuned uses tf.function, and on a GPU also XLA, as Keras
would. One process computes for all ranks of its node, each of which is a strategy's replica."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from trainbench._rank import frameworks
from trainbench._rank.events import Failure
from trainbench_engines.engine import Engine, Tally
from trainbench_engines.functional import Forward, State, descend, in_model_layout, initial_state
from trainbench_engines.inputs import Array, Batch
from trainbench_engines.job import Job
from trainbench_engines.primitives import Primitives


def margins(pad: int) -> list[list[int]]:
    return [[0, 0], [pad, pad], [pad, pad], [0, 0]]


def max_pool(x: Array, kernel: int, stride: int, pad: int) -> Array:
    padded = tf.pad(x, margins(pad), constant_values=-math.inf) if pad else x
    return tf.nn.max_pool2d(padded, kernel, stride, "VALID")


def linear(x: Array, weight: Array) -> Array:
    if len(x.shape) == 2:
        return tf.matmul(x, weight, transpose_b=True)
    return tf.reshape(linear(tf.reshape(x, [-1, x.shape[-1]]), weight), [*x.shape[:-1], -1])


def primitives(job: Job) -> Primitives:
    return Primitives(
        module=tf,
        renamed={"concatenate": "concat", "mean": "reduce_mean", "sum": "reduce_sum"},
        activations={
            "relu": tf.nn.relu,
            "leaky_relu": tf.nn.leaky_relu,
            "gelu": tf.nn.gelu,
            "gelu_tanh": functools.partial(tf.nn.gelu, approximate=True),
            "silu": tf.nn.silu,
            "tanh": tf.tanh,
            "sigmoid": tf.sigmoid,
        },
        cast=lambda x, name: x if x.dtype == name else tf.cast(x, name),
        linear=linear,
        conv=lambda x, w, stride, pad: tf.nn.conv2d(x, w, stride, margins(pad) if pad else "VALID"),
        max_pool=max_pool,
        avg_pool=lambda x, kernel, stride: tf.nn.avg_pool2d(x, kernel, stride, "VALID"),
        dropout=lambda x, rate, draw: tf.nn.experimental.stateless_dropout(
            x, rate, tf.stack([tf.constant(job.seed, tf.int64), tf.cast(draw, tf.int64)])
        ),
        embed=tf.gather,
        stop_gradient=tf.stop_gradient,
        cross_entropy=lambda x, labels: tf.nn.sparse_softmax_cross_entropy_with_logits(labels, x),
        scan=lambda step, start, sequence: tf.scan(step, sequence, start)[0],
        unstack=tf.unstack,
    )


def make_strategy(engine: Engine) -> Any:
    """Also sets up the devices, which TensorFlow allows only before it starts."""
    job, count = engine.job, len(engine.ranks)
    with contextlib.suppress(RuntimeError):  # It has started, with the cores that it may use.
        tf.config.threading.set_intra_op_parallelism_threads(job.threads * count)
    kind = "GPU" if job.device == "cuda" else "CPU"
    found = tf.config.list_physical_devices(kind)
    if not found:
        raise engine.unusable_device()
    if job.ranks == 1:
        return None
    if kind == "CPU":
        parts = [tf.config.LogicalDeviceConfiguration()] * count
        tf.config.set_logical_device_configuration(found[0], parts)
    devices = [f"/{kind}:{index}" for index in range(count)]
    if job.ranks == count:
        # Between the parts of one CPU, the default ring of collectives can deadlock.
        summing = tf.distribute.ReductionToOneDevice() if kind == "CPU" else None
        return tf.distribute.MirroredStrategy(devices, summing)
    if kind == "CPU" and count > 1:
        cause = "across nodes, TensorFlow takes a node's CPU as one device"
        raise Failure("unsupported", f"{cause}; give --ranks-per-node 1")
    options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=job.timeout_s)
    return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)


class FrameworkEngine(Engine):
    def __init__(self, job: Job) -> None:
        ranks = range(job.rank, job.rank + job.ranks_per_node)
        super().__init__(job, f"TensorFlow {tf.__version__}", ranks)
        self.fuses_phases = job.tuned
        self._strategy = make_strategy(self)
        gpus = tf.config.list_physical_devices("GPU") if job.device == "cuda" else []
        details = tf.config.experimental.get_device_details(gpus[0]) if gpus else {}
        job.resolve_precision(details.get("compute_capability", (None,))[0])
        self._xp = primitives(job)
        # One switch covers convolutions and matrix products, so fp32 is stricter than elsewhere.
        tf.config.experimental.enable_tensor_float_32_execution(job.precision == "tf32")
        if (job.precision, job.device) == ("fp32", "cuda"):
            job.precision = "ieee"

        # Each replica applies the same summed gradients to a copy of its own.
        variable = functools.partial(
            tf.Variable,
            trainable=False,
            synchronization=tf.VariableSynchronization.ON_READ,
            aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
        )
        with self._strategy.scope() if self._strategy else contextlib.nullcontext():
            self._variables = tf.nest.map_structure(variable, initial_state(job))
        self._uses_xla = job.tuned and job.device == "cuda"
        self._gradients = self._with_xla(self._find_gradients)
        self._descend = self._with_xla(lambda *given: descend(self._xp, job, *given))
        self._train = self._on_replicas(self._train_replica)
        self._test = self._on_replicas(self._with_xla(self._test_replica))
        self._infer = self._on_replicas(self._with_xla(self._infer_replica))

    def _with_xla(self, function: Callable[..., Any]) -> Any:
        compile_with_xla = tf.function(jit_compile=True, autograph=False)
        return compile_with_xla(function) if self._uses_xla else function

    def _on_replicas(self, function: Callable[..., Any]) -> Any:
        """Gives `function` the state and its replica's batch, and sums what they return."""
        strategy = self._strategy

        def on_one(batch: Batch, *more: Array) -> Any:
            state = tf.nest.map_structure(tf.convert_to_tensor, self._variables)
            return function(state, batch, *more)

        def on_all(batches: list[Batch], *more: Array) -> Any:
            if not strategy:
                return on_one(batches[0], *more)
            own = strategy.experimental_distribute_values_from_function(
                lambda place: batches[place.replica_id_in_sync_group % len(batches)]
            )
            results = strategy.experimental_local_results(strategy.run(on_one, (own, *more)))
            return tf.nest.map_structure(lambda *parts: tf.add_n(parts), *results)

        return tf.function(on_all, autograph=False) if self.job.tuned else on_all

    def _find_gradients(self, state: State, batch: Batch, factor: Array, rank: Array) -> Any:
        forward = Forward(self._xp, self.job, state, training=True)
        with tf.GradientTape() as tape:
            tape.watch(state.weights)
            tally = forward.tally(batch, rank)
            loss = tally[0] * factor
        self.job.mark("forward")
        gradients = [tf.convert_to_tensor(part) for part in tape.gradient(loss, state.weights)]
        self.job.mark("backward")
        return gradients, forward.statistics, tally

    def _train_replica(self, state: State, batch: Batch, factor: Array, exchanges: bool) -> Tally:
        replica = tf.distribute.get_replica_context()
        rank = replica.replica_id_in_sync_group if self._strategy else 0
        gradients, statistics, tally = self._gradients(state, batch, factor, rank)
        if exchanges:
            # As in DistributedDataParallel, all replicas take the first one's running statistics.
            is_first = tf.cast(tf.equal(rank, 0), tf.float32)
            statistics = tf.nest.map_structure(lambda part: part * is_first, statistics)
            gradients, statistics = replica.all_reduce("SUM", (gradients, statistics))
        after = self._descend(state._replace(statistics=statistics), gradients)
        tf.nest.map_structure(lambda to, value: to.assign(value), self._variables, after)
        self.job.mark("update")  # The next replica's input follows.
        return tally

    def _test_replica(self, state: State, batch: Batch) -> Tally:
        return Forward(self._xp, self.job, state, training=False).tally(batch)

    def _infer_replica(self, state: State, batch: Batch) -> Array:
        output, _ = Forward(self._xp, self.job, state, training=False).output(batch.inputs)
        return tf.reduce_sum(output)  # A graph drops what nothing reads.

    def _local_copies(self, variable: Any) -> Any:
        return self._strategy.experimental_local_results(variable) if self._strategy else [variable]

    def optimisations(self) -> list[str]:
        return ["tf.function"] * self.job.tuned + ["XLA"] * self._uses_xla

    def reset(self) -> None:
        def assign(variable: Any, value: Array) -> None:
            for copy in self._local_copies(variable):
                copy.assign(value)

        tf.nest.map_structure(assign, self._variables, initial_state(self.job))

    def _given(self, batches: list[Batch]) -> list[Batch]:
        return [Batch(*map(tf.constant, batch)) for batch in batches]

    def train(self, batches: list[Batch], targets: int) -> Tally:
        factor = tf.constant(np.float32(1 / targets))
        return self._train(self._given(batches), factor, self.job.exchanges)

    def test(self, batches: list[Batch]) -> Tally:
        return self._test(self._given(batches))

    def infer(self, batches: list[Batch]) -> None:
        self._infer(self._given(batches))

    def wait(self) -> None:
        frameworks.wait()

    def weights(self) -> list[Array]:
        return in_model_layout([self._local_copies(w)[0].numpy() for w in self._variables.weights])
