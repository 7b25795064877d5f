trainbench_library(native
  SOURCES engine.cc loss.cc network.cc solo.cc weights.cc
          language/layers.cc language/network.cc
          plain/gradients.cc plain/host_backend.cc plain/network.cc
          tuned/batch_norm.cc tuned/filters.cc tuned/fixed.cc tuned/linear.cc tuned/network.cc
          tuned/sparse_dense.cc
  LINK trainbench_kernels trainbench_worker)
target_compile_options(trainbench_native PRIVATE -fopenmp-simd)

if(TARGET trainbench_libtorch)
  get_target_property(torch_definitions trainbench_libtorch COMPILE_DEFINITIONS)
endif()
if(PYTORCH_LIBRARIES)
  set(nvcc ${PYTORCH_NVCC})
  set(cuda_libraries ${PYTORCH_LIBRARIES})
elseif(TRAINBENCH_CUDA IN_LIST torch_definitions)
  find_package(CUDAToolkit 12 REQUIRED)
  set(nvcc ${CUDAToolkit_NVCC_EXECUTABLE})
  set(cuda_libraries CUDA::cublas CUDA::cudart)
endif()
if(nvcc)
  # As a command, since enabling CUDA as a language here would not reach the program's folder.
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/plain/cuda_backend.cu)
  add_custom_command(OUTPUT cuda_backend.o DEPENDS ${source} DEPFILE cuda_backend.d
    COMMAND ${nvcc} -c ${source} -o cuda_backend.o -MD -MF cuda_backend.d
            -I${PROJECT_SOURCE_DIR} -std=c++20 -O2 -arch=all-major -Wno-deprecated-gpu-targets
            -Xcompiler=-fPIC "$<$<NOT:$<BOOL:$ENV{NVCC_PREPEND_FLAGS}>>:-ccbin=${CMAKE_CXX_COMPILER}>"
    COMMAND_EXPAND_LISTS VERBATIM)
  target_sources(trainbench_native PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/cuda_backend.o)
  target_link_libraries(trainbench_native PRIVATE ${cuda_libraries})
else()
  target_sources(trainbench_native PRIVATE plain/no_cuda.cc)
endif()
