"""Small seeded config.json files, in which every key that we honour is varied or left out."""

import random

TYPES = ["gpt2", "llama", "mistral", "qwen2", "qwen3"]
SCALINGS = ["llama3", "yarn", "default", "linear", "dynamic", "longrope", "proportional"]
ACTIVATIONS = ["silu", "swish", "gelu", "gelu_python", "gelu_new", "gelu_fast", "gelu_pytorch_tanh"]
ACTIVATIONS += ["relu", "tanh", "sigmoid", "gelu_accurate", "gelu_python_tanh"]
FLAG = [False, True]
RATES = [0.0, 0.1, 0.25]


class Draw(random.Random):
    def some(self, **choices):
        """Picks a value for each key, but leaves one in four to its default."""
        return {key: self.choice(values) for key, values in choices.items() if self.random() < 0.75}


def gpt2(draw, layers, length):
    heads = draw.choice([1, 2, 3])
    sizes = {
        ("n_embd", "hidden_size"): heads * draw.choice([6, 16, 32]),
        ("n_layer", "num_hidden_layers"): layers,
        ("n_head", "num_attention_heads"): heads,
        ("n_positions", "max_position_embeddings"): length + draw.choice([0, 5]),
    }
    config = {names[draw.random() < 0.25]: size for names, size in sizes.items()}
    return config | draw.some(
        n_inner=[None, 20, 48],
        activation_function=ACTIVATIONS,
        layer_norm_epsilon=[1e-6, 0.01],
        embd_pdrop=RATES,
        attn_pdrop=RATES,
        resid_pdrop=RATES,
        scale_attn_weights=FLAG,
        scale_attn_by_inverse_layer_idx=FLAG,
        reorder_and_upcast_attn=FLAG,
        pad_token_id=[None, 3],
    )


def rotary(draw, scaling, head_size, as_in_4):
    """Returns the keys of a config that decide its rotary positions."""
    rope, beside = {}, {}
    if scaling != "default":
        rope["factor"] = draw.choice([2.0, 3.5, 8.0])
    if scaling in ("llama3", "yarn", "longrope"):
        rope["original_max_position_embeddings"] = draw.choice([8, 12, 40])
        if draw.random() < 0.25:
            beside["original_max_position_embeddings"] = 10
    if scaling == "llama3":
        rope["low_freq_factor"], rope["high_freq_factor"] = draw.choice([(1.0, 4.0), (0.25, 2.0)])
    elif scaling == "yarn":
        rope |= draw.some(
            attention_factor=[None, None, 1.3],
            beta_fast=[2.0, 16.0],
            beta_slow=[0.1, 0.5],
            mscale=[0.7, 1.0],
            mscale_all_dim=[0.4, 1.0],
            truncate=FLAG,
        )
    elif scaling == "longrope":
        for key in ("short_factor", "long_factor"):
            rope[key] = [round(draw.uniform(1, 4), 2) for _ in range(head_size // 2)]
        rope |= draw.some(attention_factor=[None, 1.2])
    elif scaling == "proportional":
        rope |= draw.some(partial_rotary_factor=[0.5, 0.75])
    base = draw.some(rope_theta=[50.0, 1000, 1e6])
    if not as_in_4:
        return beside | {"rope_parameters": {"rope_type": scaling} | rope | base}
    scaled = {draw.choice(["type", "rope_type"]): scaling} | rope
    return beside | base | {"rope_scaling": None if scaling == "default" else scaled}


def windows(draw, kind, layers):
    if kind == "llama":
        return draw.some(sliding_window=[3])  # It means nothing there.
    config = draw.some(sliding_window=[None, 2, 5, 5, 100])
    if kind != "mistral":
        config |= draw.some(use_sliding_window=[False, True, True], max_window_layers=[0, 1, 2])
    slides = config.get("sliding_window") and config.get("use_sliding_window", kind == "mistral")
    if slides and draw.random() < 0.4:
        config["layer_types"] = draw.choices(["full_attention", "sliding_attention"], k=layers)
    return config


def llama_or_kin(draw, kind, layers, scaling, as_in_4):
    heads, key_heads = draw.choice([(2, 1), (2, 2), (4, 2), (6, 2), (3, 1), (8, 8)])
    width = heads * draw.choice([4, 6, 16])
    config = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": heads}
    config |= {"num_key_value_heads": key_heads, "intermediate_size": draw.choice([20, 48])}
    if key_heads == heads and kind != "mistral":
        config["num_key_value_heads"] = draw.choice([None, heads])
    if key_heads == {"llama": heads, "mistral": 8}.get(kind) and draw.choice(FLAG):
        del config["num_key_value_heads"]
    config |= windows(draw, kind, layers)
    config |= draw.some(
        head_dim=[8, 10, 32],
        max_position_embeddings=[8, 16, 64],
        hidden_act=["silu"] * 5 + ACTIVATIONS,
        rms_norm_eps=[1e-5, 0.01],
        attention_dropout=RATES,
        pad_token_id=[None, 0, 2, -1],
        attention_bias=FLAG,
        mlp_bias=FLAG,
    )
    if kind == "mistral" and "layer_types" in config:  # transformers then fails without it.
        config.setdefault("head_dim", 8)
    head_size = config.get("head_dim", 128 if kind == "qwen3" else width // heads)
    return config | rotary(draw, scaling, head_size, as_in_4)


def random_case(kind, number):
    """Returns a config, and the settings that tests/twins/in_transformers.py takes with it. Even
    numbers are as transformers 4 writes them. Two of each type have all scalings among them."""
    draw, as_in_4 = Draw(f"{kind} {number}"), number % 2 == 0
    layers, length = draw.choice([1, 2, 2, 3]), draw.choice([7, 16, 19, 32])
    config = {"model_type": kind, "vocab_size": draw.choice([37, 64, 101])}
    config |= draw.some(tie_word_embeddings=FLAG, initializer_range=[0.005, 0.1], use_cache=FLAG)
    config |= {"torch_dtype" if as_in_4 else "dtype": draw.choice(["float32", "bfloat16"])}
    if kind == "gpt2":
        config |= gpt2(draw, layers, length)
    else:
        scaling = SCALINGS[(2 * (TYPES.index(kind) - 1) + number) % len(SCALINGS)]
        config |= llama_or_kin(draw, kind, layers, scaling, as_in_4)
    # transformers would write a Mistral with layer_types as another type.
    rewrite = number % 4 == 1 and not (kind == "mistral" and "layer_types" in config)
    return config, {"length": length, "rewrite": rewrite}


def random_cases(each):
    return {
        f"{kind}-{number}": random_case(kind, number) for kind in TYPES for number in range(each)
    }
