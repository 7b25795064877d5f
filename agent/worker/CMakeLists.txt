# Everything but the engines, free of any framework.
trainbench_library(worker
  SOURCES batch.cc engine.cc events.cc group.cc precision.cc probe.cc run.cc spec.cc
          input/array.cc input/dataset.cc input/prefetcher.cc input/schedule.cc input/sparse.cc
          input/synthetic.cc input/tokens.cc
          storage/contents.cc storage/folder.cc storage/measure.cc
          timing/anatomy.cc timing/collective_loop.cc timing/model_loop.cc timing/steady.cc
          timing/stopwatch.cc
  LINK trainbench_model Threads::Threads)
set_source_files_properties(input/synthetic.cc storage/contents.cc PROPERTIES COMPILE_OPTIONS -O3)
if(TRAINBENCH_WITHOUT_WORKER)
  return()
endif()

add_subdirectory(kernels)
if(NOT TRAINBENCH_WITHOUT_LIBTORCH)
  add_subdirectory(engines/libtorch)
endif()
add_subdirectory(engines/native)
add_subdirectory(engines/slide)
trainbench_program(trainbench-worker SOURCES main.cc COMPONENT worker
                   LINK $<TARGET_NAME_IF_EXISTS:trainbench_libtorch> trainbench_native trainbench_slide)
target_compile_definitions(trainbench-worker PRIVATE
                           TRAINBENCH_HAS_LIBTORCH=$<TARGET_EXISTS:trainbench_libtorch>)

if(TRAINBENCH_WORKER_ONLY AND NOT PYTORCH_LIBRARIES)
  # A wheel's or a module's LibTorch is on no search path.
  set_target_properties(trainbench-worker PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
