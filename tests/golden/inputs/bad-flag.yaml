workload: fnn
no-graph: perhaps
