summary: Singh's four small networks, on a CPU and a GPU
source: Singh, with PyTorch 2.5; one run each, including start-up
original:
  tuning: [stock, tuned]
  cases:
    - {workload: fnn, epochs: 100}
    - {workload: [cnn-mnist, rnn, gan], data: mnist, epochs: 3}
quick:
  tuning: [stock, tuned]
  seconds: 1
  cases:
    - {workload: fnn}
    - {workload: [cnn-mnist, rnn, gan], data: synthetic}
published:
  - {what: "fnn", hardware: "Ryzen 5 5600H", seconds: 21.88, samples: 819200, length: 100 epochs,
     case: {workload: fnn, device: cpu}}
  - {what: "fnn", hardware: "RTX 3060 Laptop", seconds: 15.94, samples: 819200, length: 100 epochs,
     case: {workload: fnn, device: cuda}}
  - {what: "cnn-mnist", hardware: "Ryzen 5 5600H", seconds: 58.14, samples: 180000, length: 3 epochs,
     case: {workload: cnn-mnist, device: cpu, data: mnist}}
  - {what: "cnn-mnist", hardware: "RTX 3060 Laptop", seconds: 47.31, samples: 180000, length: 3 epochs,
     case: {workload: cnn-mnist, device: cuda, data: mnist}}
  - {what: "rnn", hardware: "Ryzen 5 5600H", seconds: 65.25, samples: 180000, length: 3 epochs,
     case: {workload: rnn, device: cpu, data: mnist}}
  - {what: "rnn", hardware: "RTX 3060 Laptop", seconds: 45.83, samples: 180000, length: 3 epochs,
     case: {workload: rnn, device: cuda, data: mnist}}
  - {what: "gan", hardware: "Ryzen 5 5600H", seconds: 51.7, samples: 180000, length: 3 epochs,
     case: {workload: gan, device: cpu, data: mnist}}
  - {what: "gan", hardware: "RTX 3060 Laptop", seconds: 55.2, samples: 180000, length: 3 epochs,
     case: {workload: gan, device: cuda, data: mnist}}
  - {what: "gan, the author's rerun", hardware: "Ryzen 5 5600H", seconds: 57.91, samples: 180000, length: 3 epochs,
     case: {workload: gan, device: cpu, data: mnist}}
  - {what: "gan, the author's rerun", hardware: "RTX 3060 Laptop", seconds: 48.32, samples: 180000, length: 3 epochs,
     case: {workload: gan, device: cuda, data: mnist}}
claims:
  - says: A GPU trains the feed-forward network faster than a CPU
    of: {workload: fnn, device: cuda}
    over: {device: cpu}
    above: 1
    needs: a GPU and a CPU
  - says: A GPU trains the CNN faster than a CPU
    of: {workload: cnn-mnist, device: cuda}
    over: {device: cpu}
    above: 1
    needs: a GPU and a CPU
  - says: A GPU trains the RNN faster than a CPU
    of: {workload: rnn, device: cuda}
    over: {device: cpu}
    above: 1
    needs: a GPU and a CPU
  - says: A GPU trains the GAN more slowly than a CPU
    of: {workload: gan, device: cuda}
    over: {device: cpu}
    below: 1
    needs: a GPU and a CPU
