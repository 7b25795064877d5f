workload: fnn
cases:
  - tuning: stock
  - precision: bf61
