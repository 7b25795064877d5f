summary: One CNN on four sets of photographs, on CPUs and GPUs
source: the four-dataset CNN study, with TensorFlow 2.11; its times include the first decoding
original:
  workload: cnn-224
  data: [beans, uc_merced, tf_flowers, oxford_flowers102]
  epochs: 7
  tuning: [stock, tuned]
quick:
  workload: cnn-224
  data: synthetic
  limit: 96
  epochs: 2
  tuning: [stock, tuned]
published:
  - {what: "beans", hardware: "2 x Xeon E5-2680 v4", seconds: 595.5, samples: 7238, accuracy: 0.758, length: 7 epochs,
     case: {data: beans, device: cpu}}
  - {what: "beans", hardware: "2 x EPYC 7543", seconds: 277.2, samples: 7238, length: 7 epochs,
     case: {data: beans, device: cpu}}
  - {what: "beans", hardware: "P100", seconds: 12.97, samples: 7238, accuracy: 0.797, length: 7 epochs,
     case: {data: beans, device: cuda}}
  - {what: "beans", hardware: "A100", seconds: 11.94, samples: 7238, accuracy: 0.703, length: 7 epochs,
     case: {data: beans, device: cuda}}
  - {what: "uc_merced", hardware: "2 x Xeon E5-2680 v4", seconds: 673.4, samples: 10290, accuracy: 0.475, length: 7 epochs,
     case: {data: uc_merced, device: cpu}}
  - {what: "uc_merced", hardware: "2 x EPYC 7543", seconds: 484.1, samples: 10290, accuracy: 0.488, length: 7 epochs,
     case: {data: uc_merced, device: cpu}}
  - {what: "uc_merced", hardware: "P100", seconds: 15.59, samples: 10290, accuracy: 0.481, length: 7 epochs,
     case: {data: uc_merced, device: cuda}}
  - {what: "uc_merced", hardware: "A100", seconds: 13.94, samples: 10290, accuracy: 0.478, length: 7 epochs,
     case: {data: uc_merced, device: cuda}}
  - {what: "tf_flowers", hardware: "2 x Xeon E5-2680 v4", seconds: 958.2, samples: 17983, accuracy: 0.643, length: 7 epochs,
     case: {data: tf_flowers, device: cpu}}
  - {what: "tf_flowers", hardware: "2 x EPYC 7543", seconds: 695.1, samples: 17983, accuracy: 0.632, length: 7 epochs,
     case: {data: tf_flowers, device: cpu}}
  - {what: "tf_flowers", hardware: "P100", seconds: 22.61, samples: 17983, accuracy: 0.59, length: 7 epochs,
     case: {data: tf_flowers, device: cuda}}
  - {what: "tf_flowers", hardware: "A100", seconds: 16.59, samples: 17983, accuracy: 0.619, length: 7 epochs,
     case: {data: tf_flowers, device: cuda}}
  - {what: "oxford_flowers102", hardware: "2 x Xeon E5-2680 v4", seconds: 1890.0, samples: 43043, accuracy: 0.261, length: 7 epochs,
     case: {data: oxford_flowers102, device: cpu}}
  - {what: "oxford_flowers102", hardware: "2 x EPYC 7543", seconds: 1631.5, samples: 43043, accuracy: 0.266, length: 7 epochs,
     case: {data: oxford_flowers102, device: cpu}}
  - {what: "oxford_flowers102", hardware: "P100", seconds: 48.54, samples: 43043, accuracy: 0.284, length: 7 epochs,
     case: {data: oxford_flowers102, device: cuda}}
  - {what: "oxford_flowers102", hardware: "A100", seconds: 32.81, samples: 43043, accuracy: 0.271, length: 7 epochs,
     case: {data: oxford_flowers102, device: cuda}}
claims:
  - says: A GPU trains the CNN faster than a CPU
    of: {device: cuda}
    over: {device: cpu}
    above: 1
    needs: a GPU and a CPU
  - says: It does so by several orders of magnitude (over 100 times)
    of: {device: cuda}
    over: {device: cpu}
    above: 100
    needs: a GPU and a CPU
  - says: A GPU tests faster
    of: {device: cuda}
    over: {device: cpu}
    figure: test time
    below: 1
    needs: a GPU and a CPU
  - says: Training on a GPU gives a higher accuracy (by over 5 %)
    of: {device: cuda}
    over: {device: cpu}
    figure: test accuracy
    above: 1.05
    needs: a GPU, a CPU and real data
