find_package(hwy 1.2 CONFIG REQUIRED GLOBAL)
trainbench_library(kernels SOURCES kernels.cc memory.cc thread_pool.cc
                   LINK trainbench_model hwy::hwy Threads::Threads)
