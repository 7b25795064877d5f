summary: A Llama of four layers, small enough for a CPU
parameters: {length: 256, layers: 4}
input: {tokens: $length, vocabulary: 8192, synthetic: markov}
layers:
  - embedding: {width: 384, init: 0.02}
  - repeat:
      times: $layers
      layers:
        - residual:
            - rms_norm: 1e-5
            - grouped_attention:
                heads: 6
                key_heads: 2
                head_size: 64
                rotary: {base: 10000}
                init: 0.02
        - residual:
            - rms_norm: 1e-5
            - gated_mlp: {units: 1024, init: 0.02}
  - rms_norm: 1e-5
  - dense: {units: $vocabulary, bias: false, tied: true}
optimizer: {adamw: {lr: 0.0006, beta1: 0.9, beta2: 0.95, weight_decay: 0.1}}
clip_norm: 1
batch: 4
