trainbench_library(check
  SOURCES contract_file.cc contract_writer.cc records.cc runner.cc suite.cc
  LINK trainbench_slurm)
