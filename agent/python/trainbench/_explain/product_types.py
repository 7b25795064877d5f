"""Finds the type in which a recorded product was really computed."""

from __future__ import annotations

import os
from typing import Any

import torch

TYPES = {"float": "fp32", "double": "fp64", "c10::BFloat16": "bf16", "c10::Half": "fp16"}
TYPES |= {"signed char": "int8"}


def _type_for_floats(operator: str, *, on_gpu: bool) -> str:
    """PyTorch may be allowed to multiply floats in a narrower type."""
    backends: Any = torch.backends
    if "attention" in operator or (on_gpu and os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"):
        return "fp32"
    kind = "conv" if "convolution" in operator else "rnn" if "rnn" in operator else "matmul"
    if not hasattr(backends, "fp32_precision"):  # Before PyTorch 2.9 there are only these flags.
        flags = backends.cuda.matmul if kind == "matmul" else backends.cudnn
        return "tf32" if on_gpu and flags.allow_tf32 else "fp32"
    if on_gpu:
        library = backends.cuda if kind == "matmul" else backends.cudnn
        return "tf32" if getattr(library, kind).fp32_precision == "tf32" else "fp32"
    return "bf16" if getattr(backends.mkldnn, kind).fp32_precision == "bf16" else "fp32"


def product_type(event: Any, *, on_gpu: bool) -> str:
    """Returns a name such as "bf16". Under autocast, give the innermost operator."""
    name: str = event.dtypes()[0]
    if name == "float":
        return _type_for_floats(event.name(), on_gpu=on_gpu)
    return "fp8" if "Float8" in name else TYPES.get(name, name)
