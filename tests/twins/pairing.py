"""Pairs a twin's parameters with those of a lowered model, and replays a worker's batches."""

import itertools

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

# Like the workers that tests start; more threads only fight when tests run side by side.
torch.set_num_threads(1)


class _FirstUses(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.parameters = {}

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        # Modules also ask parameters for their type and device, which is no use of their values.
        if any(map(torch.is_tensor, tree_leaves(result))):
            for argument in tree_leaves((args, kwargs)):
                if isinstance(argument, torch.nn.Parameter):
                    self.parameters.setdefault(id(argument), argument)
        return result


def _in_order_of_use(network):
    """Grouped attention lists its matrices first, but uses each with its bias, and its norms before
    the output's projection."""
    order = []
    for op in network["operators"]:
        own = op["parameters"]
        if op["type"] == "grouped_attention":
            q, k, v, out, *rest = ([index] for index in own)
            for projection in [q, k, v] * op["input_bias"] + [out] * op["output_bias"]:
                projection += rest.pop(0)
            own = itertools.chain(q, k, v, *rest, out)
        order += own
    return [network["parameters"][index] for index in dict.fromkeys(order)]


def paired_parameters(twin, model):
    """The twin's parameters under the model's names. Only the order of first use links them, so
    a model with other layers, or the same in another order, does not pair or does not agree."""
    paired = {}
    for module, network in zip(twin.networks, model["networks"], strict=True):
        inputs = [op for op in network["operators"] if op["type"] == "input"]
        dtype = torch.int64 if model["objective"] == "next_token" else torch.float32
        blanks = [torch.zeros(1, *op["shape"], dtype=dtype) for op in inputs]
        if network["name"] == "discriminator":
            blanks = [blanks[0].flatten(1)]
        module.eval()
        with _FirstUses() as uses:
            module(*blanks)
        module.train()
        assert len(uses.parameters) == len(list(module.parameters()))
        for own, other in zip(uses.parameters.values(), _in_order_of_use(network), strict=True):
            assert list(own.squeeze().shape) == [n for n in other["shape"] if n > 1], other["name"]
            paired[other["name"]] = own
    return paired


def arrays(tensors, model):
    """Tensors by parameter name, as views in the model's shapes."""
    shapes = {p["name"]: p["shape"] for network in model["networks"] for p in network["parameters"]}
    return {name: value.detach().numpy().reshape(shapes[name]) for name, value in tensors.items()}


def load_weights(parameters, weights):
    with torch.no_grad():
        for name, parameter in parameters.items():
            parameter.copy_(torch.from_numpy(weights[name]).reshape(parameter.shape))


def recorded_batches(rank, model):
    """The batches that a worker trained on, as a twin takes them."""
    kinds = ["source"] * bool(model["data"]["source_tokens"]) + ["inputs"]
    parts = [rank.tensors(kind) for kind in kinds]
    labelled = model["objective"] in ("classify", "next_token")
    parts.append(rank.tensors("labels") if labelled else dict.fromkeys(parts[0], np.zeros(0)))
    return [[torch.from_numpy(part[step]) for part in parts] for step in sorted(parts[0])]
