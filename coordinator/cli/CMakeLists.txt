trainbench_program(
  trainbench
  SOURCES answers.cc
          campaign_file.cc
          catalog_commands.cc
          check_command.cc
          client.cc
          command_line.cc
          compare_command.cc
          completion.cc
          doctor.cc
          earlier_campaign.cc
          expectations.cc
          explain_command.cc
          installation_commands.cc
          interruption.cc invocation.cc
          main.cc
          output.cc own_agent.cc
          progress.cc
          read_commands.cc
          recommend_command.cc
          remote.cc
          report_command.cc
          run_commands.cc
          run_options.cc
          scripts.cc
          slurm_commands.cc
          slurm_doctor.cc
          slurm_existing_jobs.cc
          slurm_jobs.cc
          slurm_needs.cc
          slurm_options.cc
          slurm_watch.cc
          transfer_commands.cc
  LINK trainbench_channel trainbench_digest trainbench_dispatcher trainbench_report trainbench_slurm
       trainbench_studies)
