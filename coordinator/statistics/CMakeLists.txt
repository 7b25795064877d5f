trainbench_library(statistics SOURCES rounds.cc statistics.cc LINK trainbench_base)
