summary: ParaDnn's grids of dense, convolutional and recurrent models, with two real ones
source: Wang, Wei and Brooks, with TensorFlow; figures from the results that they released
original:
  tuning: [stock, tuned]
  sample: 24
  cases:
    - workload: paradnn-fc
      steps: 100
      batch: [64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384]
      set:
        layers: [4, 8, 16, 32, 64, 128]
        nodes: [32, 64, 128, 256, 512, 1024, 2048, 4096, 8192]
        input: [2000, 4000, 6000, 8000]
        output: [200, 400, 600, 800, 1000]
    - workload: paradnn-cnn
      steps: 300
      batch: [64, 128, 256, 512, 1024]
      set:
        block: [residual, bottleneck]
        blocks: [1, 2, 3, 4, 5, 6, 7, 8]
        filters: [16, 32, 64]
        image: [200, 300]
        classes: [500, 1000, 1500]
    - workload: paradnn-rnn
      steps: 300
      batch: [16, 64, 256, 1024]
      set:
        cell: [basic, lstm, gru]
        layers: [1, 5, 9, 13]
        embed: [100, 500, 900]
        length: [10, 50, 90]
        vocabulary: [2, 8, 32, 128, 512, 1024]
    - {workload: resnet50, data: synthetic, steps: 300}
    - {workload: transformer, steps: 300}
quick:
  tuning: stock
  sample: 6
  seconds: 0.5
  repeat: 2
  cases:
    - workload: paradnn-fc
      batch: [64, 256, 1024]
      set: {layers: [4, 8], nodes: [32, 256, 1024]}
    - workload: paradnn-cnn
      data: synthetic
      batch: [4, 16]
      set: {blocks: [1, 2], filters: [16, 32]}
    - workload: paradnn-rnn
      batch: [16, 64, 256]
      set: {cell: lstm, layers: [1, 5], embed: [100, 500]}
    - {workload: resnet50, data: synthetic, limit: 4, batch: 2}
    - {workload: transformer, limit: 4, batch: 2}
published:
  - {what: paradnn-fc, hardware: TPU over GPU,
     figure: "speed-up 0.21 to 11.70, median 3.79; the TPU wins 136 of 176"}
  - {what: paradnn-fc, hardware: GPU,
     figure: "sensitivity of FLOP/s: layers .19, nodes .72, batch .18"}
  - {what: paradnn-fc, hardware: TPU,
     figure: "sensitivity of FLOP/s: layers .12, nodes .47, input -.04, output -.01, batch .47"}
claims:
  - says: A TPU trains dense models faster than a GPU at large batches
    of: {workload: paradnn-fc, device: tpu, global_batch: most}
    over: {device: cuda}
    above: 1
    needs: a TPU and a GPU
  - says: A GPU trains them faster than a TPU at small batches
    of: {workload: paradnn-fc, device: cuda, global_batch: least}
    over: {device: tpu}
    above: 1
    needs: a TPU and a GPU
  - says: A TPU trains CNNs faster than a GPU
    of: {workload: [paradnn-cnn, resnet50], device: tpu}
    over: {device: cuda}
    above: 1
    needs: a TPU and a GPU
  - says: A GPU reaches more FLOP/s on wide dense models than on narrow ones
    of: {workload: paradnn-fc, device: cuda, set nodes: most}
    over: {set nodes: least}
    figure: FLOP/s
    pool: true
    above: 1
    needs: a GPU
  - says: A CPU uses more of its peak on RNNs than on the other families
    of: {workload: paradnn-rnn, device: cpu}
    over: {workload: [paradnn-fc, paradnn-cnn]}
    figure: FLOP/s
    pool: true
    above: 1
    needs: a CPU
  - says: A CPU fits larger dense models than a GPU
    of: {workload: paradnn-fc, device: cpu}
    over: {device: cuda}
    figure: largest model
    above: 1
    needs: a GPU, a CPU, and a model too large for one of them
