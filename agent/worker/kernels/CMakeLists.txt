find_package(hwy 1.2 CONFIG REQUIRED GLOBAL)
trainbench_library(kernels
  SOURCES batch_norm.cc convolution.cc kernels.cc memory.cc self_attention.cc team.cc
          thread_pool.cc transformer.cc
  LINK trainbench_model hwy::hwy Threads::Threads)
