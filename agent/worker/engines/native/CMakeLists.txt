trainbench_library(native
  SOURCES engine.cc loss.cc network.cc solo.cc weights.cc
          language/layers.cc language/network.cc
          plain/gradients.cc plain/host_backend.cc plain/network.cc
          tuned/batch_norm.cc tuned/filters.cc tuned/fixed.cc tuned/linear.cc tuned/network.cc
          tuned/sparse_dense.cc
  LINK trainbench_kernels trainbench_worker)
target_compile_options(trainbench_native PRIVATE -fopenmp-simd)

if(nvcc)
  trainbench_cuda_source(trainbench_native plain/cuda_backend.cu)
  target_link_libraries(trainbench_native PRIVATE ${cuda_libraries})
else()
  target_sources(trainbench_native PRIVATE plain/no_cuda.cc)
endif()
