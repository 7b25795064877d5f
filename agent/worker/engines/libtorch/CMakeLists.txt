find_package(Torch 2.10 REQUIRED)
# at::parallel_for is a template, which runs on one thread without this.
find_package(OpenMP REQUIRED COMPONENTS CXX)

trainbench_library(libtorch
  SOURCES ceilings.cc collectives.cc device.cc engine.cc feed.cc framework.cc
          fusions.cc layers.cc learner.cc network.cc objective.cc optimiser.cc precision.cc ranks.cc
          records.cc sparse_engine.cc stock_optimiser.cc tensors.cc
          cpu/convolutions.cc cpu/processor.cc cpu/sequences.cc cpu/small_convolutions.cc
  LINK trainbench_worker)
target_link_libraries(trainbench_libtorch PRIVATE ${TORCH_LIBRARIES} OpenMP::OpenMP_CXX)
target_compile_definitions(trainbench_libtorch PRIVATE USE_C10D_GLOO USE_DISTRIBUTED
                           AT_PER_OPERATOR_HEADERS)

set_source_files_properties(cpu/small_convolutions.cc PROPERTIES COMPILE_OPTIONS -O3)
foreach(bits 256 512)
  trainbench_library(kernels${bits} SOURCES cpu/kernels.cc)
  target_compile_definitions(trainbench_kernels${bits} PRIVATE TRAINBENCH_BITS=${bits}
                             TRAINBENCH_KERNELS=kKernels${bits})
  target_compile_options(trainbench_kernels${bits} PRIVATE -O3 -ffp-contract=fast)
  target_link_libraries(trainbench_libtorch PRIVATE trainbench_kernels${bits})
endforeach()
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(trainbench_kernels256 PRIVATE -mavx2 -mfma)
  target_compile_options(trainbench_kernels512 PRIVATE -mavx512f -mavx512vl -mavx512dq -mavx512bw -mfma)
endif()

# c10d's headers include Gloo's, which neither conda nor the wheels ship.
find_path(GLOO_INCLUDE gloo/context.h HINTS ${TORCH_INCLUDE_DIRS} NO_DEFAULT_PATH)
if(NOT GLOO_INCLUDE)
  target_include_directories(trainbench_libtorch SYSTEM PRIVATE gloo_declarations)
endif()

if(TARGET torch_cuda)
  # A wheel keeps its own NCCL beside the torch package; that header must win over the system's.
  find_path(NCCL_INCLUDE nccl.h HINTS ${TORCH_INSTALL_PREFIX}/../nvidia/nccl/include REQUIRED)
  target_include_directories(trainbench_libtorch SYSTEM BEFORE PRIVATE ${NCCL_INCLUDE})
  target_compile_definitions(trainbench_libtorch PRIVATE TRAINBENCH_CUDA USE_C10D_NCCL)
  target_sources(trainbench_libtorch PRIVATE cuda_device.cc)
else()
  target_sources(trainbench_libtorch PRIVATE no_cuda.cc)
endif()
