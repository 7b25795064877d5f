summary: Llama 3.1 8B
parameters: {length: 2048, layers: 32}
input: {tokens: $length, vocabulary: 128256, synthetic: markov}
layers:
  - embedding: {width: 4096, init: 0.02}
  - repeat:
      times: $layers
      layers:
        - residual:
            - rms_norm: 1e-5
            - grouped_attention:
                heads: 32
                key_heads: 8
                head_size: 128
                rotary: {base: 500000, scaling: llama3, factor: 8, original_length: 8192}
                init: 0.02
        - residual:
            - rms_norm: 1e-5
            - gated_mlp: {units: 14336, init: 0.02}
  - rms_norm: 1e-5
  - dense: {units: $vocabulary, bias: false, init: 0.02}
optimizer: {adamw: {lr: 0.0003, beta1: 0.9, beta2: 0.95, weight_decay: 0.1}}
clip_norm: 1
batch: 1
