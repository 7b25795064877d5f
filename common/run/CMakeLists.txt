trainbench_library(run SOURCES traits.cc LINK trainbench_base)
