trainbench_program(trainbench
  SOURCES advice.cc answers.cc catalog_commands.cc check_command.cc compare_command.cc doctor.cc
          expectations.cc explain_command.cc installation_commands.cc invocation.cc
          job_arguments.cc layer_table.cc main.cc plan_command.cc progress.cc read_commands.cc
          recommend_command.cc report_command.cc run_arguments.cc run_commands.cc slurm_commands.cc
          traces.cc transfer_commands.cc
  LINK trainbench_report trainbench_plan)
