workload: train.py
arguments: ["{batch}", "--lr={lr}"]
batch: [4, 8]
set: {lr: [0.1, 0.2]}
steps: 10
name: mine
wait: yes
