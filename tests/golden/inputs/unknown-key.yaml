workload: fnn
thread: 2
