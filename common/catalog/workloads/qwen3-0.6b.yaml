summary: Qwen3-0.6B, which normalises its queries and keys
parameters: {length: 2048, layers: 28}
input: {tokens: $length, vocabulary: 151936, synthetic: markov}
layers:
  - embedding: {width: 1024, init: 0.02}
  - repeat:
      times: $layers
      layers:
        - residual:
            - rms_norm: 1e-6
            - grouped_attention:
                heads: 16
                key_heads: 8
                head_size: 128
                qk_norm: 1e-6
                rotary: {base: 1000000}
                init: 0.02
        - residual:
            - rms_norm: 1e-6
            - gated_mlp: {units: 3072, init: 0.02}
  - rms_norm: 1e-6
  - dense: {units: $vocabulary, bias: false, tied: true}
optimizer: {adamw: {lr: 0.0003, beta1: 0.9, beta2: 0.95, weight_decay: 0.1}}
clip_norm: 1
batch: 1
