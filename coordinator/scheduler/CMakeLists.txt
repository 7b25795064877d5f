trainbench_library(
  scheduler
  SOURCES builtins.cc first_fit.cc networks.cc obstacle.cc option_table.cc
          planner.cc ranks_per_gpu.cc scripts.cc settings.cc storage.cc targets.cc verdict.cc
  LINK trainbench_catalog trainbench_datasets trainbench_messages trainbench_statistics
       absl::algorithm_container)
