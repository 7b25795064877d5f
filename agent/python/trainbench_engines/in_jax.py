"""Stock runs operator by operator, and tuned puts the whole step under jax.jit."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from trainbench_engines.engine import Engine, Tally
from trainbench_engines.functional import Forward, State, descend, in_model_layout, initial_state
from trainbench_engines.inputs import Array, Batch
from trainbench_engines.job import Job
from trainbench_engines.primitives import Carry, Primitives


def pool(x: Array, start: float, combine: Any, kernel: int, stride: int, pad: int = 0) -> Array:
    pads = ((0, 0), (pad, pad), (pad, pad), (0, 0))
    return lax.reduce_window(
        x, start, combine, (1, kernel, kernel, 1), (1, stride, stride, 1), pads
    )


def scan(step: Callable[[Carry, Array], Carry], start: Carry, sequence: Array) -> Array:
    def with_output(carry: Carry, given: Array) -> tuple[Carry, Array]:
        carry = step(carry, given)
        return carry, carry[0]

    return lax.scan(with_output, start, sequence)[1]


def primitives(job: Job) -> Primitives:
    # By default JAX multiplies in TF32 on a GPU, and in bf16 on a TPU.
    for_products = None if job.precision in ("tf32", "bf16") else "highest"
    for_convolutions = None if (job.precision, job.device) == ("fp32", "cuda") else for_products

    def dropout(x: Array, rate: float, draw: Array) -> Array:
        key = jax.random.fold_in(jax.random.PRNGKey(job.seed), draw)
        return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)

    def cross_entropy(logits: Array, labels: Array) -> Array:
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1)[..., 0]

    return Primitives(
        module=jnp,
        renamed={},
        activations={
            "relu": jax.nn.relu,
            "leaky_relu": jax.nn.leaky_relu,
            "gelu": functools.partial(jax.nn.gelu, approximate=False),
            "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
            "silu": jax.nn.silu,
            "tanh": jnp.tanh,
            "sigmoid": jax.nn.sigmoid,
        },
        cast=lambda x, name: x.astype(name),
        linear=lambda x, w: jnp.tensordot(x, w, ((-1,), (1,)), precision=for_products),
        conv=lambda x, w, stride, pad: lax.conv_general_dilated(
            x,
            w,
            (stride, stride),
            [(pad, pad)] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            precision=for_convolutions,
        ),
        max_pool=lambda x, kernel, stride, pad: pool(x, -jnp.inf, lax.max, kernel, stride, pad),
        avg_pool=lambda x, kernel, stride: pool(x, 0.0, lax.add, kernel, stride) / kernel**2,
        dropout=dropout,
        embed=lambda table, tokens: table[tokens],
        stop_gradient=lax.stop_gradient,
        cross_entropy=cross_entropy,
        scan=scan,
        unstack=list,
    )


class FrameworkEngine(Engine):
    def __init__(self, job: Job) -> None:
        super().__init__(job, f"JAX {jax.__version__}", [job.rank])
        self.fuses_phases = job.tuned
        try:
            device = jax.devices(job.device)[0]
        except RuntimeError:
            raise self.unusable_device() from None
        jax.config.update("jax_default_device", device)
        major = str(getattr(device, "compute_capability", "")).partition(".")[0]
        job.resolve_precision(int(major) if major.isdigit() else None)
        xp = primitives(job)

        def train(state: State, batch: Batch, factor: Array) -> tuple[State, Tally]:
            def mean_loss(weights: list[Array]) -> tuple[Array, Any]:
                forward = Forward(xp, job, state._replace(weights=weights), training=True)
                tally = forward.tally(batch)
                job.mark("forward")
                return tally[0] * factor, (tally, forward.statistics)

            gradients, (tally, statistics) = jax.grad(mean_loss, has_aux=True)(state.weights)
            job.mark("backward")
            return descend(xp, job, state._replace(statistics=statistics), gradients), tally

        def test(state: State, batch: Batch) -> Tally:
            return Forward(xp, job, state, training=False).tally(batch)

        def infer(state: State, inputs: Array) -> Array:
            return Forward(xp, job, state, training=False).output(inputs)[0]

        self._train = jax.jit(train, donate_argnums=0) if job.tuned else train
        self._test = jax.jit(test) if job.tuned else test
        self._infer = jax.jit(infer) if job.tuned else infer
        self._output: Array = None
        self.reset()

    def optimisations(self) -> list[str]:
        return ["jax.jit"] if self.job.tuned else []

    def reset(self) -> None:
        self._state = jax.tree.map(jnp.array, initial_state(self.job))

    def _given(self, arrays: Any) -> Any:
        """A compiled function copies them to the device itself, and sooner."""
        return arrays if self.job.tuned else jax.device_put(arrays)

    def train(self, batches: list[Batch], targets: int) -> Tally:
        self._state, tally = self._train(self._state, self._given(batches[0]), 1 / targets)
        return tally

    def test(self, batches: list[Batch]) -> Tally:
        return self._test(self._state, self._given(batches[0]))

    def infer(self, batches: list[Batch]) -> None:
        self._output = self._infer(self._state, self._given(batches[0].inputs))

    def wait(self) -> None:
        jax.block_until_ready((self._state, self._output))

    def weights(self) -> list[Array]:
        return in_model_layout(self._state.weights)
