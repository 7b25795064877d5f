trainbench_library(datasets SOURCES known.cc)
