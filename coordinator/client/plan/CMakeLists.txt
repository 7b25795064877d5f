trainbench_library(plan
  SOURCES candidates.cc cuts.cc exchanges.cc hardware.cc measurements.cc predictor.cc probes.cc
          question.cc ranking.cc
  LINK trainbench_slurm trainbench_analysis)
