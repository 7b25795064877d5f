trainbench_library(
  daemon
  SOURCES agent.cc child.cc data_sheets.cc diagnosis.cc log.cc nccl.cc network.cc outbox.cc
          pauses.cc peak_finder.cc peak_probe.cc products.cc python.cc rank.cc
          rank_command.cc resolve.cc session.cc supervisor.cc thinner.cc watchdog.cc
  LINK trainbench_catalog trainbench_digest trainbench_event_loop trainbench_messages
       trainbench_program trainbench_telemetry)
trainbench_program(trainbench-agent SOURCES grpc_link.cc hello.cc main.cc
                   LINK trainbench_channel trainbench_daemon)
