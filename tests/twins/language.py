"""GPT-2, and Llama with its kin, in plain torch.nn. Their settings have the keys of a config.json,
so that the benchmark `language` builds transformers' models of the same ones."""

import math
from types import SimpleNamespace

import torch
from torch import nn
from torch.nn import functional


def _llama(layers, width, heads, key_heads, mlp, vocabulary, base, **more):
    return {
        "model_type": "llama",
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "head_dim": width // heads,
        "intermediate_size": mlp,
        "vocab_size": vocabulary,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": True,
        "rope_parameters": {"rope_type": "default", "rope_theta": base},
    } | more


def _llama3(*sizes, factor, **more):
    rope = {"rope_type": "llama3", "rope_theta": 5e5, "factor": factor, "low_freq_factor": 1.0}
    rope |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
    return _llama(*sizes, 128256, 5e5, rope_parameters=rope, max_position_embeddings=131072, **more)


CONFIGS = {
    "gpt2": {"model_type": "gpt2", "n_layer": 12, "n_embd": 768, "n_head": 12, "vocab_size": 50257}
    | dict.fromkeys(["embd_pdrop", "attn_pdrop", "resid_pdrop"], 0.0)
    # It is the same function as the usual gelu_new, in one kernel.
    | {"activation_function": "gelu_pytorch_tanh"},
    "llama-small": _llama(4, 384, 6, 2, 1024, 8192, 1e4),
    "smollm2-135m": _llama(30, 576, 9, 3, 1536, 49152, 1e5),
    "qwen3-0.6b": _llama(28, 1024, 16, 8, 3072, 151936, 1e6, head_dim=128, rms_norm_eps=1e-6)
    | {"model_type": "qwen3"},
    "llama-3.2-1b": _llama3(16, 2048, 32, 8, 8192, factor=32.0),
    "llama-3.1-8b": _llama3(32, 4096, 32, 8, 14336, factor=8.0, tie_word_embeddings=False),
}


def adamw(parameters, **options):
    """Biases and the weights of norms do not decay."""
    matrices, vectors = [], []
    for parameter in parameters:
        (matrices if parameter.ndim > 1 else vectors).append(parameter)
    groups = [{"params": matrices}, {"params": vectors, "weight_decay": 0}]
    return torch.optim.AdamW(groups, **{"betas": (0.9, 0.95), "weight_decay": 0.1} | options)


class Gpt2(nn.Module):
    def __init__(self, config, layers):
        super().__init__()
        width = config.n_embd
        self.embedding = nn.Embedding(config.vocab_size, width)
        self.positions = nn.Embedding(1024, width)
        options = {"activation": lambda x: functional.gelu(x, approximate="tanh"), "dropout": 0.0}
        options |= {"batch_first": True, "norm_first": True}
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, config.n_head, 4 * width, **options)
            for _ in range(layers or config.n_layer)
        )
        self.norm = nn.LayerNorm(width)
        for table in (self.embedding, self.positions):
            nn.init.normal_(table.weight, std=0.02)

    def forward(self, tokens):
        steps = tokens.shape[1]
        states = self.embedding(tokens) + self.positions(torch.arange(steps))
        mask = nn.Transformer.generate_square_subsequent_mask(steps)
        for layer in self.layers:
            states = layer(states, src_mask=mask, is_causal=True)
        return functional.linear(self.norm(states), self.embedding.weight)


def frequencies(config):
    rope, found = SimpleNamespace(**config.rope_parameters), []
    for pair in range(config.head_dim // 2):
        rate = rope.rope_theta ** (-2 * pair / config.head_dim)
        if rope.rope_type == "llama3":
            turns = rope.original_max_position_embeddings * rate / math.tau
            kept = (turns - rope.low_freq_factor) / (rope.high_freq_factor - rope.low_freq_factor)
            kept = min(1, max(0, kept))
            rate *= kept + (1 - kept) / rope.factor
        found.append(rate)
    return found


def turned(x, rates):
    """Takes the halves of a head as the two parts of complex numbers."""
    angles = torch.arange(x.shape[2])[:, None] * torch.tensor(rates, dtype=x.dtype)
    numbers = torch.complex(*x.chunk(2, 3)) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat([numbers.real, numbers.imag], 3)


class LlamaLayer(nn.Module):
    def __init__(self, config):
        super().__init__()
        width, self.size, mlp = config.hidden_size, config.head_dim, config.intermediate_size
        queries, keys = config.num_attention_heads, config.num_key_value_heads
        self.rates = frequencies(config)
        self.norms = nn.ModuleList(nn.RMSNorm(width, config.rms_norm_eps) for _ in range(2))
        self.projections = nn.ModuleList(
            nn.Linear(width, heads * self.size, bias=False) for heads in (queries, keys, keys)
        )
        norm = nn.RMSNorm if config.model_type == "qwen3" else nn.Identity
        self.q_norm, self.k_norm = (norm(self.size, config.rms_norm_eps) for _ in range(2))
        self.out = nn.Linear(queries * self.size, width, bias=False)
        self.gate, self.up = (nn.Linear(width, mlp, bias=False) for _ in range(2))
        self.down = nn.Linear(mlp, width, bias=False)

    def forward(self, states):
        x = self.norms[0](states)
        q, k, v = (it(x).unflatten(2, (-1, self.size)).transpose(1, 2) for it in self.projections)
        q, k = turned(self.q_norm(q), self.rates), turned(self.k_norm(k), self.rates)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        states = states + self.out(mixed.transpose(1, 2).flatten(2))
        x = self.norms[1](states)
        return states + self.down(functional.silu(self.gate(x)) * self.up(x))


class Llama(nn.Module):
    def __init__(self, config, layers):
        super().__init__()
        self.embedding = nn.Embedding(config.vocab_size, config.hidden_size)
        nn.init.normal_(self.embedding.weight, std=0.02)
        count = layers or config.num_hidden_layers
        self.layers = nn.Sequential(*(LlamaLayer(config) for _ in range(count)))
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        if config.tie_word_embeddings:
            self.head.weight = self.embedding.weight

    def forward(self, tokens):
        return self.head(self.norm(self.layers(self.embedding(tokens))))


def make_network(name, layers=None, vocabulary=None):
    config = SimpleNamespace(**CONFIGS[name])
    config.vocab_size = vocabulary or config.vocab_size
    return (Gpt2 if name == "gpt2" else Llama)(config, layers)
