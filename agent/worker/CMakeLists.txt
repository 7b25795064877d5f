# Everything but the engines, free of any framework.
trainbench_library(worker
  SOURCES batch.cc batch_search.cc engine.cc events.cc group.cc precision.cc run.cc spec.cc
          test_files.cc trial.cc
          input/array.cc input/dataset.cc input/prefetcher.cc input/schedule.cc input/sparse.cc
          input/synthetic.cc
          timing/anatomy.cc timing/collective_loop.cc timing/model_loop.cc timing/stopwatch.cc
  LINK trainbench_model Threads::Threads)
set_source_files_properties(input/synthetic.cc PROPERTIES COMPILE_OPTIONS -O3)

add_subdirectory(engines/libtorch)
trainbench_program(trainbench-worker SOURCES main.cc LINK trainbench_libtorch COMPONENT worker)

# A worker that is built alone does without our own engines if Highway is missing.
if(TRAINBENCH_WORKER_ONLY)
  find_package(hwy 1.2 CONFIG QUIET)
else()
  find_package(hwy 1.2 CONFIG REQUIRED)
endif()
if(hwy_FOUND)
  add_subdirectory(engines/native)
  add_subdirectory(engines/slide)
  target_link_libraries(trainbench-worker PRIVATE trainbench_native trainbench_slide)
else()
  message(STATUS "Highway was not found, so the engines native and slide are left out")
endif()

if(TRAINBENCH_WORKER_ONLY AND NOT PYTORCH_LIBRARIES)
  # A wheel's or a module's LibTorch is on no search path.
  set_target_properties(trainbench-worker PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
