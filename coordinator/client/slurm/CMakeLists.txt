trainbench_bundle(templates.inc ${PROJECT_SOURCE_DIR}/deploy/slurm/*)

trainbench_library(slurm
  SOURCES cluster.cc doctor.cc existing_jobs.cc jobs.cc kinds.cc needs.cc nodes.cc
          notation.cc options.cc own_jobs.cc plans.cc queue.cc script.cc shapes.cc site_file.cc
          slurm.cc watch.cc
  LINK trainbench_request trainbench_terminal)
