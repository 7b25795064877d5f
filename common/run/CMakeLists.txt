trainbench_library(run SOURCES traits.cc tuning_variables.cc LINK trainbench_base)
