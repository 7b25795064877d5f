# at::parallel_for is a template, which runs on one thread without this.
find_package(OpenMP REQUIRED COMPONENTS CXX)
if(PYTORCH_LIBRARIES)
  # deploy/build_worker.py names the files that a Python's PyTorch loads, its OpenMP among them.
  # LibTorch's own CMake files would demand a whole CUDA toolkit of the same release.
  add_library(pytorch INTERFACE IMPORTED GLOBAL)
  target_include_directories(pytorch INTERFACE ${PYTORCH_INCLUDES})
  target_compile_options(pytorch INTERFACE ${OpenMP_CXX_FLAGS})
  target_link_libraries(pytorch INTERFACE -Wl,--no-as-needed ${PYTORCH_LIBRARIES})
  set(TORCH_LIBRARIES pytorch)
  set(TORCH_INCLUDE_DIRS ${PYTORCH_INCLUDES})
else()
  find_package(Torch 2.10 REQUIRED)
  list(APPEND TORCH_LIBRARIES OpenMP::OpenMP_CXX)
endif()

trainbench_library(libtorch
  SOURCES attention.cc autograd.cc ceilings.cc collectives.cc device.cc engine.cc feed.cc
          framework.cc fusions.cc head_loss.cc
          inspector.cc layers.cc learner.cc memtest.cc network.cc objective.cc optimizer.cc
          ranks.cc rehearsal.cc sparse_engine.cc tensors.cc
          cpu/conv_block.cc cpu/images.cc cpu/kernels.cc cpu/peak.cc cpu/processor.cc
          cpu/sequences.cc cpu/small_images.cc cpu/transformer.cc gpu/functions.cc
  LINK trainbench_kernels trainbench_worker)
add_library(trainbench_torch INTERFACE)
target_link_libraries(trainbench_torch INTERFACE ${TORCH_LIBRARIES})
target_compile_definitions(trainbench_torch INTERFACE USE_C10D_GLOO USE_DISTRIBUTED
                           AT_PER_OPERATOR_HEADERS)
target_link_libraries(trainbench_libtorch PRIVATE trainbench_torch)

# c10d's headers include Gloo's, which neither conda nor the wheels ship.
find_path(GLOO_INCLUDE gloo/context.h HINTS ${TORCH_INCLUDE_DIRS} NO_DEFAULT_PATH)
if(NOT GLOO_INCLUDE)
  target_include_directories(trainbench_libtorch SYSTEM PRIVATE gloo_declarations)
endif()

if(TARGET torch_cuda OR PYTORCH_CUDA)
  # A wheel keeps its own NCCL beside the torch package; that header must win over the system's.
  find_path(NCCL_INCLUDE nccl.h REQUIRED
            HINTS ${PYTORCH_INCLUDES} ${TORCH_INSTALL_PREFIX}/../nvidia/nccl/include)
  target_include_directories(trainbench_libtorch SYSTEM BEFORE PRIVATE ${NCCL_INCLUDE})
  target_compile_definitions(trainbench_libtorch PRIVATE TRAINBENCH_CUDA USE_C10D_NCCL)
  target_sources(trainbench_libtorch PRIVATE cuda_device.cc)
  if(PYTORCH_LIBRARIES)
    set(nvcc ${PYTORCH_NVCC})
    set(cuda_libraries ${PYTORCH_LIBRARIES})
  else()
    find_package(CUDAToolkit 12 REQUIRED)
    # Through conda's link, nvcc would not find its headers.
    file(REAL_PATH ${CUDAToolkit_NVCC_EXECUTABLE} nvcc)
    # These are files, since other folders cannot see this one's imported targets.
    get_target_property(cublas CUDA::cublas IMPORTED_LOCATION)
    get_target_property(cudart CUDA::cudart IMPORTED_LOCATION)
    set(cuda_libraries ${cublas} ${cudart})
  endif()
  set(nvcc ${nvcc} PARENT_SCOPE)  # The engine native uses these too.
  set(cuda_libraries ${cuda_libraries} PARENT_SCOPE)
  target_link_libraries(trainbench_libtorch PRIVATE ${cuda_libraries})
  if(nvcc)
    trainbench_cuda_source(trainbench_libtorch gpu/launch.cu)
    set_property(SOURCE cuda_device.cc PROPERTY COMPILE_DEFINITIONS TRAINBENCH_NVCC)
  endif()
else()
  target_sources(trainbench_libtorch PRIVATE no_cuda.cc)
endif()
