set(templates ${PROJECT_SOURCE_DIR}/deploy/slurm)
file(READ ${templates}/agents.sbatch batch_script)
file(READ ${templates}/step.sh step_script)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${templates}/agents.sbatch ${templates}/step.sh)
configure_file(script_text.h.in ${CMAKE_CURRENT_BINARY_DIR}/script_text.h @ONLY)

trainbench_library(slurm
  SOURCES cluster.cc doctor.cc existing_jobs.cc jobs.cc kinds.cc needs.cc nodes.cc
          notation.cc options.cc own_jobs.cc plans.cc queue.cc script.cc shapes.cc site_file.cc
          slurm.cc watch.cc
  LINK trainbench_request trainbench_terminal)
target_include_directories(trainbench_slurm SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
