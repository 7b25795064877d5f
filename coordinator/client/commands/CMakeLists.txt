trainbench_program(trainbench
  SOURCES advice.cc answers.cc catalog_commands.cc check_command.cc check_output.cc
          compare_command.cc doctor.cc explain_command.cc health_command.cc
          installation_commands.cc invocation.cc
          job_arguments.cc layer_table.cc main.cc plan_command.cc progress.cc read_commands.cc
          recommend_command.cc report_command.cc run_arguments.cc run_commands.cc slurm_commands.cc
          traces.cc transfer_commands.cc verdict_formats.cc
  LINK trainbench_report trainbench_plan trainbench_check)
