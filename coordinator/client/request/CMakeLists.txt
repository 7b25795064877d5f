trainbench_library(request
  SOURCES campaign_file.cc command_line.cc earlier_campaign.cc memory_table.cc
          modules.cc pasted_command.cc
          run_options.cc same_nodes.cc scripts.cc settings_table.cc
  LINK trainbench_connection trainbench_studies trainbench_targets)
