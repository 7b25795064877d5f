summary: One core, all cores and a GPU, with a framework and from scratch
source: Dronamraju and Prasad; rates are recomputed from their times
original:
  data: cifar10
  tuning: [stock, tuned]
  cases:
    - {workload: cnn-cifar, epochs: 10}
    - {workload: cnn-cifar, epochs: 10, device: cpu, threads: 1, batch: [1, 64]}
    - {workload: resnet18, set: {image: 32}, epochs: 10}
    - {workload: resnet18, set: {image: 32}, epochs: 10, device: cpu, threads: 1}
    - {workload: cnn-scratch, task: infer, engine: [libtorch, native], batch: 1, epochs: 1}
    - {workload: cnn-scratch, task: infer, engine: [libtorch, native], batch: 1, epochs: 1,
       device: cpu, threads: 1}
    - {workload: resnet-scratch, task: infer, epochs: 1}
    - {workload: resnet-scratch, task: infer, epochs: 1, device: cpu, threads: 1}
    - {workload: resnet-scratch, task: infer, epochs: 1, engine: native, tuning: tuned}
quick:
  data: synthetic
  tuning: [stock, tuned]
  seconds: 1
  cases:
    - {workload: cnn-cifar}
    - {workload: cnn-cifar, device: cpu, threads: 1, batch: [1, 64]}
    - {workload: resnet18, set: {image: 32}, batch: 16}
    - {workload: resnet18, set: {image: 32}, batch: 16, device: cpu, threads: 1}
    - {workload: cnn-scratch, task: infer, engine: [libtorch, native], batch: 1}
    - {workload: cnn-scratch, task: infer, engine: [libtorch, native], batch: 1, device: cpu,
       threads: 1}
    - {workload: resnet-scratch, task: infer, tuning: stock, limit: 16}
    - {workload: resnet-scratch, task: infer, tuning: stock, limit: 16, device: cpu, threads: 1}
published:
  - {what: "cnn-cifar, batch 1", hardware: "Core i7, 1 core", seconds: 894, samples: 500000, accuracy: 0.577, length: 10 epochs,
     case: {workload: cnn-cifar, data: cifar10, device: cpu, threads: 1, global_batch: 1}}
  - {what: "cnn-cifar", hardware: "Core i7, all cores", seconds: 2335, samples: 500000, accuracy: 0.59, length: 10 epochs,
     case: {workload: cnn-cifar, data: cifar10, device: cpu, threads: most}}
  - {what: "cnn-cifar, batch 1", hardware: "Apple M2, 1 core", seconds: 996, samples: 500000, accuracy: 0.594, length: 10 epochs,
     case: {workload: cnn-cifar, data: cifar10, device: cpu, threads: 1, global_batch: 1}}
  - {what: "cnn-cifar", hardware: "Apple M2, all cores", seconds: 894, samples: 500000, accuracy: 0.583, length: 10 epochs,
     case: {workload: cnn-cifar, data: cifar10, device: cpu, threads: most}}
  - {what: "cnn-cifar", hardware: "T4", seconds: 226.6, samples: 500000, accuracy: 0.545, length: 10 epochs,
     case: {workload: cnn-cifar, data: cifar10, device: cuda}}
  - {what: "ResNet-18 with a 3x3 stem, 15 times the work here", hardware: "Core i7, 1 core",
     seconds: 18102, samples: 500000, accuracy: 0.787}
  - {what: "ResNet-18 with a 3x3 stem, 15 times the work here", hardware: "Core i7, all cores",
     seconds: 43740, samples: 500000, accuracy: 0.555}
  - {what: "ResNet-18 with a 3x3 stem, 15 times the work here", hardware: "Apple M2, 1 core",
     seconds: 1200, samples: 500000, accuracy: 0.802}
  - {what: "ResNet-18 with a 3x3 stem, 15 times the work here", hardware: "Apple M2, all cores",
     seconds: 960, samples: 500000, accuracy: 0.484}
  - {what: "ResNet-18 at 224x224, 49 times the work here", hardware: "T4",
     seconds: 1821, samples: 500000, accuracy: 0.844}
  - {what: "cnn-scratch", hardware: "Core i7, 1 core", seconds: 11904.0, samples: 50000, length: 1 epoch,
     case: {workload: cnn-scratch, data: cifar10, engine: native, device: cpu, threads: 1}}
  - {what: "cnn-scratch", hardware: "Core i7, all cores", seconds: 195.0, samples: 50000, length: 1 epoch,
     case: {workload: cnn-scratch, data: cifar10, engine: native, device: cpu, threads: most}}
  - {what: "cnn-scratch", hardware: "Apple M2, 1 core", seconds: 5988.0, samples: 50000, length: 1 epoch,
     case: {workload: cnn-scratch, data: cifar10, engine: native, device: cpu, threads: 1}}
  - {what: "cnn-scratch", hardware: "Apple M2, all cores", seconds: 3000, samples: 50000, length: 1 epoch,
     case: {workload: cnn-scratch, data: cifar10, engine: native, device: cpu, threads: most}}
  - {what: "cnn-scratch (its notebook shows 6,591 s)", hardware: "T4", seconds: 21.6, samples: 50000, length: 1 epoch,
     case: {workload: cnn-scratch, data: cifar10, engine: native, device: cuda}}
  - {what: "resnet-scratch", hardware: "Core i7, 1 core", seconds: 12960, samples: 50000, length: 1 epoch,
     case: {workload: resnet-scratch, data: cifar10, device: cpu, threads: 1}}
  - {what: "resnet-scratch", hardware: "Core i7, all cores", seconds: 6540, samples: 50000, length: 1 epoch,
     case: {workload: resnet-scratch, data: cifar10, device: cpu, threads: most}}
  - {what: "resnet-scratch", hardware: "Apple M2, 1 core", seconds: 6000, samples: 50000, length: 1 epoch,
     case: {workload: resnet-scratch, data: cifar10, device: cpu, threads: 1}}
  - {what: "resnet-scratch", hardware: "Apple M2, all cores", seconds: 7200, samples: 50000, length: 1 epoch,
     case: {workload: resnet-scratch, data: cifar10, device: cpu, threads: most}}
  - {what: "resnet-scratch less a block (its notebook shows 964 s)", hardware: "T4", seconds: 48, samples: 50000, length: 1 epoch,
     case: {workload: resnet-scratch, data: cifar10, device: cuda}}
claims:
  - says: A GPU trains the CNN faster than a CPU
    of: {workload: cnn-cifar, device: cuda}
    over: {device: cpu}
    above: 1
    needs: a GPU and a CPU
  - says: The Core i7's result, that all cores train the CNN more slowly than one
    of: {workload: cnn-cifar, device: cpu, threads: most}
    over: {threads: 1}
    below: 1
    needs: a CPU with several cores
  - says: The Core i7's result, that all cores train ResNet-18 more slowly than one
    of: {workload: resnet18, device: cpu, threads: most}
    over: {threads: 1}
    below: 1
    needs: a CPU with several cores
  - says: All cores run the scratch CNN faster than one
    of: {workload: cnn-scratch, engine: native, device: cpu, threads: most}
    over: {threads: 1}
    above: 1
    needs: a CPU with several cores
  - says: A GPU runs the scratch CNN faster than a CPU
    of: {workload: cnn-scratch, engine: native, device: cuda}
    over: {device: cpu}
    above: 1
    needs: a GPU and a CPU
  - says: All cores run the scratch ResNet faster than one, as on the Core i7
    of: {workload: resnet-scratch, device: cpu, threads: most}
    over: {threads: 1}
    above: 1
    needs: a CPU with several cores
  - says: A GPU runs the scratch ResNet faster than a CPU
    of: {workload: resnet-scratch, device: cuda}
    over: {device: cpu}
    above: 1
    needs: a GPU and a CPU
