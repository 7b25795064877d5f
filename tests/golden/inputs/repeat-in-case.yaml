workload: fnn
cases:
  - repeat: 2
