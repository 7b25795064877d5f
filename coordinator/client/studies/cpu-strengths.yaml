summary: Where a CPU is said to rival a GPU, by SLIDE, pruning, its own kernels and energy
source: Chen et al. (SLIDE), against TensorFlow; nothing is published for the other parts
original:
  cases:
    - workload: xmc
      set: {lr: 0.003, test_every: 16}
      until-accuracy: 0.5
      epochs: 10
      tuning: [stock, tuned]
    - workload: xmc
      set: {lr: 0.003, test_every: 16}
      until-accuracy: 0.5
      epochs: 10
      engine: slide
      device: cpu
    - workload: paradnn-fc
      set: {layers: 3, nodes: 4096, sparsity: [0, 0.5, 0.7, 0.9, 0.99]}
      task: infer
      engine: [libtorch, native]
      device: cpu
    - {workload: cnn-mnist, data: mnist, seconds: 10, tuning: [stock, tuned]}
    - {workload: cnn-mnist, data: mnist, seconds: 10, engine: native, device: cpu}
quick:
  cases:
    - workload: xmc
      set: {labels: 10000, features: 8192, samples: 16384, lr: 0.003, test_every: 16}
      until-accuracy: 0.5
      epochs: 5
      tuning: stock
    - workload: xmc
      set: {labels: 10000, features: 8192, samples: 16384, lr: 0.003, test_every: 16}
      until-accuracy: 0.5
      epochs: 5
      engine: slide
      device: cpu
    - workload: paradnn-fc
      set: {layers: 3, nodes: 2048, sparsity: [0, 0.5, 0.9]}
      task: infer
      engine: native
      device: cpu
      seconds: 1
    - {workload: cnn-mnist, data: synthetic, seconds: 2.5, tuning: stock}
    - {workload: cnn-mnist, data: synthetic, seconds: 2.5, engine: native, device: cpu}
published:
  - {what: SLIDE, hardware: 44 cores, figure: up to 3.5 times sooner than on a V100}
  - {what: SLIDE, hardware: 44 cores, figure: up to 10 times sooner than dense on them}
claims:
  - says: SLIDE reaches a precision sooner than the full softmax on the same CPU
    of: {workload: xmc, engine: slide, tuning: tuned, device: cpu}
    over: {engine: libtorch, tuning: stock}
    figure: time to accuracy
    below: 1
    needs: both to reach the precision
  - says: SLIDE on a CPU reaches it sooner than the full softmax on a GPU
    of: {workload: xmc, engine: slide, tuning: tuned}
    over: {engine: libtorch, tuning: stock, device: cuda}
    figure: time to accuracy
    below: 1
    needs: a GPU, and both to reach the precision
  - says: Pruning 90 % of the weights speeds up inference on a CPU
    of: {workload: paradnn-fc, engine: native, tuning: tuned, set sparsity: "0.9"}
    over: {set sparsity: "0"}
    other work: true
    above: 1
    needs: a CPU
  - says: Kernels written for the CPU train a small CNN faster than the framework
    of: {workload: cnn-mnist, engine: native, tuning: tuned, device: cpu}
    over: {engine: libtorch, tuning: stock}
    above: 1
    needs: a CPU
  - says: With them, a CPU trains it faster than the framework on a GPU
    of: {workload: cnn-mnist, engine: native, tuning: tuned}
    over: {engine: libtorch, tuning: stock, device: cuda}
    above: 1
    needs: a GPU and a CPU
  - says: A CPU trains a small CNN on less energy than a GPU with its host
    of: {workload: cnn-mnist, engine: libtorch, device: cpu}
    over: {device: cuda}
    figure: energy for a sample
    below: 1
    needs: a GPU, and RAPL that can be read
