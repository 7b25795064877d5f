summary: Dronamraju and Prasad's hand-written ResNet-18, with biases in place of batch norms
input: [3, 32, 32]
classes: 10
blocks:
  body:
    - conv: {filters: $width, kernel: 3, stride: $stride, pad: 1, init: 0.01}
    - relu
    - conv: {filters: $width, kernel: 3, pad: 1, init: 0.01}
  identity:
    - residual: [{use: {block: body, stride: 1}}]
    - relu
layers:
  - conv: {filters: 64, kernel: 3, pad: 1, init: 0.01}
  - relu
  - repeat: {times: 2, layers: [{use: {block: identity, width: 64}}]}
  - repeat:
      over: {width: [128, 256, 512]}
      layers:
        - residual:
            layers: [{use: {block: body, stride: 2}}]
            shortcut: [{conv: {filters: $width, kernel: 1, stride: 2, init: 0.01}}]
        - relu
        - use: identity
  - adaptive_avg_pool: 1
  - flatten
  - dense: {units: $classes, init: 0.01}
objective: classify
optimizer: {sgd: {lr: 0.01}}
batch: 1
