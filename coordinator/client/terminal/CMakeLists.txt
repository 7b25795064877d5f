trainbench_library(terminal SOURCES output.cc LINK trainbench_analysis)
