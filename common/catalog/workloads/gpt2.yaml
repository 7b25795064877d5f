summary: GPT-2 as llm.c pre-trains it, without dropout; size=medium, large or xl are the larger ones
parameters:
  size:
    small: {depth: 12, width: 768, heads: 12, rate: 0.0006}
    medium: {depth: 24, width: 1024, heads: 16, rate: 0.0003}
    large: {depth: 36, width: 1280, heads: 20, rate: 0.0003}
    xl: {depth: 48, width: 1600, heads: 25, rate: 0.0003}
  layers: $depth
  length: 1024
  vocabulary: 50257
  dropout: 0
input: {tokens: $length, vocabulary: $vocabulary, synthetic: markov}
layers:
  - embedding: {width: $width, init: 0.02}
  - positions: {kind: learned, rows: 1024, init: 0.02}
  - dropout: $dropout
  - repeat:
      times: $layers
      layers:
        - residual:
            - layer_norm
            - attention:
                heads: $heads
                causal: true
                dropout: $dropout
                init: 0.02
                output_init: 0.02 / sqrt(2 * $layers)
            - dropout: $dropout
        - residual:
            - layer_norm
            - dense: {units: 4 * $width, init: 0.02}
            - gelu_tanh
            - dense: {units: $width, init: 0.02 / sqrt(2 * $layers)}
            - dropout: $dropout
  - layer_norm
  - dense: {units: $vocabulary, bias: false, tied: true}
optimizer: {adamw: {lr: $rate, beta1: 0.9, beta2: 0.95, weight_decay: 0.1}}
clip_norm: 1
batch: 4
