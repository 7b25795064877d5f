summary: SmolLM2-135M, a deep and narrow Llama
parameters: {length: 2048, layers: 30}
input: {tokens: $length, vocabulary: 49152, synthetic: markov}
layers:
  - embedding: {width: 576, init: 0.041666666666666664}
  - repeat:
      times: $layers
      layers:
        - residual:
            - rms_norm: 1e-5
            - grouped_attention:
                heads: 9
                key_heads: 3
                head_size: 64
                rotary: {base: 100000}
                init: 0.041666666666666664
        - residual:
            - rms_norm: 1e-5
            - gated_mlp: {units: 1536, init: 0.041666666666666664}
  - rms_norm: 1e-5
  - dense: {units: $vocabulary, bias: false, tied: true}
optimizer: {adamw: {lr: 0.0006, beta1: 0.9, beta2: 0.95, weight_decay: 0.1}}
clip_norm: 1
batch: 2
