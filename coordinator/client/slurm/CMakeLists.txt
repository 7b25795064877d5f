trainbench_bundle(templates.inc ${PROJECT_SOURCE_DIR}/deploy/slurm/*)

trainbench_library(slurm
  SOURCES cluster.cc doctor.cc draining.cc every_node.cc existing_jobs.cc job_settings.cc
          jobs.cc kinds.cc
          named_nodes.cc needs.cc nodes.cc notation.cc options.cc own_jobs.cc plans.cc queue.cc script.cc
          shapes.cc site_file.cc slurm.cc watch.cc
  LINK trainbench_request trainbench_terminal)
