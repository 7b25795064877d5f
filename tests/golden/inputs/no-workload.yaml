threads: 2
