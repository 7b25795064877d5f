input: [12]
classes: 3
parameters: {width: 16}
layers: [{dense: $width}, relu, {dense: $classes}]
objective: classify
optimizer: {sgd: {lr: 0.01}}
batch: 8
