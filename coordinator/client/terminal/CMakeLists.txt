trainbench_library(terminal SOURCES monitoring.cc output.cc LINK trainbench_analysis)
