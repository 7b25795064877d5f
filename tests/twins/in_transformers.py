"""Has transformers' own models compute what our engines must. It needs that package.

usage: python -m tests.twins.in_transformers random FOLDER
       python -m tests.twins.in_transformers published FOLDER NAME TEXT_FILE LENGTH

`random` reads FOLDER/*/case.json, which has the `length` and `batch`, and a config.json beside it.
Where that case has `rewrite`, it replaces the file by what transformers writes of it. `published`
loads a model from Hugging Face, and puts its config.json into FOLDER. Each case gets a
reference.npz with `tokens`, their `loss` and the `weights/N`. Random ones add the `gradients/N`,
the `deviations` with which transformers starts those weights, and the `dropout` rates. N is the
parameter's place in the lowered model.
"""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

# The order of a layer's parameters in the lowered model. GPT-2 already has it.
LAYER = ["input_layernorm", r"attn\.\w+_proj\.weight", "attn", "post_attention_layernorm", "mlp"]


def in_lowered_order(model):
    def place(name):
        if not (layer := re.match(r"model\.layers\.(\d+)\.", name)):
            return (0,) if "embed_tokens" in name else (2,)
        return 1, int(layer[1]), next(at for at, it in enumerate(LAYER) if re.search(it, name))

    return sorted(model.named_parameters(), key=lambda named: place(named[0]))


def arrays(model, kind, tensor_of):
    """GPT-2's projections keep their matrices transposed."""
    found = {}
    for at, (name, parameter) in enumerate(in_lowered_order(model)):
        values = tensor_of(parameter).detach().numpy()
        found[f"{kind}/{at}"] = values.T if re.search(r"\.c_\w+\.weight", name) else values
    return found


def loss_of(model, tokens):
    """Left to shift the labels itself, it would read one token more than it scores."""
    labels = tokens[:, 1:].contiguous()
    return model(tokens[:, :-1], labels=labels, shift_labels=labels, use_cache=False).loss


def dropout_rates(model):
    """In the order of their use. GPT-2's attention keeps its own as a module, and the rest not."""
    return [
        module.p if isinstance(module, torch.nn.Dropout) else module.attention_dropout
        for module in model.modules()
        if isinstance(module, torch.nn.Dropout) or hasattr(module, "attention_dropout")
    ]


def random_case(folder):
    case = json.loads((folder / "case.json").read_text())
    config = AutoConfig.from_pretrained(folder)
    if case["rewrite"]:
        config.save_pretrained(folder)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    deviations = [it.detach().square().mean().sqrt() for _, it in in_lowered_order(model)]
    with torch.no_grad():
        for parameter in model.parameters():
            # The usual small weights would make attention even, and so hide a wrong position.
            if parameter.ndim == 1:
                parameter += 0.3 * torch.randn_like(parameter)
            else:
                parameter.normal_(std=config.hidden_size**-0.5)
    tokens = torch.randint(config.vocab_size, (case["batch"], case["length"] + 1))
    if config.pad_token_id is not None:
        tokens[:, 1] = config.pad_token_id % config.vocab_size
    loss = loss_of(model, tokens)
    loss.backward()
    found = arrays(model, "weights", lambda it: it) | arrays(model, "gradients", lambda it: it.grad)
    found |= {"deviations": np.array(deviations), "dropout": np.array(dropout_rates(model))}
    np.savez(folder / "reference.npz", tokens=tokens.numpy(), loss=loss.item(), **found)


def published_case(folder, name, text_file, length):
    shutil.copyfile(transformers.utils.cached_file(name, "config.json"), folder / "config.json")
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    text = Path(text_file).read_text()
    tokens = torch.tensor([AutoTokenizer.from_pretrained(name).encode(text)[: int(length) + 1]])
    with torch.no_grad():
        loss = loss_of(model, tokens)
    weights = arrays(model, "weights", lambda it: it)
    np.savez(folder / "reference.npz", tokens=tokens.numpy(), loss=loss.item(), **weights)


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    kind, top, *more = sys.argv[1:]
    if kind == "published":
        published_case(Path(top), *more)
    else:
        torch.set_num_threads(1)
        for file in sorted(Path(top).glob("*/case.json")):
            random_case(file.parent)
