"""The frameworks that this process uses. Nothing here imports or starts one, since libraries load
each other without using them, and a framework that starts takes a GPU's memory."""

from __future__ import annotations

import sys
from typing import Any

# TensorFlow takes a little of a GPU's memory without any model, as when we wait for it.
TENSORFLOWS_OWN_BYTES = 16 << 10


def _tensorflow() -> Any:
    context = sys.modules.get("tensorflow.python.eager.context")
    state = context and context.context_safe()
    return sys.modules.get("tensorflow") if getattr(state, "_initialized", False) else None


def _own_gpus(tf: Any) -> list[str]:
    return [f"GPU:{index}" for index in range(len(tf.config.get_visible_devices("GPU")))]


def _jax() -> Any:
    bridge = sys.modules.get("jax._src.xla_bridge")
    return sys.modules.get("jax") if getattr(bridge, "_backends", True) else None


def _cuda() -> Any:
    cuda = sys.modules.get("torch.cuda")
    return cuda if cuda and cuda.is_initialized() else None


# PyTorch has memory on these GPUs. A script may use one that it never made current.
_used_gpus: list[int] = []


def find_gpus() -> None:
    """Notes which GPUs are in use. It is too slow to do while the clock runs."""
    if cuda := _cuda():
        _used_gpus[:] = [gpu for gpu in range(cuda.device_count()) if cuda.memory_reserved(gpu)]


def versions() -> str:
    used = {"PyTorch": sys.modules.get("torch"), "TensorFlow": _tensorflow(), "JAX": _jax()}
    return ", ".join(f"{name} {module.__version__}" for name, module in used.items() if module)


def wait() -> None:
    """Returns when all queued work is done."""
    if cuda := _cuda():
        if not _used_gpus:
            find_gpus()
        for gpu in _used_gpus:
            cuda.synchronize(gpu)
    if tf := _tensorflow():
        # TensorFlow's own sync_devices fails on the devices of other workers.
        for name in _own_gpus(tf):
            with tf.device(name):
                tf.add(0.0, 0.0).numpy()
    if jax := _jax():
        jax.block_until_ready(jax.live_arrays())


def busy(latest_result: Any) -> bool:
    """Whether the device is known to have work still."""
    if _used_gpus and (cuda := _cuda()):
        return not all(cuda.current_stream(gpu).query() for gpu in _used_gpus)
    return hasattr(latest_result, "is_ready") and not latest_result.is_ready()


def devices(of_loss: str = "") -> set[str] | None:
    """Returns the kinds of device in use, or None with a framework that we do not know. `of_loss`
    is the type of device on which PyTorch has the loss, if that is known."""
    tf, jax = _tensorflow(), _jax()
    if not (tf or jax or "torch" in sys.modules):
        return None
    kinds = {"cpu"}
    # A loader that pins its memory starts CUDA, and TensorFlow starts every GPU that it sees.
    if (cuda := _cuda()) and of_loss != "cpu":
        kinds.update("cuda" for gpu in range(cuda.device_count()) if cuda.max_memory_allocated(gpu))
    for name in _own_gpus(tf) if tf else ():
        if tf.config.experimental.get_memory_info(name)["peak"] > TENSORFLOWS_OWN_BYTES:
            kinds.add("cuda")
    if jax:
        kinds.add(jax.default_backend().replace("gpu", "cuda"))
    if "torch_xla" in sys.modules or (tf and tf.config.list_logical_devices("TPU")):
        kinds.add("tpu")
    return kinds


def describe_gpu() -> tuple[str | None, dict[str, str]]:
    """Returns the GPU's name as CUDA has it, and the facts that the worker stores too."""
    if (cuda := _cuda()) and _used_gpus:
        gpu = cuda.get_device_properties(max(_used_gpus, key=cuda.memory_reserved))
        return gpu.name, {
            "compute_capability": f"{gpu.major}.{gpu.minor}",
            "gpu_multiprocessors": str(gpu.multi_processor_count),
            "gpu_memory_bytes": str(gpu.total_memory),
        }
    return None, {}


def _held_by_graphs(cuda: Any, gpu: int) -> int:
    """A replay allocates nothing, but its graph keeps its pool from all other work."""
    if cuda.get_allocator_backend() != "native":
        return 0
    return sum(
        segment["total_size"] - segment["allocated_size"]
        for segment in cuda.memory_snapshot()
        if segment["device"] == gpu and any(segment.get("segment_pool_id", ()))
    )


def _jax_peak() -> int | None:
    statistics = (jax := _jax()) and jax.local_devices()[0].memory_stats()
    return statistics.get("peak_bytes_in_use") if statistics else None


class DevicePeak:
    """Tracks one GPU's peak memory from now on, which leaves out the warm-up's workspaces."""

    def __init__(self) -> None:
        if cuda := _cuda():
            for gpu in _used_gpus:
                cuda.reset_peak_memory_stats(gpu)
        if tf := _tensorflow():
            for name in _own_gpus(tf):
                tf.config.experimental.reset_memory_stats(name)
        self._jax_before = _jax_peak()

    def read(self) -> tuple[int | None, str]:
        """Returns the bytes, or None and, if there is a device, the reason."""
        if (cuda := _cuda()) and _used_gpus:
            peaks = (cuda.max_memory_allocated(i) + _held_by_graphs(cuda, i) for i in _used_gpus)
            return int(max(peaks)), ""
        if (tf := _tensorflow()) and (gpus := _own_gpus(tf)):
            return max(int(tf.config.experimental.get_memory_info(gpu)["peak"]) for gpu in gpus), ""
        peak = _jax_peak()
        if peak is not None and peak == self._jax_before:
            return None, "JAX cannot reset its peak, which was reached before the measured part"
        return peak, ""
