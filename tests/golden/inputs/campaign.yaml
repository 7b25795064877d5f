workload: [cnn-mnist, rnn]
data: fashion-mnist
epochs: 1
repeat: 5
no_graph: true
set: {lr: 0.1}
cases:
  - tuning: [stock, tuned]
  - {workload: paradnn-fc, data: synthetic, seconds: 2, smt: [off, on], set: {nodes: [256, 1024]}}
  - {workload: model.yaml, data: synthetic, global-batch: 32, ranks-per-node: [1, 2]}
